"""An ONNX file is refused if it is damaged, or if its external weights lie outside its folder."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from onnx_rnn import RefusedError, verify
from tests.helpers.commands import cli_json
from tests.helpers.onnx_files import edit_model, replacing_in_metadata
from tests.helpers.samples import converted_sample, small_model


def external(location, **entries):
    tensor = numpy_helper.from_array(np.zeros(3, "f"), "w")
    tensor.ClearField("raw_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor


@pytest.fixture
def adder(tmp_path):
    (tmp_path / "inner").mkdir()
    for path in ("outside.data", "inner/w.data"):
        (tmp_path / path).write_bytes(bytes(12))
    (tmp_path / "inner/link.data").symlink_to(tmp_path / "outside.data")
    return small_model(tmp_path / "inner/m.onnx", [helper.make_node("Add", ["x", "w"], ["y"])], {})


def test_external_weights_beside_the_model_are_used(adder):
    edit_model(adder, lambda model: model.graph.initializer.append(external("w.data")))
    assert verify(adder).passed
    adder.with_name("w.data").write_bytes(np.ones(3, "f").tobytes())
    assert verify(adder).status == "drift"


@pytest.mark.parametrize("place", ["initializer", "attribute", "function"])
@pytest.mark.parametrize(
    ("location", "entries", "words"),
    [
        *((location, {}, "not a plain path") for location in ("../outside.data", "..\\outside.data", "link.data", "")),
        ("{folder}/outside.data", {}, "not a plain path"),
        ("absent.data", {}, "is missing"),
        ("w.data", {"offset": 8, "length": 12}, "too short"),
        ("w.data", {"offset": "x"}, "cannot be read"),
    ],
)
def test_external_weights_are_vetted_wherever_they_are(adder, tmp_path, place, location, entries, words):
    tensor = external(location.format(folder=tmp_path), **entries)
    constant = helper.make_node("Constant", [], ["w"], value=tensor)
    changes = {
        "initializer": lambda model: model.graph.initializer.append(tensor),
        "attribute": lambda model: model.graph.node.append(constant),
        "function": lambda model: model.functions.add().node.append(constant),
    }
    edit_model(adder, changes[place])
    with pytest.raises(RefusedError, match=words):
        verify(adder)


def _short_weights(model):
    tensor = max(model.graph.initializer, key=lambda tensor: len(tensor.raw_data))
    tensor.raw_data = tensor.raw_data[:-8]


@pytest.mark.parametrize(
    "damage",
    [
        _short_weights,
        lambda model: model.graph.node.pop(1),
        lambda model: setattr(model.graph.node[0], "op_type", "Nothing"),
        lambda model: model.graph.input[0].ClearField("type"),
        replacing_in_metadata('"direction": 0', '"direction": "0"'),
        replacing_in_metadata('"version": 1', '"version": 99'),
    ],
)
def test_a_damaged_model_is_refused(tmp_path, damage):
    model = converted_sample("classifier", tmp_path)
    edit_model(model, damage)
    assert cli_json("verify", model)[0] == 2
