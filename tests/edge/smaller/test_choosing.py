"""`optimize` gives each layer the smallest or fastest form that stays within the error budget."""

import subprocess
import sys

import numpy as np
import onnx
import pytest

import onnx_rnn
from onnx_rnn.edge.smaller.trials import Trials
from tests.helpers.onnx_files import recurrent_ops, run_onnx
from tests.helpers.wide_model import wide_inputs, write_wide_model


def forms(result):
    return {choice.layer: choice.form for choice in result.layers}


@pytest.fixture
def clock(monkeypatch):
    """Each op that is named changes a model's time by its factor, so that no test depends on the machine's speed."""

    def set_factors(**factors):
        def latencies(self, models):
            return [float(np.prod([factors.get(node.op_type, 1.0) for node in model.graph.node])) for model in models]

        monkeypatch.setattr(Trials, "latencies", latencies)

    return set_factors


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_size_reaches_about_a_quarter_in_standard_ops(tmp_path, kind):
    path = write_wide_model(tmp_path, kind)
    result = onnx_rnn.optimize(path, tmp_path / "s.onnx", goal="size", data=wide_inputs(1))
    assert forms(result) == {"layer": "int8", "dense": "int8"}
    assert result.path.stat().st_size < 0.28 * path.stat().st_size and not result.needs_onnxruntime
    onnx.checker.check_model(result.path, full_check=True)
    assert 1e-4 < np.abs(run_onnx(result.path, wide_inputs(1))[0] - run_onnx(path, wide_inputs(1))[0]).max() < 0.01


@pytest.mark.parametrize(("atol", "form"), [(5e-4, "float16"), (1e-6, "float32")])
def test_a_tighter_budget_gives_a_wider_form(tmp_path, atol, form):
    path = write_wide_model(tmp_path)
    result = onnx_rnn.optimize(path, tmp_path / "s.onnx", goal="size", atol=atol)
    assert set(forms(result).values()) == {form}
    assert all("breaks the budget" in choice.reason for choice in result.layers)
    assert np.abs(run_onnx(result.path, wide_inputs(0))[0] - run_onnx(path, wide_inputs(0))[0]).max() <= atol
    assert any("random probes" in note.text for note in result.report.notes)


@pytest.mark.parametrize(("factor", "dense"), [(0.9, "int8 arithmetic"), (0.99, "float32")])
def test_speed_keeps_only_what_is_measurably_faster(tmp_path, clock, factor, dense):
    clock(DynamicQuantizeLSTM=0.5, MatMulInteger=factor)
    path = write_wide_model(tmp_path)
    result = onnx_rnn.optimize(path, tmp_path / "s.onnx", data=wide_inputs(1))
    assert forms(result) == {"layer": "int8 arithmetic", "dense": dense} and result.needs_onnxruntime
    assert any("only in ONNX Runtime" in note.text for note in result.report.notes)
    assert 1e-4 < np.abs(run_onnx(result.path, wide_inputs(1))[0] - run_onnx(path, wide_inputs(1))[0]).max() < 0.01


def test_one_scale_is_taken_where_it_is_faster_still(tmp_path, monkeypatch):
    monkeypatch.setattr(Trials, "latencies", lambda self, models: [2.0, 1.0])
    path = write_wide_model(tmp_path)
    result = onnx_rnn.optimize(path, tmp_path / "s.onnx", data=wide_inputs(1), atol=0.02)
    assert set(forms(result).values()) == {"int8 arithmetic, one scale"}
    assert 1e-4 < np.abs(run_onnx(result.path, wide_inputs(1))[0] - run_onnx(path, wide_inputs(1))[0]).max() < 0.02


def test_a_gru_that_would_be_slower_is_not_passed_over_in_silence(tmp_path, clock):
    clock(Scan=2)
    result = onnx_rnn.optimize(write_wide_model(tmp_path, "GRU"), tmp_path / "s.onnx")
    assert "takes 4.00 times as long" in result.layers[0].reason and recurrent_ops(result.path) == ["GRU"]
    assert any("No change helps" in note.text for note in result.report.notes)


@pytest.mark.slow
def test_a_gru_becomes_standard_ops_without_onnx_ir(tmp_path):
    program = """
import sys
sys.modules.update(dict.fromkeys(["onnx_ir", "tensorflow"]))
import onnx_rnn
from onnx_rnn.edge.smaller.trials import Trials
Trials.latencies = lambda self, models: [2.0, 1.0]
result = onnx_rnn.optimize(*sys.argv[1:], atol=0.03)
assert not result.needs_onnxruntime and onnx_rnn.verify(result.path).passed
"""
    subprocess.run([sys.executable, "-c", program, write_wide_model(tmp_path, "GRU"), tmp_path / "s.onnx"], check=True)
    assert recurrent_ops(tmp_path / "s.onnx") == ["Scan", "Scan"]
