"""What `optimize` reads, writes and refuses."""

import json
import sys
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest

import onnx_rnn
from onnx_rnn.gate.reference import Probe, Reference, load_reference, reference_path, save_reference
from tests.helpers.commands import cli, said
from tests.helpers.onnx_files import edit_model, run_onnx
from tests.helpers.samples import converted_sample, edit_reference
from tests.helpers.wide_model import WIDE_FEATURES, wide_inputs, write_wide_model


def test_plain_verify_replays_the_budget(tmp_path):
    path, small = write_wide_model(tmp_path), tmp_path / "s.onnx"
    np.save(tmp_path / "data.npy", wide_inputs(1))
    done = cli("optimize", path, "-o", small, "--goal", "size", "--data", tmp_path / "data.npy", "--json")
    assert json.loads(done.stdout)["optimization"]["report"]["tolerance"] == {"atol": 0.01, "rtol": 0}
    replay = cli("verify", small)
    assert replay.exit_code == 0 and "drift budget" in replay.output
    assert cli("verify", small, "--atol", "1e-5").exit_code == 1
    again = cli("optimize", small, "-o", tmp_path / "t.onnx")
    assert again.exit_code == 2 and "optimized already" in again.output


@pytest.mark.slow
def test_a_table_is_one_sequence_with_a_row_for_each_step(tmp_path):
    path, table = write_wide_model(tmp_path), tmp_path / "data.csv"
    np.savetxt(table, wide_inputs(1)[:, 0], delimiter=",")
    assert onnx_rnn.optimize(path, tmp_path / "s.onnx", goal="size", data=table).report.passed
    assert onnx_rnn.bench(path, data=table, seconds=0.01).shapes == {"x": [9, 1, WIDE_FEATURES]}


def test_a_model_that_already_drifts_is_not_optimized(tmp_path):
    path = write_wide_model(tmp_path)
    wrong = Probe("random", {"x": wide_inputs(0)}, {"y": run_onnx(path, wide_inputs(0))[0] + np.float32(1e-3)})
    save_reference(Reference([wrong], "cpu-original", "convert"), reference_path(path))
    with pytest.raises(onnx_rnn.DriftError, match="float model"):
        onnx_rnn.optimize(path, tmp_path / "s.onnx", data=wide_inputs(1))
    assert not (tmp_path / "s.onnx").exists()


def test_a_budget_that_the_float_model_breaks_is_refused(tmp_path):
    path = write_wide_model(tmp_path)
    near = Probe("random", {"x": wide_inputs(0)}, {"y": run_onnx(path, wide_inputs(0))[0] + np.float32(5e-6)})
    save_reference(Reference([near], "cpu-original", "convert"), reference_path(path))
    with pytest.raises(onnx_rnn.RefusedError, match="float model itself breaks the budget"):
        onnx_rnn.optimize(path, tmp_path / "s.onnx", atol=1e-6)


def test_a_model_that_failed_never_gets_a_good_name(tmp_path):
    failed = write_wide_model(tmp_path).rename(tmp_path / "m.unverified.onnx")
    with pytest.raises(onnx_rnn.RefusedError, match="failed its verification"):
        onnx_rnn.optimize(failed, tmp_path / "s.onnx", data=wide_inputs(1))


def test_a_damaged_model_is_refused(tmp_path):
    model = onnx.load(write_wide_model(tmp_path))
    model.graph.node[1].input[1] = "nothing"
    onnx.save(model, tmp_path / "damaged.onnx")
    with pytest.raises(onnx_rnn.RefusedError, match="damaged or not valid"):
        onnx_rnn.optimize(tmp_path / "damaged.onnx", tmp_path / "s.onnx", data=wide_inputs(1))


def test_no_model_runs_in_the_callers_process(tmp_path, monkeypatch):
    path = write_wide_model(tmp_path)
    monkeypatch.delattr(onnxruntime, "InferenceSession")
    result = onnx_rnn.optimize(path, tmp_path / "s.onnx", goal="size")
    assert result.report.passed and result.bytes_after < result.bytes_before / 3
    assert result.seconds_before > 0 and result.seconds_after > 0


@pytest.mark.parametrize("goal", ["speed", pytest.param("size", marks=pytest.mark.slow)])
def test_a_model_that_aborts_the_runtime_gives_an_error_and_no_file(tmp_path, goal):
    def drop_first_row(model):  # the one row that is timed then leaves an empty batch
        bounds = {"from": 1, "to": 99, "axis": 1}
        model.graph.initializer.extend(onnx.numpy_helper.from_array(np.array([v]), k) for k, v in bounds.items())
        model.graph.node[0].input[0] = "rest"
        model.graph.node.insert(0, onnx.helper.make_node("Slice", ["x", *bounds], ["rest"]))

    edit_model(path := write_wide_model(tmp_path), drop_first_row)
    reference_path(path).unlink()
    with pytest.raises(onnx_rnn.UnverifiedError, match=r"ONNX Runtime crashed.*Nothing was written.*single row"):
        onnx_rnn.optimize(path, tmp_path / "s.onnx", goal=goal, data=wide_inputs(1))
    assert list(tmp_path.iterdir()) == [path]


def test_a_missing_provider_ends_optimize_before_the_search(tmp_path):
    steps = []
    with pytest.raises(onnx_rnn.UnverifiedError, match="not installed"):
        onnx_rnn.optimize(
            write_wide_model(tmp_path), tmp_path / "s.onnx", providers=["migraphx"], progress=steps.append
        )
    assert not steps


def test_optimize_never_replaces_its_input(tmp_path):
    path = write_wide_model(tmp_path)
    before = path.read_bytes()
    assert cli("optimize", path, "-o", path).exit_code == 2
    assert path.read_bytes() == before


def budget_inputs(model, output, *flags):
    done = cli("optimize", model, "-o", output, "--goal", "size", "--atol", 0.05, *flags)
    assert done.exit_code == 0, done.output
    return [next(iter(probe.inputs.values())).tobytes() for probe in load_reference(reference_path(output)).probes]


@pytest.mark.slow
def test_a_seed_adds_probes_of_its_own_to_the_references(tmp_path):
    model = converted_sample("masked", tmp_path)
    plain, first, second = (budget_inputs(model, tmp_path / f"{seed}.onnx", "--seed", seed) for seed in range(3))
    assert len(plain) == sum(not probe.is_extreme for probe in load_reference(reference_path(model)).probes)
    assert set(plain) < set(first) and set(first) & set(second) == set(plain)
    assert onnx_rnn.verify(tmp_path / "1.onnx").evidence == "supplied"


@pytest.mark.slow
def test_a_model_with_no_reference_is_judged_on_generated_probes_and_says_so(tmp_path):
    model = converted_sample("masked", tmp_path)
    reference_path(model).unlink()
    report = onnx_rnn.optimize(model, tmp_path / "s.onnx", goal="size").report
    assert "random probes" in said(report, "warning") and "not checked against an original" in said(report)
    assert report.passed and report.evidence == "supplied"


@pytest.mark.slow
def test_data_that_the_reference_holds_is_not_stored_again(tmp_path):
    path, held = write_wide_model(tmp_path), wide_inputs(0)
    edit_reference(path, lambda probe: replace(probe, is_user_data=True))
    for data, count, evidence in ((held, 1, "cpu-original"), (held + 1, 2, "supplied")):
        report = onnx_rnn.optimize(path, tmp_path / "s.onnx", goal="size", data=data).report
        assert (len(load_reference(tmp_path / "s.reference.npz").probes), report.evidence) == (count, evidence)


def test_only_a_target_needs_more_than_the_gates_packages(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx_ir", None)
    monkeypatch.setitem(sys.modules, "onnx_rnn.onnx_graph.forms.adapting", None)
    words = ["optimize", write_wide_model(tmp_path), "-o", tmp_path / "s.onnx", "--goal", "size"]
    refused = cli(*words, "--target", "tract")
    assert refused.exit_code == 2 and "pip install onnx-ir" in refused.output
    assert cli(*words).exit_code == 0
