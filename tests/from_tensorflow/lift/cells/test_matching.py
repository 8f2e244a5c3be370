"""Cells are recognised by what they compute, in loops and unrolled. Near misses stay loops."""

from functools import partial

import numpy as np
import onnx
import pytest
import tensorflow as tf

import onnx_rnn
from tests.helpers.arrays import weights
from tests.helpers.cells import (
    CELL_INPUT,
    FEATURES,
    KERNELS,
    WIDTH,
    apart,
    gru,
    joined,
    lstm,
    scanned,
    unrolled,
    usual_mix,
)
from tests.helpers.conversion import assert_converts


def coupled(mix, gate=tf.sigmoid):
    """An LSTM whose one gate both forgets and admits."""

    def cell(x, h, c):
        c = mix(gate(joined(0, x, h) + c * weights(WIDTH)), c, tf.tanh(joined(1, x, h)))
        return gate(joined(3, x, h)) * tf.tanh(c), c

    return cell


STANDARD = {
    "lstm with only a forget gate": ("LSTM", coupled(usual_mix)),
    "lstm with only an input gate": ("LSTM", coupled(lambda gate, c, new: c + gate * (new - c))),
    "lstm": ("LSTM", lstm()),
    "lstm with separate kernels": ("LSTM", lstm(apart)),
    "peepholes": ("LSTM", lstm(peepholes=True)),
    "hard sigmoid of Keras 2": ("LSTM", lstm(gate=lambda x: tf.clip_by_value(0.2 * x + 0.5, 0, 1))),
    "hard sigmoid of Keras 3": ("LSTM", lstm(gate=lambda x: tf.nn.relu6(x + 3) / 6, squash=tf.nn.softsign)),
    "gru": ("GRU", gru(usual_mix)),
    "gru that resets after": ("GRU", gru(usual_mix, reset_after=True)),
    "gru whose update weights the candidate": ("GRU", gru(lambda z, h, n: (1 - z) * h + z * n)),
    "gru as an interpolation": ("GRU", gru(lambda z, h, n: n + z * (h - n), reset_after=True)),
    "simple": ("RNN", lambda x, h, c: (tf.nn.leaky_relu(apart(0, x, h), 0.1), c)),
}


@pytest.mark.parametrize("form", [scanned, pytest.param(unrolled, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", STANDARD)
def test_a_standard_cell_becomes_one_node(name, form, tmp_path):
    op, cell = STANDARD[name]
    converted = assert_converts(form(cell), tmp_path, CELL_INPUT, free=(0, 1) if form is scanned else (0,))
    assert converted.recurrent_ops == [op]
    assert "MatMul" not in converted.ops
    assert all(any(c.kind == "layer" for c in result.comparisons) for result in converted.report.results)


def test_weights_stay_bit_exact(tmp_path):
    graph = assert_converts(scanned(lstm(apart)), tmp_path, CELL_INPUT).graph
    (node,) = (node for node in graph.node if node.op_type == "LSTM")
    stored = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    iofc = np.hstack([KERNELS[gate] for gate in (2, 3, 0, 1)]).T
    assert np.array_equal(np.hstack([stored[node.input[1]][0], stored[node.input[2]][0]]), iofc)


def clipped(x, h, c, low=-0.3):
    c = tf.clip_by_value(lstm()(x, h, c)[1], low, 0.3)
    return tf.sigmoid(joined(3, x, h)) * tf.tanh(c), c


def projected(x, h, c):
    h, c = lstm(peepholes=True)(x, h, c)
    return h @ weights(WIDTH, WIDTH), c


@pytest.mark.slow
@pytest.mark.parametrize(("cell", "reason"), [(clipped, "cannot clip"), (projected, "has no projection")])
def test_a_clipped_or_projected_lstm_is_a_recurrence_that_is_written_as_a_scan(cell, reason, tmp_path):
    converted = assert_converts(scanned(cell), tmp_path, CELL_INPUT)
    assert converted.recurrent_ops == ["Scan"]
    assert reason in converted.reasons[0] and converted.layers[0].has(f"{FEATURES} -> {WIDTH}")


NEAR_MISSES = {
    "clipped on one side": ("clip", partial(clipped, low=-1.0)),
    "coupled with another activation": ("not that of", coupled(usual_mix, tf.nn.softsign)),
    "leaky mix": ("not that of", gru(lambda z, h, n: 0.9 * z * h + (1 - z) * n)),
    "scaled gates": ("not that of", lstm(gate=lambda x: 1.01 * tf.sigmoid(x))),
    "half a hard sigmoid": ("not that of", lstm(gate=lambda x: tf.maximum(0.2 * x + 0.5, 0))),
}


@pytest.mark.parametrize("name", NEAR_MISSES)
@pytest.mark.slow
def test_a_near_miss_stays_an_exact_loop_with_its_reason(name, tmp_path):
    reason, cell = NEAR_MISSES[name]
    converted = assert_converts(scanned(cell), tmp_path, CELL_INPUT)
    assert converted.recurrent_ops == ["Scan"]
    assert reason in converted.reasons[0]


def test_require_canonical_refuses_a_loop(tmp_path):
    function = tf.function(scanned(clipped), input_signature=[tf.TensorSpec([None, None, FEATURES])])
    with pytest.raises(onnx_rnn.RefusedError, match="clip the cell state"):
        onnx_rnn.convert(function, tmp_path / "model.onnx", require_canonical=True)
    assert not list(tmp_path.iterdir())
