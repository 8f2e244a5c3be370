"""A recording counts as a GPU's only if the GPU ran the recurrent ops. The GPU here is emulated."""

import json

import pytest

import onnx_rnn
from onnx_rnn import UnverifiedError
from onnx_rnn.from_tensorflow.graph.cudnn import CUDNN_OPS
from onnx_rnn.from_tensorflow.original import gpu
from onnx_rnn.from_tensorflow.original.cudnn import expand_cudnn
from tests.helpers.commands import cli_json
from tests.helpers.paths import CASES, CHECKPOINT, CLASSIFIER, RELU_RNN

pytestmark = pytest.mark.usefixtures("without_gpu")


def test_a_gpu_that_is_there_but_ran_nothing_is_no_evidence(tmp_path, monkeypatch):
    monkeypatch.setattr(gpu, "has_gpu", lambda: True)
    monkeypatch.setattr(gpu.Session, "__init__", _cpu_only(gpu.Session.__init__))
    assert onnx_rnn.record(RELU_RNN, tmp_path / "r.npz").evidence == "cpu-original"
    with pytest.raises(UnverifiedError, match="did not run all of the recurrent ops"):
        onnx_rnn.record(RELU_RNN, tmp_path / "other.npz", require_gpu=True)
    with pytest.raises(UnverifiedError, match="unchanged model does not run"):
        onnx_rnn.record(CLASSIFIER, tmp_path / "other.npz")


def _cpu_only(start):
    return lambda session, nodes, producer, use_gpu=False: start(session, nodes, producer)


@pytest.mark.parametrize(
    ("source", "ops", "layers"),
    [(CLASSIFIER, 3, 3), (CHECKPOINT, 1, 1), (CASES / "graphs/cudnn_bigru_stack_lengths", 1, 2)],
)
@pytest.mark.slow
def test_a_gpu_is_given_the_cudnn_ops_themselves(tmp_path, monkeypatch, source, ops, layers):
    """Standard ops stand in for the card, below the session."""
    counts, start = [], gpu._TracedSession.__init__

    def emulated(session, graph):
        counts.append(len(graph.with_op(*CUDNN_OPS)))
        expand_cudnn(graph)
        start(session, graph)

    monkeypatch.setattr(gpu, "has_gpu", lambda: True)
    monkeypatch.setattr(gpu, "gpu_used", lambda graphs: "GPU:0 (emulated)")
    monkeypatch.setattr(gpu._TracedSession, "__init__", emulated)
    case = json.loads((source / "case.json").read_text()) if (source / "case.json").exists() else {}
    assert cli_json("record", source, "-o", tmp_path / "m.reference.npz", *case.get("args", []))[0] == 0
    status, document = cli_json("convert", source, "-o", tmp_path / "m.onnx", *case.get("args", []))
    report = document["conversion"]["report"]
    assert (status, report["evidence"], counts) == (0, "gpu-original", [ops])
    assert sum(item["kind"] == "layer" for item in report["results"][0]["comparisons"]) == layers
