"""How the worker process opens an ONNX Runtime session, and learns where nodes ran."""

from types import SimpleNamespace

import onnxruntime

from onnx_rnn.gate.judgement.providers import place
from onnx_rnn.gate.reference import load_reference, reference_path
from onnx_rnn.onnx_file.runtimes import worker
from tests.helpers.samples import converted_sample


def test_an_older_runtime_tells_placements_in_its_profile(tmp_path):
    model = converted_sample("classifier", tmp_path)
    feed = load_reference(reference_path(model)).probes[0].inputs
    assert "'summary' (GRU) fell back" in place("cuda", worker.Server().profile(str(model), str(tmp_path), feed))[1]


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
