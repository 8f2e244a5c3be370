"""The gate catches each fault, says where it is, and raises no false alarm."""

import json
from dataclasses import replace

import numpy as np
import onnx
import pytest
from gate_faults import FAULTS, change_weights, direction_flipped, gate_scaled, lengths_ignored, plant, reset_toggled
from gate_support import command, converted, edit_model, edit_reference, said, shift_output
from onnx import helper

from onnx_rnn import RefusedError, verify
from onnx_rnn.core.options import Tolerance
from onnx_rnn.gate.judgement.drift import compare
from onnx_rnn.gate.judgement.masking import differs_at_masked_steps
from onnx_rnn.gate.judgement.verdicts import Case, ProviderJudge
from onnx_rnn.gate.reference import load_reference, reference_path
from onnx_rnn.onnx_file.file import OnnxFile
from onnx_rnn.onnx_file.runtimes.isolation import Runtime
from onnx_rnn.testing import assert_verified

PLANTED = [("classifier", "summary", fault) for fault in FAULTS if fault is not lengths_ignored]
PLANTED += [("classifier", "encoder", fault) for fault in FAULTS if fault not in (lengths_ignored, reset_toggled)]
PLANTED += [("masked", "lstm", lengths_ignored), ("hard_sigmoid", "gru", gate_scaled)]
PLANTED += [("decoder", "gru", direction_flipped), ("chaotic", "chaos", gate_scaled), ("chaotic", "calm", gate_scaled)]


@pytest.mark.parametrize(("name", "node", "fault"), PLANTED)
def test_a_planted_fault_is_drift_in_its_own_layer(tmp_path, name, node, fault):
    model = converted(name, tmp_path)
    assert plant(fault, model, node, model)
    status, document = command("verify", model, "--provider", "cpu")
    assert status == 1
    assert document["report"]["layer"].split("/")[0] == node
    assert f"he layer '{node}" in document["error"]


def test_a_fault_behind_a_saturated_softmax_is_caught(tmp_path):
    model = converted("saturated", tmp_path)
    plant(gate_scaled, model, "gru", model)
    report = verify(model)
    assert report.max_error < 1e-12
    assert (report.status, report.layer) == ("drift", "gru")


def test_the_first_step_that_parts_is_named(tmp_path):
    def bent(probe):
        sequence = probe.layers["summary"].copy()
        sequence[5:] += 0.01
        return replace(probe, layers=probe.layers | {"summary": sequence})

    model = converted("classifier", tmp_path)
    edit_reference(model, bent)
    report = verify(model)
    assert "the layer 'summary' is off by 0.01, from step 5 on" in report.failure
    assert report.decisive.exact.provider_error < 1e-6
    assert report.decisive.exact.reference_error == pytest.approx(0.01, rel=1e-3)
    assert "the reference is further off" in report.failure


@pytest.mark.parametrize("name", ["classifier", "masked", "hard_sigmoid", "saturated"])
def test_a_provider_that_miscomputes_is_blamed_and_not_the_file(tmp_path, name):
    class Miscomputing(Runtime):
        def call(self, purpose, method, *arguments):
            result = super().call(purpose, method, *arguments)
            return {k: v * 1.01 if v.ndim == 4 else v for k, v in result.items()} if method == "run" else result

    model = converted(name, tmp_path)
    reference = load_reference(reference_path(model))
    case = Case(OnnxFile(model), reference, lambda name: Tolerance(), Runtime())
    result = ProviderJudge(case, "odd", Miscomputing()).judge(reference.probes[1])
    assert result.exact.reference_error < 1e-6 < 1e-3 < result.exact.provider_error
    assert "suspect the provider" in result.explanation


def test_a_fault_after_the_layers_is_not_blamed_on_them(tmp_path):
    model = converted("classifier", tmp_path)
    shift_output(model, 0.01)
    report = verify(model)
    assert (report.status, report.layer) == ("drift", None)
    assert "look at what follows them" in report.failure


@pytest.mark.parametrize("has_noise", [True, False])
def test_a_chaotic_model_passes_over_windows_and_a_slight_fault_in_it_does_not(tmp_path, has_noise):
    model = converted("chaotic", tmp_path)
    if not has_noise:
        edit_reference(model, lambda probe: replace(probe, output_noise={}, layer_noise={}))
    report = verify(model)
    whole = max(c.max_error for result in report.results for c in result.comparisons)
    assert report.passed and whole > 1e-3 and report.max_error < 1e-5
    assert "over whole sequences" in report.headline
    assert f"moves {'the original' if has_noise else 'the ONNX file'}" in said(report)

    def scale(gates):
        gates *= 1.0001

    edit_model(model, lambda m: change_weights(m, next(n for n in m.graph.node if n.name == "chaos"), [2], scale))
    assert not verify(model).passed


@pytest.mark.parametrize(
    "is_hit",
    [lambda name, array: array.ndim == 4 and len(array) > 8, lambda name, array: name == "score"],
    ids=["long sequences", "final state"],
)
def test_windows_do_not_hide_a_provider_that_miscomputes_the_whole_sequence(tmp_path, is_hit):
    class Miscomputing(Runtime):
        def call(self, purpose, method, *arguments):
            result = super().call(purpose, method, *arguments)
            is_whole = method == "run" and list(arguments[1]) == ["x"] and len(arguments[1]["x"][0]) == 90
            return {k: v * 1.05 if is_hit(k, v) else v for k, v in result.items()} if is_whole else result

    model = converted("chaotic", tmp_path)
    reference = load_reference(reference_path(model))
    case = Case(OnnxFile(model), reference, lambda name: Tolerance(), Runtime())
    result = ProviderJudge(case, "odd", Miscomputing()).judge(reference.probes[2])
    assert result.status == "drift" and "Suspect the provider" in result.explanation


def test_neither_side_is_blamed_for_rounding(tmp_path):
    assert "neither side" in verify(converted("classifier", tmp_path), atol=0, rtol=0).failure


def test_a_fault_in_the_head_of_a_chaotic_model_is_drift_though_it_is_below_the_noise(tmp_path):
    model = converted("chaotic", tmp_path)
    edit_reference(
        model, lambda probe: replace(probe, output_noise={"score": 1.0}, layer_noise={"chaos": 1, "calm": 1})
    )
    shift_output(model, 0.02)
    assert "the output 'score' is off by 0.02, even over windows" in verify(model).failure


def test_a_slight_error_in_a_calm_model_is_not_taken_for_rounding(tmp_path):
    model = converted("classifier", tmp_path)
    edit_reference(model, lambda probe: replace(probe, output_noise={"label": 5e-6}, layer_noise={}))
    shift_output(model, 1e-4)
    assert verify(model).status == "drift"


def test_a_layer_that_rounding_alone_puts_out_of_tolerance_is_accepted_and_mentioned(tmp_path):
    model = converted("saturated", tmp_path)
    report = verify(model, tolerances={"gru": {"atol": 5e-8, "rtol": 0}})
    assert report.passed and "rounding alone moves it" in said(report)


def test_no_figure_for_noise_excuses_a_layer(tmp_path):
    def scale(gates):
        gates *= 1.0003

    model = converted("saturated", tmp_path)
    edit_reference(model, lambda probe: replace(probe, layer_noise={"rnn": 1.0, "gru": 1.0}))
    edit_model(model, lambda m: change_weights(m, next(n for n in m.graph.node if n.name == "gru"), [1], scale))
    report = verify(model)
    assert report.status != "pass" and "'gru'" in report.failure


@pytest.mark.parametrize("kept", [(), ("calm",)])
def test_a_chaotic_model_without_its_layers_is_unverified(tmp_path, kept):
    model = converted("chaotic", tmp_path)
    edit_reference(model, lambda p: replace(p, layers={k: p.layers[k] for k in kept}, output_noise={}, layer_noise={}))
    report = verify(model)
    assert report.status == "unverified"
    assert "Record the layers" in report.failure


def test_a_sequence_that_ends_with_the_longest_row_is_padded(tmp_path):
    def all_short(probe):
        x = np.pad(probe.inputs["x"], [(0, 0), (0, 2), (0, 0)])
        return replace(
            probe, inputs={"x": x}, outputs={"lstm": np.pad(probe.outputs["lstm"], [(0, 0), (0, 2), (0, 0)], "edge")}
        )

    model = converted("masked", tmp_path)
    edit_reference(model, all_short)
    assert verify(model).passed
    plant(lengths_ignored, model, "lstm", model)
    assert all(result.culprit.name == "lstm" for result in verify(model).results)


def test_layers_of_another_converters_file_are_paired_by_value(tmp_path):
    def anonymous(model):
        del model.metadata_props[:]
        for node in model.graph.node:
            node.name = ""

    model = converted("saturated", tmp_path)
    faulty = tmp_path / "faulty.onnx"
    plant(gate_scaled, model, "gru", faulty)
    for path in (model, faulty):
        edit_model(path, anonymous)
    report = verify(model)
    assert report.passed and "paired by value" in said(report)
    assert verify(faulty, reference_path(model)).layer == "gru"


@pytest.mark.parametrize("uneven", ["more layers", "more nodes"])
def test_a_layer_is_paired_though_others_of_its_shape_are_not(tmp_path, uneven):
    def change(probe):
        others = {"loop": -probe.layers["encoder/forward"]} | probe.layers if uneven == "more layers" else {}
        return replace(probe, layers=others | {"encoder/forward": probe.layers["encoder/forward"]})

    model = converted("classifier", tmp_path)
    edit_model(model, lambda m: m.ClearField("metadata_props"))
    edit_reference(model, change)
    assert verify(model).passed
    plant(gate_scaled, model, "encoder", model)
    report = verify(model)
    assert report.layer == "encoder/forward"
    assert ("not compared: 'loop'" in report.failure) == (uneven == "more layers")


def test_constant_outputs_do_not_vouch_for_layers_that_were_not_found(tmp_path):
    model = converted("saturated", tmp_path)
    edit_reference(model, lambda p: replace(p, layers={"wider": np.tile(p.layers["gru"], 2)}))
    report = verify(model)
    assert report.status == "unverified" and "nothing tests them: wider" in report.failure
    edit_reference(model, lambda p: replace(p, layers={}))
    assert "proves little" in said(verify(model))


def test_layers_that_go_uncompared_are_mentioned(tmp_path):
    model = converted("saturated", tmp_path)
    edit_reference(model, lambda p: replace(p, layers={"gru": p.layers["gru"], "ghost": np.ones((2, 2, 9), "f")}))
    notes = {note.kind: note.text for note in verify(model).notes if "not compared" in note.text}
    assert notes["warning"].endswith(": ghost.") and notes["info"].endswith(": rnn.")
    plant(gate_scaled, model, "rnn", model)
    assert "earlier layer that was not compared: 'rnn'" in verify(model).failure


def test_a_reference_of_another_source_is_flagged(tmp_path):
    model = converted("classifier", tmp_path)
    edit_reference(model, source_sha256="0" * 64)
    assert "another source" in said(verify(model))


@pytest.mark.parametrize(("evidence", "status"), [("gpu-original", 0), ("cpu-original", 3), ("cpu-rewritten", 3)])
def test_a_gpu_reference_can_be_required(tmp_path, evidence, status):
    model = converted("classifier", tmp_path)
    edit_reference(model, evidence=evidence)
    assert command("verify", model, "--require-gpu-reference")[0] == status


def test_zeros_at_masked_steps_are_drift_with_an_explanation(tmp_path):
    def as_cudnn(probe):
        real = probe.inputs["x"].any(axis=2, keepdims=True)
        return replace(probe, outputs={"lstm": probe.outputs["lstm"] * real})

    model = converted("masked", tmp_path)
    edit_reference(model, as_cudnn, evidence="gpu-original")
    report = verify(model)
    assert report.status == "drift" and "cuDNN gives zeros there" in report.failure
    y = np.random.default_rng(0).normal(size=(2, 3, 4))
    assert not differs_at_masked_steps(y, y * [[1], [1], [0]])  # zeros, but against no repeat


def test_a_difference_at_masked_steps_is_recognised_through_later_layers(tmp_path):
    def pooled(model):
        model.graph.node.append(helper.make_node("ReduceMean", ["lstm"], ["mean"], axes=[1], keepdims=0))
        model.graph.output[0].CopyFrom(helper.make_tensor_value_info("mean", onnx.TensorProto.FLOAT, None))

    model = converted("masked", tmp_path)
    edit_model(model, pooled)
    edit_reference(
        model,
        lambda p: replace(p, outputs={"mean": (p.outputs["lstm"] * p.inputs["x"].any(2, keepdims=True)).mean(1)}),
        evidence="gpu-original",
    )
    assert "Only probes with padding drift" in said(verify(model))


def test_the_figures_of_a_comparison():
    found = compare("y", "output", np.float32([[3, 4], [1, 0]]), np.float32([[4, 3], [2, 0]]), Tolerance())
    assert (found.max_error, found.max_relative_error, found.top1_agreement) == (1, 0.5, 0.5)
    assert found.cosine == pytest.approx(26 / np.sqrt(26 * 29))


@pytest.mark.parametrize(
    ("actual", "expected", "words"),
    [
        (np.float32([np.nan]), np.float32([1]), "NaN"),
        (np.float32([1]), np.float32([np.inf]), "NaN"),
        (np.float32([[1]]), np.float32([1]), "shape"),
        (np.float64([1]), np.float32([1]), "type"),
        (np.asarray(None), np.asarray(1, "f"), "not a tensor"),
    ],
)
def test_no_tolerance_covers_a_mismatch(actual, expected, words):
    found = compare("y", "output", actual, expected, Tolerance(1e9, 1e9), "float32")
    assert not found.agrees and words in found.mismatch


def test_large_integers_must_be_equal():
    assert not compare("y", "output", np.int64([2**60]), np.int64([2**60 + 1]), Tolerance()).agrees


def test_tolerances_come_from_flags_then_the_project_then_the_reference(tmp_path, monkeypatch):
    model = converted("classifier", tmp_path)
    shift_output(model, 1e-3)
    (tmp_path / "inner").mkdir()
    monkeypatch.chdir(tmp_path / "inner")
    status, document = command("verify", model, "--tolerance", "label=2e-3,0")
    assert status == 0 and "The tolerance of 'label' is not the default: 0.002 + 0 *" in json.dumps(document)
    assert not verify(model, tolerances={"summary": {"atol": 1}}).passed
    edit_reference(model, tolerances={"label": {"atol": 2e-3}})
    assert verify(model).passed
    text = "[tool.onnx-rnn]\nrtol = 0\n[tool.onnx-rnn.tolerances]\nlabel = {atol = 5e-4}\nother = {atol = 1}\n"
    (tmp_path / "pyproject.toml").write_text(text, encoding="utf-8-sig")
    report = verify(model)
    assert (report.status, report.tolerances) == ("drift", {"label": Tolerance(5e-4, 0)})
    assert verify(model, rtol=0.5).passed


@pytest.mark.parametrize(
    "text", ["atol = -1", "atol = '1e-3'", "atoll = 1", "atol =", "tolerances = {y = 1}", "rtol=nan"]
)
def test_a_bad_project_setting_is_refused(tmp_path, monkeypatch, text):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pyproject.toml").write_text(f"[tool.onnx-rnn]\n{text}\n")
    with pytest.raises(RefusedError, match=r"pyproject\.toml"):
        verify("absent.onnx")


def test_an_output_that_the_file_names_differently_keeps_its_tolerance_and_type(tmp_path):
    def rename(model):
        model.graph.node.append(helper.make_node("Identity", ["label"], ["Identity:0"]))
        model.graph.output[0].name = "Identity:0"

    model = converted("classifier", tmp_path)
    shift_output(model, 1e-3)
    edit_model(model, rename)
    for name in ("label", "Identity", "Identity:0"):
        assert verify(model, tolerances={name: {"atol": 2e-3}}).passed
    edit_reference(model, tolerances={"label": {"atol": 2e-3}})
    assert verify(model).passed
    assert not verify(model, tolerances={"Identity": {"atol": 1e-5}}).passed
    edit_reference(model, output_dtypes={"label": "float16"})
    assert "in place of float16" in verify(model).failure


def test_growth_since_the_baseline_is_drift_even_within_tolerance(tmp_path):
    model, baseline = converted("classifier", tmp_path), tmp_path / "baseline.json"
    verify(model, reports=[baseline])
    assert verify(model, baseline=baseline).passed
    shift_output(model, 5e-6)
    assert verify(model).passed
    status, document = command("verify", model, "--baseline", baseline)
    assert status == 1 and "the output 'label' has grown" in document["error"]
    assert verify(converted("masked", tmp_path), baseline=baseline).status == "unverified"


def test_a_run_that_drifted_is_no_baseline(tmp_path):
    model, baseline = converted("classifier", tmp_path), tmp_path / "baseline.json"
    shift_output(model, 0.1)
    verify(model, reports=[baseline])
    report = verify(converted("classifier", tmp_path), baseline=baseline)
    assert report.status == "unverified" and "no passing result" in report.failure


def test_the_pytest_helper_passes_warnings_on(tmp_path):
    model = converted("classifier", tmp_path)
    edit_reference(model, source_sha256="0" * 64)
    with pytest.warns(UserWarning, match="another source"):
        assert_verified(model)


def test_the_pytest_helper(tmp_path):
    model = converted("classifier", tmp_path)
    assert assert_verified(model).passed
    with pytest.raises(AssertionError, match="only cpu-rewritten"):
        assert_verified(model, require_gpu_reference=True)
    plant(gate_scaled, model, "summary", model)
    with pytest.raises(AssertionError, match="the layer 'summary'"):
        assert_verified(model)
