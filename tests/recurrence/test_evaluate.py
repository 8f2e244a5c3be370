"""The NumPy evaluator computes what a float64 Keras layer does, to rounding."""

import numpy as np
import pytest
import tf_keras

from onnx_rnn.recurrence import layouts
from onnx_rnn.recurrence.evaluate import evaluate
from onnx_rnn.recurrence.value import LINEAR, RELU, SIGMOID, TANH, Activation, Cell, Recurrence
from tests.helpers.arrays import padded_sequences

HARD, SOFTSIGN = Activation("HardSigmoid", 0.2, 0.5), Activation("Softsign")
CELLS = [
    ("LSTM", {}, (SIGMOID, TANH, TANH)),
    ("LSTM", {"recurrent_activation": "hard_sigmoid", "activation": "softsign"}, (HARD, SOFTSIGN, SOFTSIGN)),
    ("GRU", {"reset_after": True, "activation": "relu"}, (SIGMOID, RELU)),
    ("GRU", {"reset_after": False, "activation": "elu"}, (SIGMOID, Activation("Elu", 1.0))),
    ("RNN", {"activation": "softplus"}, (Activation("Softplus"),)),
    ("RNN", {"activation": "linear"}, (LINEAR,)),
]


@pytest.mark.parametrize(("reverse", "fill"), [(False, "repeat"), (True, "repeat"), (True, "zeros")])
@pytest.mark.parametrize(("kind", "options", "activations"), CELLS)
def test_evaluate_matches_keras(kind, options, activations, reverse, fill):
    rng = np.random.default_rng(0)
    layer = getattr(tf_keras.layers, "SimpleRNN" if kind == "RNN" else kind)(
        4,
        return_sequences=True,
        return_state=True,
        go_backwards=reverse,
        zero_output_for_mask=fill == "zeros",
        dtype="float64",
        **options,
    )
    layer.build((None, None, 3))
    weights = [rng.uniform(-0.6, 0.6, array.shape) for array in layer.get_weights()]
    layer.set_weights(weights)
    x = padded_sequences().astype(np.float64)
    mask, initial = x.any(axis=2), list(rng.uniform(-1, 1, (1 + (kind == "LSTM"), 5, 4)))
    constant = tf_keras.backend.constant
    expected, *expected_state = layer(
        x, mask=constant(mask, "bool"), initial_state=[constant(state, "float64") for state in initial]
    )

    cell = Cell(kind, layouts.from_keras(kind, *weights), activations, reset_after=options.get("reset_after", False))
    recurrence = Recurrence("layer", cell, kind, reverse=reverse, padding="mask", fill=fill)
    outputs, state = evaluate(recurrence, x.swapaxes(0, 1), mask.T, initial)

    in_running_order = outputs[::-1] if reverse else outputs
    np.testing.assert_allclose(in_running_order.swapaxes(0, 1), expected, rtol=0, atol=1e-12)
    np.testing.assert_allclose(state, expected_state, rtol=0, atol=1e-12)
