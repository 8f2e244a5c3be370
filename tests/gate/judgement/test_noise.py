"""Rounding noise excuses only the errors that rounding can cause."""

from dataclasses import replace

from onnx_rnn import verify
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
