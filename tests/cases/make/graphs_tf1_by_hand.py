"""Cells and loops written by hand. Run it once with TensorFlow 1.15.5 and once with 1.6.0."""

import tensorflow as tf
from graphs_common import frames, frames_and_lengths, integers, normal
from graphs_tf1_files import Checkpoint, Frozen, case, embed, named, placeholder


def gate(name, features, units):
    """The input to one gate, from variables of its own."""
    w = tf.get_variable("W_" + name, [features, units])
    u = tf.get_variable("U_" + name, [units, units])
    b = tf.get_variable("b_" + name, [units])
    return lambda x, h: tf.matmul(x, w) + tf.matmul(h, u) + b


@case(Checkpoint, frames(3), nodes=1, version="1.6")
def scan_lstm_per_gate_tf16():
    """A hand-written LSTM under tf.scan, with variables per gate and h and c stacked into one state."""
    x = placeholder("x", None, None, 3)
    forget, output, write, candidate = (gate(name, 3, 5) for name in "foic")

    def step(state, frame):
        h, c = tf.unstack(state)
        c = tf.sigmoid(forget(frame, h)) * c + tf.sigmoid(write(frame, h)) * tf.tanh(candidate(frame, h))
        return tf.stack([tf.sigmoid(output(frame, h)) * tf.tanh(c), c])

    states = tf.scan(step, tf.transpose(x, [1, 0, 2]), tf.zeros([2, tf.shape(x)[0], 5]))
    return named(y=tf.layers.dense(tf.transpose(states[:, 0], [1, 0, 2]), 2))


@case(Frozen, frames(3, steps=6), nodes=1)
def unrolled_gru_by_hand():
    """A hand-written GRU in a Python loop, with a learned first state. Its update gate weighs the candidate,
    where ONNX's weighs the old state."""
    x = placeholder("x", None, 6, 3)
    update, reset, candidate = (gate(name, 3, 4) for name in "zrh")
    h = tf.tile(tf.get_variable("h0", [1, 4]), [tf.shape(x)[0], 1])
    sequence = []
    for frame in tf.unstack(x, axis=1):
        z, r = tf.sigmoid(update(frame, h)), tf.sigmoid(reset(frame, h))
        h = (1 - z) * h + z * tf.tanh(candidate(frame, r * h))
        sequence.append(h)
    return named(y=tf.stack(sequence, 1))


@case(Frozen, frames(2), nodes=1)
def while_loop_lstm_sliced():
    """A hand-written LSTM in tf.while_loop: it indexes x[:, t], and slices its gates, in the order i f o c,
    from one product."""
    x, units = placeholder("x", None, None, 2), 3
    kernel, bias = tf.get_variable("kernel", [units + 2, 4 * units]), tf.get_variable("bias", [4 * units])
    steps, zeros = tf.shape(x)[1], tf.zeros([tf.shape(x)[0], units])

    def step(t, h, c, sequence):
        z = tf.nn.xw_plus_b(tf.concat([h, x[:, t]], 1), kernel, bias)
        gates = tf.sigmoid(z[:, : 3 * units])
        c = gates[:, units : 2 * units] * c + gates[:, :units] * tf.tanh(z[:, 3 * units :])
        h = gates[:, 2 * units :] * tf.tanh(c)
        return t + 1, h, c, sequence.write(t, h)

    start = (0, zeros, zeros, tf.TensorArray(tf.float32, steps))
    _, _, c, sequence = tf.while_loop(lambda t, *_: t < steps, step, start)
    return named(y=tf.transpose(sequence.stack(), [1, 0, 2]), c=c)


@case(Checkpoint, frames_and_lengths(3))
def raw_rnn_lstm():
    """LSTMCell under tf.nn.raw_rnn: each step fetches the next one's input, until every row has ended."""
    x, lengths = placeholder("x", None, None, 3), placeholder("lengths", None, dtype=tf.int32)
    batch, cell = tf.shape(x)[0], tf.nn.rnn_cell.LSTMCell(4)
    steps = tf.TensorArray(tf.float32, tf.shape(x)[1]).unstack(tf.transpose(x, [1, 0, 2]))

    def between_steps(time, output, state, _):
        ended = time >= lengths
        frame = tf.cond(tf.reduce_all(ended), lambda: tf.zeros([batch, 3]), lambda: steps.read(time))
        return ended, frame, cell.zero_state(batch, tf.float32) if output is None else state, output, None

    sequence, state, _ = tf.nn.raw_rnn(cell, between_steps)
    return named(y=tf.transpose(sequence.stack(), [1, 0, 2]), h=state.h)


def words_and_state(rng, batch, steps):
    state = {name: normal(rng, 2, 4, scale=0.5) for name in ("c0", "h0", "c1", "h1")}
    return {"words": integers(rng, 0, 11, 2, 5), **state}


@case(Checkpoint, words_and_state, nodes=2, version="1.6")
def ptb_language_model_tf16():
    """A Penn Treebank style language model with its loss: two BasicLSTMCells unrolled over inputs[:, t, :], a
    fixed batch of 2, and a state that is fed in the place of its zeros."""
    inputs = embed(placeholder("words", 2, 5, dtype=tf.int32), 11, 3)
    cell = tf.nn.rnn_cell.MultiRNNCell([tf.nn.rnn_cell.BasicLSTMCell(4, forget_bias=0.0) for _ in range(2)])
    state = tuple(
        tf.nn.rnn_cell.LSTMStateTuple(tf.identity(zero.c, f"c{layer}"), tf.identity(zero.h, f"h{layer}"))
        for layer, zero in enumerate(cell.zero_state(2, tf.float32))
    )
    outputs = []
    with tf.variable_scope("RNN", reuse=tf.AUTO_REUSE):
        for t in range(5):
            output, state = cell(inputs[:, t, :], state)
            outputs.append(output)
    logits = tf.reshape(tf.layers.dense(tf.reshape(tf.concat(outputs, 1), [-1, 4]), 11), [2, 5, 11])
    tf.losses.sparse_softmax_cross_entropy(placeholder("targets", 2, 5, dtype=tf.int32), logits)
    return named(logits=logits, next_c0=state[0].c, next_h0=state[0].h, next_c1=state[1].c, next_h1=state[1].h)
