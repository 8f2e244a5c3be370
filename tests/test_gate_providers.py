"""Where the model runs, and what happens when it cannot."""

import multiprocessing
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
from gate_faults import gate_scaled, plant
from gate_support import CLASSIFIER, MODELS, command, converted, said, small_model
from onnx import TensorProto, helper

import onnx_rnn
from onnx_rnn import verify
from onnx_rnn.gate.judgement.providers import place
from onnx_rnn.gate.reference import load_reference, reference_path
from onnx_rnn.onnx_file.runtimes import isolation, worker
from onnx_rnn.onnx_file.runtimes.portability import cuda_obstacles

NOT_INSTALLED = "cann"


def test_a_missing_provider_is_never_a_pass_unless_allowed(tmp_path):
    model = converted("classifier", tmp_path)
    status, document = command("verify", model, "--provider", f"cpu,{NOT_INSTALLED}")
    assert status == 3 and "not installed" in document["error"]
    report = verify(model, providers=[NOT_INSTALLED], allow_fallback=True)
    assert report.passed and [(run.name, run.ran) for run in report.providers] == [
        (NOT_INSTALLED, False),
        ("cpu", True),
    ]
    plant(gate_scaled, model, "summary", model)
    assert verify(model, providers=[NOT_INSTALLED], allow_fallback=True).status == "drift"


def test_compare_needs_the_providers_that_it_is_asked_for(tmp_path):
    model = converted("classifier", tmp_path)
    assert command("compare", model, model, "--provider", "cpu")[0] == 0
    status, document = command("compare", model, model, "--provider", f"cpu,{NOT_INSTALLED}")
    assert status == 3 and "not installed" in document["comparison"]["explanation"]


def test_a_provider_that_takes_no_node_has_fallen_back(tmp_path):
    if "AzureExecutionProvider" not in onnxruntime.get_available_providers():
        pytest.skip("needs a provider that is installed and has no kernels")
    status, document = command("verify", converted("classifier", tmp_path), "--provider", "azure")
    assert status == 3 and "'summary' (GRU) fell back to the CPU" in document["error"]


def test_an_older_runtime_tells_placements_in_its_profile(tmp_path):
    model = converted("classifier", tmp_path)
    feed = load_reference(reference_path(model)).probes[0].inputs
    assert "'summary' (GRU) fell back" in place("cuda", worker.Server().profile(str(model), str(tmp_path), feed))[1]


def test_an_unknown_placement_counts_as_a_fallback():
    assert place("cuda", None)[1] and place("cuda", [("add", "Add", "CPUExecutionProvider")])[1]
    nodes = [("a", "LSTM", "CUDAExecutionProvider"), ("b", "Shape", "CPUExecutionProvider")]
    assert place("cuda", nodes)[1] is None


def test_convert_keeps_the_name_free_if_a_provider_is_missing(tmp_path):
    status, _ = command("convert", MODELS / "keras1_gru.h5", "-o", tmp_path / "m.onnx", "--provider", NOT_INSTALLED)
    assert status == 3
    assert [path.name for path in tmp_path.glob("*.onnx")] == ["m.unverified.onnx"]


def test_nodes_that_cuda_declines_are_named(tmp_path):
    assert not list(cuda_obstacles(onnx.load(converted("classifier", tmp_path)).graph))
    conversion = onnx_rnn.convert(MODELS / "keras1_gru.h5", tmp_path / "m.onnx")
    assert "leave 'gru' on the CPU, for its activations and its reset before the product" in said(conversion)


def test_cuda_runs_without_tf32_and_a_silent_cpu_session_is_an_error(monkeypatch):
    asked = []

    def session(model, options, providers, **keywords):
        asked.append(providers)
        return SimpleNamespace(disable_fallback=lambda: None, get_providers=lambda: [worker.CPU])

    monkeypatch.setattr(onnxruntime, "InferenceSession", session)
    server = worker.Server()
    server.use(worker.CUDA, {"device_id": "1"})
    assert server.answer([], "open", (0, b"", ".")) == (False, "CUDAExecutionProvider did not start")
    assert asked == [[(worker.CUDA, {"use_tf32": "0", "device_id": "1"}), worker.CPU]]


def test_a_runtime_that_aborts_does_not_take_the_command_down(tmp_path, monkeypatch):
    script = tmp_path / "aborting.py"
    script.write_text(Path(worker.__file__).read_text().replace("session.run(names, feed)", "os.kill(os.getpid(), 9)"))
    model = converted("classifier", tmp_path)
    monkeypatch.setattr(isolation, "_WORKER", script)
    status, document = command("verify", model)
    assert status == 3 and "ONNX Runtime crashed" in document["error"]


def test_a_gru_of_no_steps_which_aborts_onnx_runtime_is_survived(tmp_path):
    nodes = [
        helper.make_node("Slice", ["x", "zero", "zero"], ["none"]),
        helper.make_node("GRU", ["none", "w", "w"], ["", "y"], hidden_size=3),
    ]
    model = small_model(tmp_path / "m.onnx", nodes, {"zero": np.int64([0]), "w": np.ones((1, 9, 3), "f")})
    assert command("verify", model)[0] in (1, 3)  # 1, should a later version give an answer


def test_a_runtime_that_hangs_is_stopped(tmp_path):
    types = {"i": TensorProto.INT64, "go": TensorProto.BOOL, "a": TensorProto.FLOAT}
    body = helper.make_graph(
        [helper.make_node("Identity", ["go"], ["on"]), helper.make_node("Sin", ["a"], ["b"])],
        "body",
        [helper.make_tensor_value_info(name, kind, None if name == "a" else []) for name, kind in types.items()],
        [helper.make_tensor_value_info("on", TensorProto.BOOL, []), helper.make_tensor_value_info("b", 1, None)],
    )
    loop = helper.make_node("Loop", ["", "always", "x"], ["y"], body=body)
    model = small_model(tmp_path / "m.onnx", [loop], {"always": np.asarray(True)})
    status, document = command("verify", model, "--timeout", 3, "--provider", "cpu")
    assert status == 3 and "no answer in 3 s" in document["error"]


def test_the_gate_runs_in_a_daemonic_worker(tmp_path):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(verify, [converted("classifier", tmp_path)]).passed


def test_verify_imports_neither_tensorflow_nor_the_runtime(tmp_path):
    words = ["-X", "importtime", "-m", "onnx_rnn", "verify", converted("classifier", tmp_path), "--verbose"]
    result = subprocess.run([sys.executable, *words], capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert result.returncode == 0 and "onnx" in imported
    assert not imported & {"tensorflow", "keras", "tf2onnx", "h5py", "onnx_ir", "onnxruntime"}


@pytest.fixture
def webgpu(monkeypatch):
    if folder := os.environ.get("ONNX_RNN_TEST_WEBGPU"):
        monkeypatch.syspath_prepend(folder)
    elif not find_spec("onnxruntime_ep_webgpu"):
        pytest.skip("needs onnxruntime-ep-webgpu; see .ci/setup-webgpu.sh")


def places(report, provider):
    return {p.node: p.provider for run in report.providers if run.name == provider for p in run.placements}


@pytest.mark.webgpu
@pytest.mark.usefixtures("webgpu")
class TestWebGpu:
    def test_it_is_tried_unasked_and_runs_the_recurrent_nodes(self, tmp_path):
        report = verify(converted("classifier", tmp_path))
        assert report.passed and places(report, "webgpu") == {"encoder": "webgpu", "summary": "webgpu"}
        if os.environ.get("ONNX_RNN_TEST_WEBGPU"):
            assert "software adapter" in report.providers[-1].summary

    def test_compare_runs_both_sides_there(self, tmp_path):
        result = onnx_rnn.compare(CLASSIFIER, converted("classifier", tmp_path), providers=["webgpu"])
        assert result.same and "also agree on: webgpu" in result.notes[-1].text

    def test_a_fault_is_caught_there(self, tmp_path):
        model = converted("classifier", tmp_path)
        plant(gate_scaled, model, "summary", model)
        report = verify(model, providers=["webgpu"])
        assert (report.status, report.layer, report.decisive.provider) == ("drift", "summary", "webgpu")

    def test_masks_work_there(self, tmp_path):
        assert verify(converted("masked", tmp_path), providers=["webgpu"]).passed

    def test_a_fallback_is_exit_3_only_if_asked_for_and_not_allowed(self, tmp_path):
        model = converted("saturated", tmp_path)
        report = verify(model, providers=["webgpu"])
        assert report.status == "unverified" and places(report, "webgpu") == {"rnn": "cpu", "gru": "webgpu"}
        assert verify(model, providers=["webgpu"], allow_fallback=True).passed
        assert verify(model).passed

    def test_a_model_that_it_cannot_run(self, tmp_path):
        model = converted("hard_sigmoid", tmp_path)
        report = verify(model)
        assert report.passed and report.providers[-1].summary.startswith("not run")
        assert verify(model, providers=["webgpu"]).status == "unverified"

    def test_an_option_reaches_it(self, tmp_path):
        words = ["--provider", "webgpu", "--provider-option", "webgpu:forceCpuNodeNames=summary"]
        status, document = command("verify", converted("classifier", tmp_path), *words)
        assert status == 3 and "'summary' (GRU) fell back" in document["error"]

    def test_convert_uses_it_only_when_told(self, tmp_path):
        for providers, expected in (([], ["cpu"]), (["cpu", "webgpu"], ["cpu", "webgpu"])):
            report = onnx_rnn.convert(CLASSIFIER, tmp_path / "m.onnx", providers=providers).report
            assert [run.name for run in report.providers] == expected


def test_a_runtime_that_does_not_start_still_gives_a_report(tmp_path):
    status, document = command(
        "verify", converted("classifier", tmp_path), "--timeout", 1e-4, "--report", tmp_path / "r.md"
    )
    assert status == 3 and "no answer" in document["error"]
    assert "Not verified" in (tmp_path / "r.md").read_text()
