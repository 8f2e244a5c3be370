"""Recurrent cells written in plain TensorFlow ops, and the loops that run them. A cell maps (x, h, c) to (h, c)."""

import tensorflow as tf

from tests.helpers.arrays import weights

FEATURES, WIDTH = 3, 4
CELL_INPUT = weights(2, 5, FEATURES) * 3
KERNELS = [weights(FEATURES + WIDTH, WIDTH, seed=seed) for seed in range(4)]
BIASES = [weights(WIDTH, seed=seed) for seed in range(4)]


def joined(gate, x, h):
    """A gate's sum before its activation, from one kernel for x and h together."""
    return tf.concat([x, h], 1) @ KERNELS[gate] + BIASES[gate]


def apart(gate, x, h):
    """The same sum as `joined`, from one product for x and another for h."""
    return tf.matmul(h, KERNELS[gate][FEATURES:].T, transpose_b=True) + BIASES[gate] + x @ KERNELS[gate][:FEATURES]


def lstm(total=joined, gate=tf.sigmoid, squash=tf.tanh, peepholes=False):
    """An LSTM cell. `total` computes each gate's sum, and `gate` and `squash` are its activations."""

    def cell(x, h, c):
        def peep(index, seen):
            return seen * weights(WIDTH, seed=9 + index) if peepholes else 0

        c = gate(total(0, x, h) + 1 + peep(0, c)) * c + squash(total(1, x, h)) * gate(total(2, x, h) + peep(1, c))
        return squash(c) * gate(total(3, x, h) + peep(2, c)), c

    return cell


def gru(mix, reset_after=False):
    """A GRU cell whose new state is `mix(update, h, candidate)`."""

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
    """A function of x[batch, time, features] that runs a cell in a loop, and gives h at each step, time first."""
    return lambda x: tf.scan(lambda state, step: cell(step, *state), tf.transpose(x, [1, 0, 2]), (zeros(x), zeros(x)))[
        0
    ]


def unrolled(cell):
    """A function of x[batch, time, features] that repeats a cell's ops for each step, with no loop."""

    def run(x):
        state, outputs = (zeros(x), zeros(x)), []
        for step in tf.unstack(x, axis=1):
            state = cell(step, *state)
            outputs.append(state[0])
        return tf.stack(outputs, 1)

    return run
