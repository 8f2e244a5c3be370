"""`optimize` and `bench`, on graphs that are built here and need no TensorFlow."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from typer.testing import CliRunner

import onnx_rnn
from onnx_rnn.cli.app import app
from onnx_rnn.edge.smaller import choosing
from onnx_rnn.gate.reference import Probe, Reference, reference_path, save_reference

WIDTH, FEATURES, CLASSES = 96, 80, 24


def run(path, x):
    return onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]).run(None, {"x": x})[0]


def inputs(seed, rows=4):
    return np.random.default_rng(seed).normal(size=(9, rows, FEATURES)).astype(np.float32)


def write_model(folder, kind="LSTM"):
    """A bidirectional layer and a Dense one, time-major, with a reference."""
    random, gates = np.random.default_rng(0), WIDTH * (4 if kind == "LSTM" else 3)
    shapes = {"W": (2, gates, FEATURES), "R": (2, gates, WIDTH), "B": (2, 2 * gates), "K": (WIDTH, CLASSES)}
    weights = [numpy_helper.from_array(random.normal(0, 0.05, s).astype(np.float32), n) for n, s in shapes.items()]
    nodes = [
        helper.make_node(kind, ["x", "W", "R", "B"], ["", "h"], "layer", hidden_size=WIDTH, direction="bidirectional"),
        helper.make_node("MatMul", ["h", "K"], ["y"], "dense"),
    ]
    x, y = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)
        for name, shape in (("x", ["time", "batch", FEATURES]), ("y", [2, "batch", CLASSES]))
    )
    path, graph = folder / "m.onnx", helper.make_graph(nodes, "g", [x], [y], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
    probe = Probe("random", {"x": inputs(0)}, {"y": run(path, inputs(0))})
    save_reference(Reference([probe], "cpu-original", "convert"), reference_path(path))
    return path


def forms(result):
    return {choice.layer: choice.form for choice in result.layers}


def invoke(*words):
    return CliRunner().invoke(app, list(map(str, words)))


@pytest.fixture
def clock(monkeypatch):
    """Each op that is named changes a model's time by its factor, so that no test depends on the machine's speed."""

    def set_factors(**factors):
        def latencies(models, feed):
            return [float(np.prod([factors.get(node.op_type, 1.0) for node in model.graph.node])) for model in models]

        monkeypatch.setattr(choosing, "latencies", latencies)

    return set_factors


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_size_reaches_about_a_quarter_in_standard_ops(tmp_path, kind):
    path = write_model(tmp_path, kind)
    result = onnx_rnn.optimize(path, tmp_path / "s.onnx", goal="size", data=inputs(1))
    assert forms(result) == {"layer": "int8", "dense": "int8"}
    assert result.path.stat().st_size < 0.28 * path.stat().st_size and not result.needs_onnxruntime
    onnx.checker.check_model(result.path, full_check=True)
    assert 1e-4 < np.abs(run(result.path, inputs(1)) - run(path, inputs(1))).max() < 0.01


@pytest.mark.parametrize(("atol", "form"), [(5e-4, "float16"), (1e-6, "float32")])
def test_a_tighter_budget_gives_a_wider_form(tmp_path, atol, form):
    path = write_model(tmp_path)
    result = onnx_rnn.optimize(path, tmp_path / "s.onnx", goal="size", atol=atol)
    assert set(forms(result).values()) == {form}
    assert all("breaks the budget" in choice.reason for choice in result.layers)
    assert np.abs(run(result.path, inputs(0)) - run(path, inputs(0))).max() <= atol
    assert any("random probes" in note.text for note in result.report.notes)


@pytest.mark.parametrize(("factor", "dense"), [(0.9, "int8 arithmetic"), (0.99, "float32")])
def test_speed_keeps_only_what_is_measurably_faster(tmp_path, clock, factor, dense):
    clock(DynamicQuantizeLSTM=0.5, MatMulInteger=factor)
    path = write_model(tmp_path)
    result = onnx_rnn.optimize(path, tmp_path / "s.onnx", data=inputs(1))
    assert forms(result) == {"layer": "int8 arithmetic", "dense": dense} and result.needs_onnxruntime
    assert any("only in ONNX Runtime" in note.text for note in result.report.notes)
    assert 1e-4 < np.abs(run(result.path, inputs(1)) - run(path, inputs(1))).max() < 0.01


def test_one_scale_is_taken_where_it_is_faster_still(tmp_path, monkeypatch):
    monkeypatch.setattr(choosing, "latencies", lambda models, feed: [2.0, 1.0])
    path = write_model(tmp_path)
    result = onnx_rnn.optimize(path, tmp_path / "s.onnx", data=inputs(1), atol=0.02)
    assert set(forms(result).values()) == {"int8 arithmetic, one scale"}
    assert 1e-4 < np.abs(run(result.path, inputs(1)) - run(path, inputs(1))).max() < 0.02


def test_a_gru_is_not_passed_over_in_silence(tmp_path, clock):
    clock()
    result = onnx_rnn.optimize(write_model(tmp_path, "GRU"), tmp_path / "s.onnx")
    assert "no faster int8 kernel" in result.layers[0].reason
    assert any("No change helps" in note.text for note in result.report.notes)


def test_plain_verify_replays_the_budget(tmp_path):
    path, small = write_model(tmp_path), tmp_path / "s.onnx"
    np.save(tmp_path / "data.npy", inputs(1))
    done = invoke("optimize", path, "-o", small, "--goal", "size", "--data", tmp_path / "data.npy", "--json")
    assert json.loads(done.stdout)["optimization"]["report"]["tolerance"] == {"atol": 0.01, "rtol": 0}
    replay = invoke("verify", small)
    assert replay.exit_code == 0 and "drift budget" in replay.output
    assert invoke("verify", small, "--atol", "1e-5").exit_code == 1
    again = invoke("optimize", small, "-o", tmp_path / "t.onnx")
    assert again.exit_code == 2 and "optimized already" in again.output


def test_a_table_is_one_sequence_with_a_row_for_each_step(tmp_path):
    path, table = write_model(tmp_path), tmp_path / "data.csv"
    np.savetxt(table, inputs(1)[:, 0], delimiter=",")
    assert onnx_rnn.optimize(path, tmp_path / "s.onnx", goal="size", data=table).report.passed
    assert onnx_rnn.bench(path, data=table, seconds=0.01).shapes == {"x": [9, 1, FEATURES]}


def test_a_model_that_already_drifts_is_not_optimized(tmp_path):
    path = write_model(tmp_path)
    wrong = Probe("random", {"x": inputs(0)}, {"y": run(path, inputs(0)) + np.float32(1e-3)})
    save_reference(Reference([wrong], "cpu-original", "convert"), reference_path(path))
    with pytest.raises(onnx_rnn.DriftError, match="float model"):
        onnx_rnn.optimize(path, tmp_path / "s.onnx", data=inputs(1))
    assert not (tmp_path / "s.onnx").exists()


def test_a_budget_that_the_float_model_breaks_is_refused(tmp_path):
    path = write_model(tmp_path)
    near = Probe("random", {"x": inputs(0)}, {"y": run(path, inputs(0)) + np.float32(5e-6)})
    save_reference(Reference([near], "cpu-original", "convert"), reference_path(path))
    with pytest.raises(onnx_rnn.RefusedError, match="float model itself breaks the budget"):
        onnx_rnn.optimize(path, tmp_path / "s.onnx", atol=1e-6)


def test_a_model_that_failed_never_gets_a_good_name(tmp_path):
    failed = write_model(tmp_path).rename(tmp_path / "m.unverified.onnx")
    with pytest.raises(onnx_rnn.RefusedError, match="failed its verification"):
        onnx_rnn.optimize(failed, tmp_path / "s.onnx", data=inputs(1))


def test_a_damaged_model_is_refused(tmp_path):
    model = onnx.load(write_model(tmp_path))
    model.graph.node[1].input[1] = "nothing"
    onnx.save(model, tmp_path / "damaged.onnx")
    with pytest.raises(onnx_rnn.RefusedError, match="damaged or not valid"):
        onnx_rnn.optimize(tmp_path / "damaged.onnx", tmp_path / "s.onnx", data=inputs(1))


def test_a_missing_provider_ends_optimize_before_the_search(tmp_path):
    steps = []
    with pytest.raises(onnx_rnn.UnverifiedError, match="not installed"):
        onnx_rnn.optimize(write_model(tmp_path), tmp_path / "s.onnx", providers=["migraphx"], progress=steps.append)
    assert not steps


def test_optimize_never_replaces_its_input(tmp_path):
    path = write_model(tmp_path)
    before = path.read_bytes()
    assert invoke("optimize", path, "-o", path).exit_code == 2
    assert path.read_bytes() == before


def test_bench_reports_each_thread_count(tmp_path):
    words = ("--threads", "1,2", "--shape", f"x=5,3,{FEATURES}", "--seconds", "0.05", "--json")
    found = json.loads(invoke("bench", write_model(tmp_path), *words).stdout)["benchmark"]
    assert found["shapes"] == {"x": [5, 3, FEATURES]}
    assert [(timing["provider"], timing["threads"]) for timing in found["timings"]] == [("cpu", 1), ("cpu", 2)]
    for timing in found["timings"]:
        assert 0 < timing["median_seconds"] <= timing["p90_seconds"] <= timing["p99_seconds"]
        assert timing["load_seconds"] > 0 and timing["rows_per_second"] > 0 and timing["runs"] >= 5


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["--threads", "0"], 2, "--threads"),
        (["--threads", "two"], 2, "--threads"),
        (["--shape", "y=1"], 2, "The inputs are: x"),
        (["--shape", "x=5,1,7"], 2, "free sizes"),
        (["--seconds", "nan"], 2, "--seconds"),
        (["--provider", "abacus"], 2, "no provider"),
        (["--provider", "migraphx"], 3, "not installed"),
    ],
)
def test_bench_refuses_what_it_cannot_time(tmp_path, words, status, message):
    done = invoke("bench", write_model(tmp_path), *words)
    assert done.exit_code == status and message in done.output
