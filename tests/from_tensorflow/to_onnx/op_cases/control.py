"""Loops, branches, the arrays that loops fill, and the fused recurrent ops that run on a CPU."""

from unittest import mock

import tensorflow as tf
from tensorflow.python.ops import control_flow_util

from .case import drawn, formula, ints, op, sequences

X = sequences(3, steps=(5, 1, 8))


def length(array):
    """By its op, where `array.size()` would give the size that the array was made with."""
    if array.flow.dtype == tf.variant:
        return tf.raw_ops.TensorListLength(input_handle=array.flow)
    return (
        array.size()
        if tf.executing_eagerly()
        else tf.raw_ops.TensorArraySizeV3(handle=array.handle, flow_in=array.flow)
    )


def running_total(x):
    steps = tf.TensorArray(x.dtype, tf.shape(x)[1]).unstack(tf.transpose(x, [1, 0, 2]))

    def step(time, total, totals):
        total = tf.maximum(total, steps.read(time)) - 1
        return time + 1, total, totals.write(time, total)

    start = (0, x[:, 0], tf.TensorArray(x.dtype, tf.shape(x)[1]))
    return tf.while_loop(lambda time, *_: time < length(steps), step, start)[2].stack()


def in_tensorflow_1(x):
    """The same, with the ops that TensorFlow 1 makes of a loop and a TensorArray."""
    with tf.Graph().as_default() as graph, mock.patch.object(control_flow_util, "ENABLE_CONTROL_FLOW_V2", False):
        y = running_total(tf.compat.v1.placeholder(x.dtype, x.shape, "x"))
    return tf.graph_util.import_graph_def(graph.as_graph_def(), {"x:0": x}, [y.name])[0]


def checked(x):
    with tf.control_dependencies([tf.Assert(tf.size(x) > 0, ["empty"]), tf.no_op()]):
        return x + 1


def loops():
    yield from (formula("lists", running_total, sequences(3, dtype=dtype)) for dtype in ("float32", "int64"))
    yield formula("arrays", in_tensorflow_1, X, oracle=running_total)
    halved = lambda n, x: tf.while_loop(lambda n, x: n > 2**24, lambda n, x: (n // 2, x + 1), (n, x))  # noqa: E731
    yield formula("while", halved, [ints(n, "int64") for n in (2**24, 2**24 + 1, 2**40)], drawn(3))
    yield formula("cond", lambda n, x: tf.cond(n % 3 == 1, lambda: x % 0.7, lambda: -x), [ints(-2), ints(2)], X)
    yield formula("assert", checked, X)


def picked(case, *positions):
    return formula(case.name, lambda *inputs: [case.function(*inputs)[at] for at in positions], *case.inputs)


def cells():
    x, h, c = drawn(6, 2, 3), drawn(2, 4), drawn(2, 4, seed=1)
    weights = {"w": drawn(7, 16) / 2, "b": drawn(16)}
    weights |= {name: drawn(4, seed=seed) for seed, name in enumerate(("wci", "wcf", "wco"))}
    for settings in ({"cell_clip": -1.0}, {"cell_clip": 0.5, "use_peephole": True}):
        for name in ("BlockLSTM", "BlockLSTMV2"):
            yield picked(op(name, [x, x * 1000], c, h, seq_len_max=ints(6, "int64"), **weights, **settings), 6)
        yield picked(op("LSTMBlockCell", x[0], c, h, forget_bias=0.3, **weights, **settings), 1, 6)
    yield op("GRUBlockCell", x[0], h, w_ru=drawn(7, 8), w_c=drawn(7, 4), b_ru=drawn(8), b_c=drawn(4))


def cases():
    return [*loops(), *cells()]
