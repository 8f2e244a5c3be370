"""`record` writes a reference that `convert` keeps and uses. No GPU takes part."""

import pytest

import onnx_rnn
from onnx_rnn import RefusedError
from onnx_rnn.core import files
from onnx_rnn.gate.reference import load_reference, reference_path
from tests.helpers.commands import cli_json, said
from tests.helpers.paths import CHECKPOINT, CLASSIFIER, RELU_RNN
from tests.helpers.samples import converted_sample, edit_reference

pytestmark = pytest.mark.usefixtures("without_gpu")


def test_a_recorded_reference_is_kept_and_verified_against(tmp_path):
    model = tmp_path / "m.onnx"
    status, document = cli_json("record", RELU_RNN, "-o", reference_path(model), "--seed", 3)
    assert (status, document["recording"]["evidence"]) == (0, "cpu-original")
    reference, before = load_reference(reference_path(model)), reference_path(model).read_bytes()
    assert (reference.source_sha256, reference.device) == (files.digest([RELU_RNN]), "CPU")
    assert reference.probes[0].layers and "tensorflow" in reference.versions
    assert "was kept" in said(onnx_rnn.convert(RELU_RNN, model))
    with pytest.raises(RefusedError, match="another source"):
        onnx_rnn.convert(CLASSIFIER, model)
    assert reference_path(model).read_bytes() == before


@pytest.mark.parametrize("source", [CLASSIFIER, CHECKPOINT])
def test_cudnn_without_a_gpu_says_what_to_do(tmp_path, source):
    status, document = cli_json("record", source, "-o", tmp_path / "r.npz")
    assert status == 3 and "NVIDIA GPU" in document["error"] and "--standalone" in document["error"]
    assert not list(tmp_path.iterdir())


def test_a_weaker_record_never_replaces_a_gpus(tmp_path):
    model = converted_sample("classifier", tmp_path)
    edit_reference(model, evidence="gpu-original")
    with pytest.raises(RefusedError, match="recorded on a GPU"):
        onnx_rnn.record(RELU_RNN, reference_path(model))
