"""Recording the original, with the package and with the standalone recorder. No GPU takes part."""

import ast
import json
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from gate_support import CASES, CLASSIFIER, MODELS, command, converted, edit_reference, masked_model, said

import onnx_rnn
from onnx_rnn import RefusedError, UnverifiedError
from onnx_rnn.commands.record import STANDALONE_RECORDER
from onnx_rnn.core import files
from onnx_rnn.from_tensorflow import gpu
from onnx_rnn.from_tensorflow.graph.cudnn import CUDNN_OPS
from onnx_rnn.from_tensorflow.original.cudnn import expand_cudnn
from onnx_rnn.gate.reference import load_reference, reference_path
from onnx_rnn.standalone import recorder

GRAPH = CASES / "graphs/relu_rnn_time_major/frozen.pb"


@pytest.fixture(autouse=True)
def without_gpu(monkeypatch):
    monkeypatch.setattr(gpu, "has_gpu", lambda: False)


def test_a_recorded_reference_is_kept_and_verified_against(tmp_path):
    model = tmp_path / "m.onnx"
    status, document = command("record", GRAPH, "-o", reference_path(model), "--seed", 3)
    assert (status, document["recording"]["evidence"]) == (0, "cpu-original")
    reference, before = load_reference(reference_path(model)), reference_path(model).read_bytes()
    assert (reference.source_sha256, reference.device) == (files.digest([GRAPH]), "CPU")
    assert reference.probes[0].layers and "tensorflow" in reference.versions
    assert "was kept" in said(onnx_rnn.convert(GRAPH, model))
    with pytest.raises(RefusedError, match="another source"):
        onnx_rnn.convert(CLASSIFIER, model)
    assert reference_path(model).read_bytes() == before


def test_convert_must_match_a_given_reference_too(tmp_path):
    given, model = converted("classifier", tmp_path), tmp_path / "new.onnx"
    words = ["convert", CLASSIFIER, "-o", model, "--reference", reference_path(given), "--require-gpu-reference"]
    assert command(*words)[0] == 3
    edit_reference(given, lambda p: replace(p, outputs={"label": p.outputs["label"] + 0.1}), evidence="gpu-original")
    assert command(*words)[0] == 1 and not model.exists()
    assert command("verify", tmp_path / "new.unverified.onnx")[0] == 1
    edit_reference(given, lambda p: replace(p, outputs={"label": p.outputs["label"] - 0.1}))
    status, document = command(*words)
    assert (status, document["conversion"]["report"]["evidence"]) == (0, "gpu-original")


@pytest.mark.parametrize("source", [CLASSIFIER, MODELS / "cudnn_checkpoint"])
def test_cudnn_without_a_gpu_says_what_to_do(tmp_path, source):
    status, document = command("record", source, "-o", tmp_path / "r.npz")
    assert status == 3 and "NVIDIA GPU" in document["error"] and "--standalone" in document["error"]
    assert not list(tmp_path.iterdir())


def test_a_gpu_that_is_there_but_ran_nothing_is_no_evidence(tmp_path, monkeypatch):
    monkeypatch.setattr(gpu, "has_gpu", lambda: True)
    monkeypatch.setattr(gpu.Session, "__init__", _cpu_only(gpu.Session.__init__))
    assert onnx_rnn.record(GRAPH, tmp_path / "r.npz").evidence == "cpu-original"
    with pytest.raises(UnverifiedError, match="did not run all of the recurrent ops"):
        onnx_rnn.record(GRAPH, tmp_path / "other.npz", require_gpu=True)
    with pytest.raises(UnverifiedError, match="unchanged model does not run"):
        onnx_rnn.record(CLASSIFIER, tmp_path / "other.npz")


def _cpu_only(start):
    return lambda session, nodes, producer, use_gpu=False: start(session, nodes, producer)


@pytest.mark.parametrize(
    ("source", "ops", "layers"),
    [(CLASSIFIER, 3, 3), (MODELS / "cudnn_checkpoint", 1, 1), (CASES / "graphs/cudnn_bigru_stack_lengths", 1, 2)],
)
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
    assert command("record", source, "-o", tmp_path / "m.reference.npz", *case.get("args", []))[0] == 0
    status, document = command("convert", source, "-o", tmp_path / "m.onnx", *case.get("args", []))
    report = document["conversion"]["report"]
    assert (status, report["evidence"], counts) == (0, "gpu-original", [ops])
    assert sum(item["kind"] == "layer" for item in report["results"][0]["comparisons"]) == layers


def test_a_weaker_record_never_replaces_a_gpus(tmp_path):
    model = converted("classifier", tmp_path)
    edit_reference(model, evidence="gpu-original")
    with pytest.raises(RefusedError, match="recorded on a GPU"):
        onnx_rnn.record(GRAPH, reference_path(model))


@pytest.mark.parametrize(
    ("placed", "is_gpu"),
    [
        ({"CudnnRNNV3": "GPU:0", "MatMul": "GPU:0", "Shape": "CPU:0"}, True),
        ({"BlockLSTM": "CPU:0", "MatMul": "GPU:0"}, False),
        ({"_FusedMatMul": "CPU:0", "Tanh": "GPU:0"}, False),
        ({"Tanh": "GPU:0"}, False),
    ],
)
def test_only_recurrent_ops_on_a_gpu_count(placed, is_gpu):
    nodes = [SimpleNamespace(op=op, device=f"/job:localhost/device:{device}") for op, device in placed.items()]
    assert bool(recorder.gpu_used([SimpleNamespace(node=nodes)])) == is_gpu


def test_the_standalone_recorder_is_python_35_and_imports_only_numpy():
    tree = ast.parse(STANDALONE_RECORDER.read_text(), feature_version=(3, 5))
    assert not [node for node in ast.walk(tree) if isinstance(node, ast.JoinedStr | ast.AnnAssign)]
    imported = {node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}
    imported |= {name.name for node in ast.walk(tree) if isinstance(node, ast.Import) for name in node.names}
    assert imported - sys.stdlib_module_names == {"numpy"}


def standalone(script, source, model, *words):
    recorded = model.with_name("recorded.npz")
    words = [script, source, "--data", reference_path(model), "-o", recorded, *words]
    return subprocess.run([sys.executable, *words], capture_output=True, text=True), recorded


@pytest.mark.parametrize("kind", ["keras", "graph"])
def test_the_standalone_recorder_writes_a_reference_with_layers(tmp_path, kind):
    source, script = GRAPH if kind == "graph" else tmp_path / "m.keras", tmp_path / "recorder.py"
    if kind == "keras":
        masked_model().save(source)
    model = onnx_rnn.convert(source, tmp_path / "m.onnx").path
    assert command("record", "--standalone", "-o", script)[0] == 0
    result, recorded = standalone(script, source, model)
    assert result.returncode == 0, result.stderr
    theirs, ours = load_reference(recorded), load_reference(reference_path(model))
    assert (theirs.origin, theirs.source_sha256, theirs.notes) == ("record", ours.source_sha256, [])
    assert [list(probe.layers) for probe in theirs.probes] == [list(probe.layers) for probe in ours.probes]
    assert onnx_rnn.verify(model, recorded).passed


def test_the_standalone_recorder_refuses_what_it_cannot_read(tmp_path, capsys):
    np.savez(tmp_path / "pickled.npz", x=np.asarray({}))
    for data in ("absent.npz", "pickled.npz"):
        assert recorder.main([str(GRAPH), "--data", str(tmp_path / data), "-o", str(tmp_path / "r.npz")]) == 2
        assert "Cannot read --data" in capsys.readouterr().err


def test_the_standalone_recorder_keeps_a_fused_layer_that_disagrees_and_a_gpus_record(tmp_path):
    source = tmp_path / "fused.pb"
    source.write_bytes(_fused_lstm().SerializeToString())
    model = onnx_rnn.convert(source, tmp_path / "m.onnx").path
    edit_reference(
        model, lambda p: replace(p, layers={k: v * 0.9 for k, v in p.layers.items()}), evidence="gpu-original"
    )
    result, recorded = standalone(STANDALONE_RECORDER, source, model)
    assert "and 1 layers" in result.stdout and onnx_rnn.verify(model, recorded).passed
    result, _ = standalone(STANDALONE_RECORDER, source, model, "-o", reference_path(model))
    assert result.returncode == 2 and "recorded on a GPU" in result.stderr


def _fused_lstm():
    import tensorflow as tf

    with tf.Graph().as_default() as graph:
        x, state, none = tf.compat.v1.placeholder("float32", (6, 2, 3), "x"), tf.zeros((2, 4)), tf.zeros(4)
        w = np.random.default_rng(0).normal(size=(7, 16)).astype("f")
        peepholes = dict.fromkeys(("wci", "wcf", "wco"), none)
        results = tf.raw_ops.BlockLSTMV2(seq_len_max=6, x=x, cs_prev=state, h_prev=state, w=w, b=w[0], **peepholes)
        tf.identity(results[6], "y")
    return graph.as_graph_def()


@pytest.mark.parametrize("given", ["", "checkpoint", "model-7.index"])
def test_the_standalone_recorder_finds_a_checkpoint_as_convert_does(tmp_path, given):
    (tmp_path / "checkpoint").write_text('model_checkpoint_path: "C:\\\\runs\\\\model-7"\r\n')
    assert recorder.checkpoint_prefix(str(tmp_path / given)) == str(tmp_path / "model-7")
