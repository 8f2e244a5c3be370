"""Loops as the converter of TensorFlow 2.2 wrote them: with no shapes inside, and with their constants carried."""

import numpy as np
import pytest

from tests.helpers.tflite import Builder, assert_converts_tflite, normal

pytestmark = pytest.mark.slow


def simple_rnn(folder, skipped):
    """Each step's output replaces `skipped` elements of the list, which is 1 in a list that is written as usual."""
    builder = Builder(6, 1, 5)

    def op(kind, *inputs, dtype="int32", options=None, **settings):
        return builder.op(kind, list(inputs), [builder.tensor([], dtype=dtype)], options, **settings)[0]

    def number(value):
        return builder.constant(np.array(value, np.int32))

    def vector(*parts, dtype="int32"):
        return op("CONCATENATION", *parts, dtype=dtype, options="ConcatenationOptions")

    def values():
        return [builder.tensor([], dtype=dtype) for dtype in ["int32"] * 3 + ["float32"] * 6]

    zeros = [builder.constant(np.zeros(shape, np.float32)) for shape in ([6 * skipped, 1, 4], [1, 4])]
    weights = [builder.weights(4, *rest) for rest in ([5], [4], [])]
    start = [number(0), number(1), number(6), *zeros, 0, *weights]
    ends = builder.op("WHILE", start, values(), "WhileOptions", condSubgraphIndex=1, bodySubgraphIndex=2)
    condition = builder.subgraph()
    condition.inputs = values()
    condition.outputs = [op("LESS", 0, 2, dtype="bool")]

    body = builder.subgraph()
    time, one, steps, outputs, h, x, kernel, recurrent, bias = body.inputs = values()
    dense = {"dtype": "float32", "options": "FullyConnectedOptions"}
    x_now = op("GATHER", x, time, dtype="float32", options="GatherOptions")
    sides = op("FULLY_CONNECTED", x_now, kernel, bias, **dense), op("FULLY_CONNECTED", h, recurrent, -1, **dense)
    h = op("TANH", op("ADD", *sides, dtype="float32", options="AddOptions"), dtype="float32")
    following, after = (op("ADD", time, count, options="AddOptions") for count in (one, number(skipped)))
    rank = op("RESHAPE", op("RANK", h), number([1]))
    starts, sizes = (op("FILL", rank, number(value)) for value in (0, -1))
    first, last = (op("RESHAPE", index, number([1])) for index in (time, after))
    front = op("SLICE", outputs, vector(number([0]), starts), vector(first, sizes), dtype="float32")
    back = op("SLICE", outputs, vector(last, starts), vector(number([-1]), sizes), dtype="float32")
    outputs = vector(front, op("EXPAND_DIMS", h, number(0), dtype="float32"), back, dtype="float32")
    body.outputs = [following, one, steps, outputs, h, x, kernel, recurrent, bias]
    return builder.save(folder, ends[3])


def test_it_is_lifted(tmp_path):
    assert assert_converts_tflite(simple_rnn(tmp_path, 1), normal(6, 1, 5)).recurrent_ops == ["RNN"]


def test_a_tensor_that_only_resembles_a_list_stays_a_tensor(tmp_path):
    converted = assert_converts_tflite(simple_rnn(tmp_path, 2), normal(6, 1, 5))
    assert [layer.op_type for layer in converted.layers] == ["Loop"]
