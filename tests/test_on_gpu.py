"""For a machine with an NVIDIA card, `tensorflow[and-cuda]` and `onnxruntime-gpu`: pytest -m gpu

With `-m gpu` nothing here skips, so a missing driver or package shows as a failure.
"""

import subprocess
import sys

import pytest

import onnx_rnn
from onnx_rnn.commands.record import STANDALONE_RECORDER
from tests.helpers.faults import gate_scaled, plant
from tests.helpers.paths import CHECKPOINT, CLASSIFIER
from tests.helpers.samples import converted_sample

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def asked_for(request):
    if request.config.getoption("markexpr") != "gpu":
        pytest.skip("needs an NVIDIA card; run pytest -m gpu")


@pytest.mark.parametrize("source", [CLASSIFIER, CHECKPOINT])
def test_the_conversion_matches_cudnn_itself(tmp_path, source):
    recording = onnx_rnn.record(source, tmp_path / "gpu.npz", require_gpu=True)
    assert recording.layers and recording.device.startswith("GPU")
    conversion = onnx_rnn.convert(source, tmp_path / "m.onnx", reference=recording.path, require_gpu_reference=True)
    assert conversion.report.evidence == "gpu-original"


def test_the_standalone_recorder_sees_the_gpu(tmp_path):
    model, recorded = converted_sample("classifier", tmp_path), tmp_path / "gpu.npz"
    words = [CLASSIFIER, "--data", tmp_path / "model.reference.npz", "-o", recorded, "--require-gpu"]
    subprocess.run([sys.executable, STANDALONE_RECORDER, *words], check=True)
    assert onnx_rnn.verify(model, recorded, require_gpu_reference=True).passed


@pytest.mark.parametrize("name", ["classifier", "masked", "saturated", "chaotic"])
def test_cuda_runs_every_recurrent_node_and_agrees(tmp_path, name):
    report = onnx_rnn.verify(converted_sample(name, tmp_path), providers=["cuda"])
    assert report.passed, report.failure
    assert {placement.provider for placement in report.providers[0].placements} == {"cuda"}


def test_a_fault_is_caught_on_cuda(tmp_path):
    model = converted_sample("classifier", tmp_path)
    plant(gate_scaled, model, "summary", model)
    assert onnx_rnn.verify(model, providers=["cuda"]).layer == "summary"


def test_cuda_declines_what_convert_warns_of(tmp_path):
    report = onnx_rnn.verify(converted_sample("hard_sigmoid", tmp_path), providers=["cuda"])
    assert report.status == "unverified" and "fell back to the CPU" in report.failure
