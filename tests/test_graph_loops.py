"""Cells are recognised by what they compute, in loops and unrolled. Near misses stay exact loops."""

import numpy as np
import onnx
import pytest
import tensorflow as tf
from graph_helpers import convert, convert_function, weights

import onnx_rnn

FEATURES, WIDTH = 3, 4
X = weights(2, 5, FEATURES) * 3
KERNELS = [weights(FEATURES + WIDTH, WIDTH, seed=seed) for seed in range(4)]
BIASES = [weights(WIDTH, seed=seed) for seed in range(4)]


def joined(gate, x, h):
    return tf.concat([x, h], 1) @ KERNELS[gate] + BIASES[gate]


def apart(gate, x, h):
    return tf.matmul(h, KERNELS[gate][FEATURES:].T, transpose_b=True) + BIASES[gate] + x @ KERNELS[gate][:FEATURES]


def lstm(total=joined, gate=tf.sigmoid, squash=tf.tanh, peepholes=False):
    def cell(x, h, c):
        def peep(index, seen):
            return seen * weights(WIDTH, seed=9 + index) if peepholes else 0

        c = gate(total(0, x, h) + 1 + peep(0, c)) * c + squash(total(1, x, h)) * gate(total(2, x, h) + peep(1, c))
        return squash(c) * gate(total(3, x, h) + peep(2, c)), c

    return cell


def gru(mix, reset_after=False):
    def cell(x, h, c):
        update, reset = tf.sigmoid(joined(0, x, h)), tf.sigmoid(apart(1, x, h))
        if reset_after:
            inner = x @ KERNELS[2][:FEATURES] + BIASES[2] + reset * (h @ KERNELS[2][FEATURES:] + BIASES[3])
        else:
            inner = joined(2, x, h * reset)
        return mix(update, h, tf.tanh(inner)), c

    return cell


def usual_mix(update, h, candidate):
    return update * h + (1 - update) * candidate


def zeros(x):
    return tf.zeros([tf.shape(x)[0], WIDTH])


def scanned(cell):
    return lambda x: tf.scan(lambda state, step: cell(step, *state), tf.transpose(x, [1, 0, 2]), (zeros(x), zeros(x)))[
        0
    ]


def unrolled(cell):
    def run(x):
        state, outputs = (zeros(x), zeros(x)), []
        for step in tf.unstack(x, axis=1):
            state = cell(step, *state)
            outputs.append(state[0])
        return tf.stack(outputs, 1)

    return run


STANDARD = {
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


@pytest.mark.parametrize("form", [scanned, unrolled])
@pytest.mark.parametrize("name", STANDARD)
def test_a_standard_cell_becomes_one_node(name, form, tmp_path):
    op, cell = STANDARD[name]
    converted = convert_function(form(cell), tmp_path, X, free=(0, 1) if form is scanned else (0,))
    assert converted.recurrent_ops == [op]
    assert "MatMul" not in converted.ops
    assert all(any(c.kind == "layer" for c in result.comparisons) for result in converted.conversion.report.results)


def test_weights_stay_bit_exact(tmp_path):
    graph = convert_function(scanned(lstm(apart)), tmp_path, X).graph
    (node,) = (node for node in graph.node if node.op_type == "LSTM")
    stored = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    iofc = np.hstack([KERNELS[gate] for gate in (2, 3, 0, 1)]).T
    assert np.array_equal(np.hstack([stored[node.input[1]][0], stored[node.input[2]][0]]), iofc)


def clipped(x, h, c):
    c = tf.clip_by_value(lstm()(x, h, c)[1], -0.3, 0.3)
    return tf.sigmoid(joined(3, x, h)) * tf.tanh(c), c


NEAR_MISSES = {
    "clipped": ("clip", clipped),
    "projected": ("project", lambda x, h, c: (lstm()(x, h, c)[0] @ weights(WIDTH, WIDTH), lstm()(x, h, c)[1])),
    "leaky mix": ("not that of", gru(lambda z, h, n: 0.9 * z * h + (1 - z) * n)),
    "scaled gates": ("not that of", lstm(gate=lambda x: 1.01 * tf.sigmoid(x))),
    "half a hard sigmoid": ("not that of", lstm(gate=lambda x: tf.maximum(0.2 * x + 0.5, 0))),
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_a_near_miss_stays_an_exact_loop_with_its_reason(name, tmp_path):
    reason, cell = NEAR_MISSES[name]
    converted = convert_function(scanned(cell), tmp_path, X)
    assert converted.recurrent_ops == ["Loop"]
    assert reason in converted.reasons[0]


def test_require_canonical_refuses_a_loop(tmp_path):
    function = tf.function(scanned(clipped), input_signature=[tf.TensorSpec([None, None, FEATURES])])
    with pytest.raises(onnx_rnn.RefusedError, match="clip the cell state"):
        onnx_rnn.convert(function, tmp_path / "model.onnx", require_canonical=True)
    assert not list(tmp_path.iterdir())


def test_a_sequence_of_cell_states_needs_a_loop(tmp_path):
    def cell_states(x):
        return tf.scan(lambda state, step: lstm()(step, *state), tf.transpose(x, [1, 0, 2]), (zeros(x), zeros(x)))[1]

    assert convert_function(cell_states, tmp_path, X).recurrent_ops == ["Loop"]


@pytest.mark.parametrize("form", ["loop", "unrolled"])
def test_lengths_hold_the_state_and_may_exceed_the_sequence(form, tmp_path):
    def run(x, lengths):
        h = zeros(x) + 0.25
        for time in tf.range(tf.shape(x)[1]) if form == "loop" else range(5):
            h = tf.where((time < lengths)[:, None], gru(usual_mix)(x[:, time], h, None)[0], h)
        return h

    lengths = np.array([0, 9, 3], np.int32)
    converted = convert_function(
        run, tmp_path, weights(3, 5, FEATURES), lengths, free=(0, 1) if form == "loop" else (0,)
    )
    assert converted.recurrent_ops == ["GRU"]


def test_layers_before_and_after_the_cell_move_out_of_the_loop(tmp_path):
    def run(ids, context):
        h, outputs = tf.zeros([tf.shape(ids)[0], WIDTH]), tf.TensorArray(tf.float32, tf.shape(ids)[1])
        for time in tf.range(tf.shape(ids)[1]):
            word = tf.nn.relu(tf.gather(weights(7, 5), ids[:, time]) @ weights(5, 2))
            h, _ = gru(usual_mix)(tf.concat([word, context], 1), h, None)
            outputs = outputs.write(time, tf.nn.softmax(h @ weights(WIDTH, 6)))
        return outputs.stack()

    function = tf.function(run, input_signature=[tf.TensorSpec([None, None], tf.int32), tf.TensorSpec([None, 1])])
    converted, arrays = convert(function, tmp_path), (np.array([[0, 6, 2], [5, 1, 1]], np.int32), weights(2, 1))
    converted.assert_gives(function(*arrays), *arrays)
    assert converted.recurrent_ops == ["GRU"]


def test_a_cell_that_reads_its_own_output_stays_a_loop(tmp_path):
    def feedback(x, h, c):
        return gru(usual_mix)(x + tf.tanh(h @ weights(WIDTH, FEATURES)), h, c)

    assert convert_function(scanned(feedback), tmp_path, X).recurrent_ops == ["Loop"]


def test_unrolled_feedback_stays_unrolled_with_a_warning(tmp_path):
    def feedback(x, h, c):
        return lstm()(x + tf.tanh(h @ weights(WIDTH, FEATURES)), h, c)

    converted = convert_function(unrolled(feedback), tmp_path, X, free=(0,))
    assert converted.recurrent_ops == []
    assert "depends on what earlier steps computed" in converted.notes("warning")


def test_a_loop_over_part_of_the_sequence_reads_only_that(tmp_path):
    def run(x):
        h = zeros(x)
        for time in tf.range(tf.shape(x)[1] - 2):
            h, _ = gru(usual_mix)(x[:, time + 1], h, None)
        return h

    assert convert_function(run, tmp_path, X).recurrent_ops == ["GRU"]


def test_a_branch_that_is_not_taken_does_not_run(tmp_path):
    def run(x):
        hidden = scanned(lstm())(x)
        return tf.cond(tf.shape(hidden)[0] > 8, lambda: hidden[8] * 2, lambda: hidden[-1])

    converted = convert_function(run, tmp_path, X)
    assert converted.ops["If"] == 1
    assert converted.recurrent_ops == ["LSTM"]


def test_nested_loops_stay_exact(tmp_path):
    def run(x):
        return tf.map_fn(lambda row: scanned(lstm())(row[None])[-1, 0], x)

    converted = convert_function(run, tmp_path, X)
    assert converted.recurrent_ops == ["Loop"]
    assert [layer.op_type for layer in converted.conversion.layers] == ["Loop", "LSTM"]
