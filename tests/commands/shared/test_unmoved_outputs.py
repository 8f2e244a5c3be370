"""Agreement on outputs that vary by less than the tolerance is not taken for proof."""

import pytest
import tf_keras

import onnx_rnn
from tests.helpers.commands import said
from tests.helpers.keras_models import chain
from tests.helpers.wide_model import write_wide_model

L = tf_keras.layers
WARNING = "vary by less than the tolerance"


def test_compare_is_undecided_if_it_has_nothing_else_to_go_by():
    a, b = (chain(L.Dense(2), L.Rescaling(scale)) for scale in (1e-9, -1e-9))
    assert onnx_rnn.compare(a, b).verdict == "undecided"
    assert onnx_rnn.compare(a, b, atol=1e-11).verdict == "different"
    assert onnx_rnn.compare(a, a, atol=1e-11).verdict == "same"


@pytest.mark.slow
def test_compare_and_rewrite_warn_if_only_the_layers_are_tested(tmp_path):
    model = chain(L.GRU(4), L.Rescaling(1e-7))
    result = onnx_rnn.compare(model, model)
    assert result.same and WARNING in said(result, "warning")
    assert WARNING in said(onnx_rnn.rewrite(model, tmp_path / "served").report, "warning")


@pytest.mark.slow
@pytest.mark.parametrize(("budget", "is_idle"), [(0.01, False), (5.0, True)])
def test_optimize_warns_of_a_budget_that_any_model_would_meet(budget, is_idle, tmp_path):
    result = onnx_rnn.optimize(write_wide_model(tmp_path), tmp_path / "small.onnx", goal="size", atol=budget)
    assert (WARNING in said(result.report, "warning")) == is_idle
