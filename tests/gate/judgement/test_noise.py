"""Rounding noise excuses only the errors that rounding can cause."""

from dataclasses import replace

import numpy as np
import pytest

from onnx_rnn import Comparison, ProbeResult, Report, Tolerance, verify
from onnx_rnn.gate.judgement.noise import may_be_rounding
from onnx_rnn.gate.reference import Probe
from tests.helpers.commands import said
from tests.helpers.faults import change_weights, shift_output
from tests.helpers.onnx_files import edit_model
from tests.helpers.samples import converted_sample, edit_reference


def test_a_slight_error_in_a_calm_model_is_not_taken_for_rounding(tmp_path):
    model = converted_sample("classifier", tmp_path)
    edit_reference(model, lambda probe: replace(probe, output_noise={"label": 5e-6}, layer_noise={}))
    shift_output(model, 1e-4)
    assert verify(model).status == "drift"


def test_a_layer_that_rounding_alone_puts_out_of_tolerance_is_accepted_and_mentioned(tmp_path):
    model = converted_sample("saturated", tmp_path)
    report = verify(model, tolerances={"gru": {"atol": 5e-8, "rtol": 0}})
    assert report.passed and "rounding alone moves it" in said(report)


def test_no_figure_for_noise_excuses_a_layer(tmp_path):
    def scale(gates):
        gates *= 1.0003

    model = converted_sample("saturated", tmp_path)
    edit_reference(model, lambda probe: replace(probe, layer_noise={"rnn": 1.0, "gru": 1.0}))
    edit_model(model, lambda m: change_weights(m, next(n for n in m.graph.node if n.name == "gru"), [1], scale))
    report = verify(model)
    assert report.status != "pass" and "'gru'" in report.failure


@pytest.mark.parametrize(
    ("noise", "error", "expected"),
    [(5e-6, 3.9e-5, True), (5e-6, 4.1e-5, False), (1e-3, 0.031, True), (1e-3, 0.033, False)],
)
@pytest.mark.parametrize("name", ["y", "state_out"])
def test_amplified_rounding_reaches_further_than_calm_rounding(noise, error, expected, name):
    probe = Probe("p", {}, {}, output_noise={"y": noise})
    assert may_be_rounding(probe, Comparison(name, "output", error, 2.0)) is expected
    assert not may_be_rounding(probe, Comparison(name, "output", 0.0, 0.0, mismatch="has another shape"))
    assert not may_be_rounding(probe, Comparison(name, "layer", error, 2.0))


@pytest.mark.parametrize(
    ("extreme", "status"), [(["very long"], "pass"), ([], "unverified"), (None, "unverified")], ids=str
)
def test_only_a_minority_of_extreme_probes_may_prove_nothing(tmp_path, extreme, status):
    """The error is just out of tolerance, and within the noise. With no layers, windows cannot settle it."""

    def blur(probe):
        is_blurred = extreme is None or probe.name == "very long"
        outputs = {name: array + np.float32(1e-3 * is_blurred) for name, array in probe.outputs.items()}
        is_extreme = extreme is None or probe.name in extreme
        return replace(
            probe, outputs=outputs, layers={}, output_noise=dict.fromkeys(outputs, 1e-3), is_extreme=is_extreme
        )

    model = converted_sample("classifier", tmp_path)
    edit_reference(model, blur)
    report = verify(model)
    assert report.status == status
    assert ("not counted: very long" in said(report)) == (status == "pass")


def test_the_headline_does_not_hide_an_error_that_windows_excused():
    def comparison(kind, error):
        return Comparison("h", kind, error, error / 1e-5)

    whole, windowed = [comparison("layer", 1e25), comparison("output", 6e-8)], [comparison("output", 6e-8)]
    report = Report("cpu-original", Tolerance(), [ProbeResult("long", "pass", whole, windowed)], [])
    assert "6.0e-08" in report.headline and "1.0e+25" in report.headline
