"""Every conversion says which weight tensors its probes would have found a fault in."""

import json
from dataclasses import replace

import numpy as np
import onnx
import pytest
from keras import layers
from onnx import helper, numpy_helper

from onnx_rnn import UnverifiedError, verify
from onnx_rnn.gate.power.weights import Weight
from onnx_rnn.gate.reference import load_reference, save_reference
from tests.helpers.arrays import values, weights
from tests.helpers.commands import cli, said
from tests.helpers.conversion import convert
from tests.helpers.faults import gate_scaled, plant
from tests.helpers.keras_models import chain, sequences
from tests.helpers.samples import small_model


def shifted_gru(center):
    """A GRU that was trained on values around `center`, with nothing in the model that says so."""
    model = chain(layers.GRU(4, name="gru"), layers.Dense(2))
    kernel, recurrent, bias = model.layers[1].get_weights()
    kernel = np.sign(kernel) * 0.3 + kernel / 10
    kernel[:] = np.abs(kernel) * np.sign(kernel[0])  # so that no sum over the features cancels
    bias[0] -= np.float32(center) @ kernel
    model.layers[1].set_weights([kernel, recurrent, bias])
    return model


def test_every_summary_and_report_counts_the_tensors(tmp_path):
    model = chain(layers.Bidirectional(sequences(layers.LSTM, 3)), layers.GRU(4), layers.Dense(2, "softmax"))
    converted = convert(model, tmp_path)
    stored = {tensor.name for tensor in converted.graph.initializer if tensor.data_type == 1 and tensor.dims}
    assert set(converted.report.power.exercised) == stored and len(stored) == 8
    reports = [tmp_path / f"report.{suffix}" for suffix in ("json", "md", "html", "xml")]
    shown = cli("verify", converted.path, *(word for path in reports for word in ("--report", path))).output
    assert all("8 of 8 weight tensors are exercised" in text for text in (shown, *(p.read_text() for p in reports)))
    assert json.loads(reports[0].read_text())["report"]["power"]["untested"] == []


def test_a_tensor_that_can_affect_nothing_is_only_listed(tmp_path):
    converted = convert(chain(layers.LSTM(4, name="lstm"), shape=(1, 3)), tmp_path)  # R only ever meets a zero state
    assert converted.report.power.inert == [converted.layers[0].tensors["R"]]
    assert converted.report.power.summary == "2 of 3 weight tensors are exercised"
    assert "affects no result" in said(converted, "info") and not said(converted, "warning")


def test_a_direction_that_weight_decay_has_emptied_is_tested_at_the_size_of_the_other(tmp_path):
    model = chain(sequences(layers.GRU, 3), layers.Bidirectional(layers.LSTM(4)))
    kernel = model.layers[-1].forward_layer.cell.kernel
    kernel.assign(kernel * 1e-9)
    power = convert(model, tmp_path).report.power
    assert len(power.exercised) == 6 and not power.untested


def test_a_huge_value_in_one_direction_does_not_enlarge_the_change_to_the_other(tmp_path):
    values = np.full((2, 8, 3), 0.5, np.float32)
    values[1, 0, 0] = 1e9
    changed = Weight("W", True, 2).changed(onnx.numpy_helper.from_array(values), tmp_path, 0, is_drastic=False)
    assert 0.004 < np.abs(changed - values).max() < 0.008


def test_other_probes_are_found_for_a_layer_that_the_usual_ones_saturate(tmp_path):
    converted = convert(shifted_gru([100] * 3), tmp_path)
    assert not converted.report.power.untested
    assert len(load_reference(converted.reference_path).probes) == len(converted.report.results) > 8
    plant(gate_scaled, converted.path, "gru", tmp_path / "faulty.onnx")
    assert verify(tmp_path / "faulty.onnx", converted.reference_path).status == "drift"


def test_a_layer_that_no_probe_tests_needs_data(tmp_path):
    center = [3e8, 0, 0]
    model = shifted_gru(center)
    with pytest.raises(UnverifiedError, match=r"No probe tests these recurrent weights.*gru.*--data") as raised:
        convert(model, tmp_path)
    failed = raised.value.conversion
    assert failed.path.name == "model.unverified.onnx" and verify(failed.path).status == "unverified"

    # The first release's references were never held to this.
    save_reference(replace(load_reference(failed.reference_path), version=1), failed.reference_path)
    report = verify(failed.path)
    assert report.passed and report.power.untested


@pytest.mark.slow
def test_real_inputs_test_what_the_probes_cannot(tmp_path):
    model = chain(layers.Lambda(lambda x: 1e9 * (x * x - 0.25) ** 2 - 1, output_shape=(None, 3)), layers.SimpleRNN(4))
    with pytest.raises(UnverifiedError, match="--data"):
        convert(model, tmp_path)
    assert not convert(model, tmp_path, data=0.5 + values(4, 6, 3) / 50000).report.power.untested


@pytest.mark.slow
def test_one_saturated_direction_is_enough_to_leave_a_tensor_untested(tmp_path):
    model = chain(layers.Bidirectional(layers.SimpleRNN(3)))
    model.layers[1].backward_layer.cell.bias.assign([1e9, -1e9, 1e9])
    with pytest.raises(UnverifiedError, match="No probe tests"):
        convert(model, tmp_path)


@pytest.mark.slow
def test_a_wide_tolerance_leaves_tensors_untested_and_still_passes(tmp_path):
    converted = convert(chain(layers.GRU(4), layers.Dense(2)), tmp_path, atol=10)
    assert converted.report.power.exercised == [] and "A small fault" in said(converted)


def test_weights_in_constant_nodes_are_counted(tmp_path):
    kernel, x = weights(3, 3), values(2, 4, 3)
    nodes = [helper.make_node("Constant", [], ["k"], value=numpy_helper.from_array(kernel))]
    path = small_model(
        tmp_path / "other.onnx", [*nodes, helper.make_node("MatMul", ["x", "k"], ["y"])], {}, x, x @ kernel
    )
    assert verify(path).power.exercised == ["k"]


@pytest.mark.slow
def test_a_large_mean_is_not_taken_for_rounding(tmp_path):
    places = layers.Normalization(mean=[48.85, 2.35, 35], variance=[1e-4, 1e-4, 4])
    converted = convert(chain(places, layers.LSTM(4, name="lstm"), layers.Dense(2)), tmp_path)
    assert not converted.report.power.untested
    plant(gate_scaled, converted.path, "lstm", tmp_path / "faulty.onnx")
    assert verify(tmp_path / "faulty.onnx", converted.reference_path).status == "drift"
