"""Each rule for a plain op gives what LiteRT's kernel does, on the ops that the converter writes."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

from onnx_rnn.from_tflite.file.reading import unpack
from onnx_rnn.from_tflite.file.subgraphs import Subgraph
from onnx_rnn.from_tflite.translation.ops import RULES
from tests.helpers.tflite import Builder, assert_converts_tflite, normal, to_tflite

pytestmark = pytest.mark.slow


def arithmetic(x):
    size, whole = tf.abs(x) + 0.5, tf.cast(x * 4, tf.int32)
    unary = tf.math.ceil, tf.cos, tf.floor, tf.negative, tf.round, tf.sign, tf.sin, tf.square, tf.nn.elu, tf.sigmoid
    return [
        *(f(x) for f in (*unary, tf.tanh, tf.nn.relu, tf.nn.relu6, tf.nn.log_softmax, tf.nn.softmax)),
        *(f(size) for f in (tf.math.log, tf.math.rsqrt, tf.sqrt)),
        *(f(size, tf.tanh(x) + 2) for f in (tf.divide, tf.pow, tf.maximum, tf.minimum, tf.math.squared_difference)),
        *(tf.exp(-size), tf.add_n([x, size, x * x]), size - x, whole // 3, whole % 3, tf.nn.leaky_relu(x, 0.3)),
        *(x * tf.nn.relu6(x + 3) * (1 / 6), tf.nn.l2_normalize(size, -1)),
        *(tf.maximum(-1.0, tf.minimum(x, 1.0)), tf.maximum(0.0, tf.minimum(x, 1.0))),
    ]


def masks_and_reductions(x):
    mask, y = x > 0, x[:, ::-1]
    return [
        *(f(x, y) for f in (tf.equal, tf.not_equal, tf.less, tf.less_equal, tf.greater_equal)),
        *(mask & (y > 1), mask | (y > 1), ~mask, tf.where(mask, x, y), tf.where(mask[:, :1], x, y)),
        *(f(x, 1) for f in (tf.reduce_mean, tf.reduce_max, tf.reduce_min, tf.argmax, tf.argmin, tf.cumsum)),
        *(tf.reduce_sum(x, -1, True), tf.reduce_prod(tf.tanh(x), 2), tf.reduce_all(mask, 2), tf.reduce_any(mask, 2)),
        *(tf.math.top_k(x, 2).values, tf.one_hot(tf.cast(mask, tf.int32), 3), tf.cumsum(x, 2, True, True)),
        tf.gather_nd(x, tf.where(tf.abs(x) >= 0)),
    ]


def movement(x):
    rows, margins, lengths = tf.shape(x)[0], [[0, 0], [1, 2], [0, 1]], tf.cast(x[:, 0, 0] > 0, tf.int32) + 3
    return [
        *(tf.pad(x, margins), tf.pad(x, margins, constant_values=2), tf.pad(x, margins, "REFLECT")),
        *(*tf.split(x, 2, 2), *tf.split(x, [1, -1], 1), tf.stack(tf.unstack(x, axis=2)[::-1], 1)),
        *(tf.concat([x, x * x], 1), tf.tile(x, [1, 2, 1]), tf.transpose(x, [0, 2, 1]), tf.reverse(x, [1])),
        *(tf.slice(x, [0, 1, 0], [-1, 2, 3]), x[:, -1, ::2], tf.gather(x, [3, 1], axis=1), tf.zeros_like(x)),
        *(tf.fill([rows, 2], x[0, 0, 0]), tf.range(rows), tf.broadcast_to(x[:1, :1], tf.shape(x))),
        *(tf.reverse_sequence(x, lengths, 1), tf.matmul(x, x, transpose_b=True), tf.squeeze(x[:, :1], 1)),
        *(tf.cond(x[0, 0, 0] > 0, lambda: x + 1, lambda: x * 2), tf.expand_dims(x, 1)),
    ]


def windows(x):
    image = x[:, :, None] * normal(1, 1, 3, 4)
    return [
        tf.nn.relu6(tf.nn.conv2d(image, normal(3, 2, 4, 5), [2, 1], "SAME") + normal(5)),
        tf.nn.conv1d(x, normal(2, 4, 3), 1, "VALID", dilations=2),
        tf.nn.depthwise_conv2d(image, normal(2, 3, 4, 2), [1] * 4, "SAME"),
        *(pool(image, [3, 2], [2, 1], "SAME") for pool in (tf.nn.avg_pool2d, tf.nn.max_pool2d)),
        tf.batch_to_space(tf.space_to_batch(x, [2], [[1, 1]]) * normal(4, 4), [2], [[0, 1]]),
        tf.nn.relu(tf.tensordot(x, normal(4, 3), 1) + normal(3)),
        xla.dynamic_update_slice(x, x[:, :2, 1:] * 2, tf.stack([0, tf.cast(x[0, 0, 0] * 9, tf.int32), 1])),
    ]


def test_the_converters_ops(tmp_path):
    seen = set()
    for group in (arithmetic, masks_and_reductions, movement, windows):
        path = to_tflite(group, tmp_path, shape=[None, 6, 4])
        assert_converts_tflite(path, normal(1, 6, 4))
        seen |= {graph.kind(op) for graph in Subgraph(unpack(path.read_bytes())).reachable() for op in graph.ops}
    elsewhere = {
        "DEQUANTIZE",
        "EMBEDDING_LOOKUP",
        "RANK",
        "BROADCAST_ARGS",
        "GELU",
        "PRELU",
        "LOGICAL_NOT",
        "SQUEEZE",
        "SELECT",
    }
    assert {name for name in RULES.keys() - seen - elsewhere if not name.startswith("Flex")} == set()


def test_ops_that_it_seldom_writes(tmp_path):
    builder = Builder(3, 2)
    rank, sizes, ids = (builder.tensor(shape, dtype="int32") for shape in ([], [2], [2]))
    builder.op("RANK", [0], [rank])
    builder.op("SHAPE", [0], [sizes], "ShapeOptions", outType=2)
    builder.op("BROADCAST_ARGS", [sizes, builder.constant(np.array([1], np.int32))], [ids])
    looked_up = builder.op("EMBEDDING_LOOKUP", [ids, builder.weights(5, 2)], [builder.tensor([2, 2])])
    scaled = builder.op("SOFTMAX", [0], [builder.tensor([3, 2])], "SoftmaxOptions", beta=0.3)
    for approximate in (False, True):
        scaled += builder.op("GELU", [0], [builder.tensor([3, 2])], "GeluOptions", approximate=approximate)
    scaled += builder.op("PRELU", [0, builder.weights(2)], [builder.tensor([3, 2])])
    mask = builder.op("CAST", [ids], [builder.tensor([2], dtype="bool")])
    scaled += builder.op("LOGICAL_NOT", mask, [builder.tensor([2], dtype="bool")])
    scaled += builder.op(
        "SELECT", [builder.constant(np.array([True, False, True])), 0, scaled[0]], [builder.tensor([3, 2])]
    )
    column = builder.op("RESHAPE", [0], [builder.tensor([1, 6, 1])], "ReshapeOptions", newShape=[1, 6, 1])
    scaled += builder.op("SQUEEZE", column, [builder.tensor([1, 6])], "SqueezeOptions", squeezeDims=[2])
    assert_converts_tflite(builder.save(tmp_path, rank, *looked_up, *scaled), normal(3, 2))
