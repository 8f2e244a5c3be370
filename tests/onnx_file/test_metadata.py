"""The metadata stays what the first release reads, and files of that release are still judged."""

import json

import onnx
import pytest

from onnx_rnn import RefusedError, verify
from onnx_rnn.onnx_file.file import OnnxFile
from tests.helpers.faults import direction_flipped, plant
from tests.helpers.onnx_files import edit_model, replacing_in_metadata
from tests.helpers.samples import converted_sample


def entries(model):
    return {entry.key: json.loads(entry.value) for entry in onnx.load(model).metadata_props}


def test_the_main_entry_has_exactly_the_keys_of_version_1(tmp_path):
    entry = entries(converted_sample("classifier", tmp_path))["onnx_rnn"]
    keys = "version converter_version source_sha256 layers states preconditions streaming lengths"
    assert (entry["version"], list(entry)) == (1, keys.split())
    assert " ".join(entry["layers"][0]) == "name origin op_type node direction description reason tensors"


@pytest.mark.parametrize(
    ("sample", "backward", "masked"), [("classifier", ["encoder/backward"], []), ("masked", [], ["lstm"])]
)
def test_traits_name_the_backward_and_the_masked_layers(tmp_path, sample, backward, masked):
    traits = entries(converted_sample(sample, tmp_path))["onnx_rnn.traits"]
    assert traits == {"version": 1, "backward": backward, "masked": masked}


def test_a_file_without_traits_is_judged_all_the_same(tmp_path):
    model = converted_sample("decoder", tmp_path)
    edit_model(model, lambda proto: proto.metadata_props.pop())
    assert list(entries(model)) == ["onnx_rnn"] and verify(model).passed
    plant(direction_flipped, model, "gru", model)
    assert verify(model).status == "drift"


def test_a_description_decides_nothing(tmp_path):
    model = converted_sample("decoder", tmp_path)
    edit_model(model, replacing_in_metadata("reset after", "reverse, masked"))
    plant(direction_flipped, model, "gru", model)
    assert "runs the other way" in verify(model).failure


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"version": 1', '"version": 4', "Upgrade"),
        ('"direction": 0', '"direction": 2', "layers.0.direction"),
        ('"states": []', '"states": [1]', "states.0"),
        ("{", "[", "damaged"),
    ],
)
def test_damaged_or_newer_metadata_is_refused(tmp_path, old, new, words):
    model = converted_sample("decoder", tmp_path)
    edit_model(model, replacing_in_metadata(old, new))
    with pytest.raises(RefusedError, match=words):
        OnnxFile(model)
