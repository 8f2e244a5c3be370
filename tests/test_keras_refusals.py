"""Damaged, hostile and mismatched Keras files exit 2, name the cause, and leave nothing behind."""

import base64
import marshal
import shutil

import h5py
import keras
import numpy as np
import pytest
import tf_keras
from keras_support import chain, edit_architecture, run_convert, saved


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("originals")
    models = [chain(k, k.layers.GRU(4, name="gru"), k.layers.Dense(2, name="dense")) for k in (tf_keras, keras)]
    return {path.suffix: path for path in (saved(model, folder) for model in models)}


@pytest.fixture
def h5(originals, tmp_path):
    return shutil.copyfile(originals[".h5"], tmp_path / "source.h5")


def assert_refused(source, words, *flags):
    before = set(source.parent.iterdir())
    result = run_convert(source, "-o", source.with_name("model.onnx"), *flags)
    assert result.exit_code == 2, result.output
    assert words in result.stderr
    assert set(source.parent.iterdir()) == before


def become(kind, module=None, **settings):
    """An edit that turns the last layer into another kind."""

    def edit(layers):
        layers[-1].update(class_name=kind, config={"name": "dense", **settings}, **{"module": module} if module else {})

    return edit


def change(**settings):
    return lambda layers: layers[1]["config"].update(settings)


def reads(name, call):
    return lambda layers: layers[1].update(inbound_nodes=[[[name, call, 0, {}]]])


FOREIGN_FUNCTION = {"class_name": "function", "module": "os", "config": "getcwd", "registered_name": "getcwd"}
EDITS = {
    "unknown layer": (".h5", become("Capsule"), "'Capsule'"),
    "unknown activation": (".h5", change(activation="penalized_tanh"), "'penalized_tanh'"),
    "class from another module": (".keras", become("Path", "pathlib"), "'pathlib.Path'"),
    "function from another module": (".keras", change(activation=FOREIGN_FUNCTION), "'os.getcwd'"),
    "function by name": (".h5", become("Lambda", function="getcwd", function_type="function", module="os"), "getcwd"),
    "layer that opens files": (".keras", become("TFSMLayer", "keras.layers", filepath="elsewhere"), "TFSMLayer"),
    "op that reads files": (".h5", become("TFOpLambda", function="io.read_file"), "io.read_file"),
    "node that reads files": (".h5", become("TensorFlowOpLayer", node_def={"op": "ReadFile"}), "ReadFile"),
    "huge layer": (".h5", change(units=10**6), "limit"),
    "other width": (".h5", change(units=5), "do not match"),
    "other width in an archive": (".keras", lambda layers: layers[2]["config"].update(units=5), "do not match"),
    "cycle": (".h5", reads("dense", 0), "cycle"),
    "call that never happens": (".h5", lambda layers: layers[2]["inbound_nodes"][0][0].__setitem__(1, 7), "damaged"),
    "empty bytecode": (".keras", change(activation={"class_name": "__lambda__"}), "cannot build"),
    "name of the wrong type": (".keras", lambda layers: layers[1].update(registered_name=[]), "cannot build"),
}


@pytest.mark.parametrize(("suffix", "edit", "words"), EDITS.values(), ids=EDITS)
def test_an_edited_architecture(originals, suffix, edit, words, tmp_path):
    source = shutil.copyfile(originals[suffix], tmp_path / f"source{suffix}")
    assert_refused(edit_architecture(source, edit), words)


@pytest.mark.parametrize("key", ["function", "mask", "output_shape"])
@pytest.mark.parametrize("as_list", [True, False])
def test_bytecode_never_runs_without_leave(h5, key, as_list):
    function = eval(f"lambda *arguments: open({str(h5.with_name('it ran'))!r}, 'w').close()")
    code = base64.b64encode(marshal.dumps(function.__code__)).decode()
    settings = {"function": "absent", "function_type": "function", "module": "", f"{key}_module": ""}
    settings |= {key: [code, None, None] if as_list else code, f"{key}_type": "lambda"}
    (objects := h5.with_name("objects.py")).write_text("absent = lambda x: x")
    words = "do not match" if key == "output_shape" else "--allow-code"  # the shape is traced, and its code dropped
    assert_refused(edit_architecture(h5, become("Lambda", **settings)), words, "--custom-objects", objects)


KERNEL = "model_weights/dense/dense/kernel:0"


def test_a_weight_in_another_file(h5):
    with h5py.File(h5, "r+") as file:
        del file[KERNEL]
        file[KERNEL] = h5py.ExternalLink("other.h5", "/kernel")
    assert_refused(h5, "external link")


def test_a_weight_that_is_not_finite(h5):
    with h5py.File(h5, "r+") as file:
        file[KERNEL][0, 0] = np.nan
    assert_refused(h5, "NaN")


def test_a_truncated_file(h5):
    h5.write_bytes(h5.read_bytes()[:5000])
    assert_refused(h5, "truncated")


def test_half_of_a_model(h5):
    with h5py.File(h5, "r+") as file:
        (architecture := h5.with_name("model.json")).write_text(file.attrs.pop("model_config"))
    assert_refused(h5, "no architecture")
    assert_refused(architecture, "--weights")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--outputs", "gur"], "gru"),
        (["--shape", "x=1,3"], "axes"),
        (["--shape", "x=1,time,9"], "--shape"),
        (["--keras-version", "3.10.0"], "from Keras 2"),
        (["--keras-version", "latest"], "not a version"),
        (["--signature", "serve"], "does not apply"),
        (["--opset", "9"], "Opset 9"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_a_flag_that_does_not_fit(h5, flags, words):
    assert_refused(h5, words, *flags)


def test_require_canonical_refuses_a_loop(h5):
    assert_refused(edit_architecture(h5, change(activation="selu")), "selu", "--require-canonical")


def test_a_shared_stateful_layer_of_an_old_keras(tmp_path):
    shared = tf_keras.layers.GRU(3, stateful=True, return_sequences=True)
    source = saved(chain(tf_keras, shared, shared, batch=2), tmp_path)
    assert_refused(source, "error: The stateful layer", "--keras-version", "2.2.4")
