"""A damaged or hostile Keras architecture is refused, and none of its code runs."""

import base64
import marshal
import shutil

import pytest

from tests.helpers.commands import assert_refused
from tests.helpers.keras_models import edit_architecture, with_settings


def become(kind, module=None, **settings):
    """An edit that turns the last layer into another kind."""

    def edit(layers):
        layers[-1].update(class_name=kind, config={"name": "dense", **settings}, **{"module": module} if module else {})

    return edit


def reads(name, call):
    return lambda layers: layers[1].update(inbound_nodes=[[[name, call, 0, {}]]])


FOREIGN_FUNCTION = {"class_name": "function", "module": "os", "config": "getcwd", "registered_name": "getcwd"}
EDITS = {
    "unknown layer": (".h5", become("Capsule"), "'Capsule'"),
    "unknown activation": (".h5", with_settings(activation="penalized_tanh"), "'penalized_tanh'"),
    "class from another module": (".keras", become("Path", "pathlib"), "'pathlib.Path'"),
    "function from another module": (".keras", with_settings(activation=FOREIGN_FUNCTION), "'os.getcwd'"),
    "function by name": (".h5", become("Lambda", function="getcwd", function_type="function", module="os"), "getcwd"),
    "layer that opens files": (".keras", become("TFSMLayer", "keras.layers", filepath="elsewhere"), "TFSMLayer"),
    "op that reads files": (".h5", become("TFOpLambda", function="io.read_file"), "io.read_file"),
    "node that reads files": (".h5", become("TensorFlowOpLayer", node_def={"op": "ReadFile"}), "ReadFile"),
    "huge layer": (".h5", with_settings(units=10**6), "limit"),
    "other width": (".h5", with_settings(units=5), "do not match"),
    "other width in an archive": (".keras", lambda layers: layers[2]["config"].update(units=5), "do not match"),
    "cycle": (".h5", reads("dense", 0), "cycle"),
    "call that never happens": (".h5", lambda layers: layers[2]["inbound_nodes"][0][0].__setitem__(1, 7), "damaged"),
    "empty bytecode": (".keras", with_settings(activation={"class_name": "__lambda__"}), "cannot build"),
    "name of the wrong type": (".keras", lambda layers: layers[1].update(registered_name=[]), "cannot build"),
}


@pytest.mark.parametrize(("suffix", "edit", "words"), EDITS.values(), ids=EDITS)
def test_an_edited_architecture_is_refused_with_its_cause(keras_files, suffix, edit, words, tmp_path):
    source = shutil.copyfile(keras_files[suffix], tmp_path / f"source{suffix}")
    assert_refused(edit_architecture(source, edit), words)


@pytest.mark.parametrize("key", ["function", "mask", "output_shape"])
@pytest.mark.parametrize("as_list", [True, False])
def test_bytecode_never_runs_without_allow_code(h5, key, as_list):
    function = eval(f"lambda *arguments: open({str(h5.with_name('it ran'))!r}, 'w').close()")
    code = base64.b64encode(marshal.dumps(function.__code__)).decode()
    settings = {"function": "absent", "function_type": "function", "module": "", f"{key}_module": ""}
    settings |= {key: [code, None, None] if as_list else code, f"{key}_type": "lambda"}
    (objects := h5.with_name("objects.py")).write_text("absent = lambda x: x")
    words = "do not match" if key == "output_shape" else "--allow-code"  # the shape is traced, and its code dropped
    assert_refused(edit_architecture(h5, become("Lambda", **settings)), words, "--custom-objects", objects)
