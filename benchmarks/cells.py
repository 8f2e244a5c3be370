"""Time cells that no ONNX node computes, each against the fastest Scan that we could build by hand.

python benchmarks/cells.py
"""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import runners
from onnx import helper, numpy_helper

import onnx_rnn
from onnx_rnn.edge.timing import latency_of_each

STEPS, FEATURES, WIDTH, PROJECTED = 100, 40, 128, 64
EPSILON = 1e-3


@dataclass(frozen=True)
class KeptCell:
    title: str
    shapes: dict[str, tuple[int, ...]]
    """Of its weights. w multiplies the input, and b is added to that product."""
    states: tuple[int, ...]
    in_tensorflow: Callable
    """Gets TensorFlow, the weights, one step of the input and the states. Gives the new states, h first."""
    by_hand: Callable
    """The same, given a function that adds a node, the weights, and the input's product."""


def _lstm(tf, sums, c):
    i, f, o, g = tf.split(sums, 4, 1)
    c = tf.sigmoid(f) * c + tf.sigmoid(i) * tf.tanh(g)
    return tf.sigmoid(o), c


def _lstm_by_hand(op, sums, c):
    gates, g = op("Split", sums, [3 * WIDTH, WIDTH], axis=1, outputs=2)
    i, f, o = op("Split", op("Sigmoid", gates), axis=1, outputs=3)
    return o, op("Add", op("Mul", f, c), op("Mul", i, op("Tanh", g)))


def _projected(tf, w, x, h, c):
    o, c = _lstm(tf, tf.concat([x, h], 1) @ tf.concat([w["w"], w["r"]], 0) + w["b"], c)
    return [(o * tf.tanh(c)) @ w["p"], c]


def _projected_by_hand(op, w, from_x, h, c):
    o, c = _lstm_by_hand(op, op("Gemm", h, w["r"], from_x), c)
    return [op("MatMul", op("Mul", o, op("Tanh", c)), w["p"]), c]


def _normalized(tf, w, x, h, c):
    def norm(value, scale, shift):
        mean, variance = tf.nn.moments(value, [1], keepdims=True)
        return tf.nn.batch_normalization(value, mean, variance, shift, scale, EPSILON)

    o, c = _lstm(tf, norm(x @ w["w"] + w["b"] + h @ w["r"], w["scale"], w["shift"]), c)
    return [o * tf.tanh(norm(c, w["c_scale"], w["c_shift"])), c]


def _normalized_by_hand(op, w, from_x, h, c):
    sums = op("LayerNormalization", op("Gemm", h, w["r"], from_x), w["scale"], w["shift"], epsilon=EPSILON)
    o, c = _lstm_by_hand(op, sums, c)
    return [op("Mul", o, op("Tanh", op("LayerNormalization", c, w["c_scale"], w["c_shift"], epsilon=EPSILON))), c]


def _light(tf, w, x, h):
    update, candidate = tf.split(x @ w["w"] + h @ w["r"] + w["b"], 2, 1)
    update = tf.sigmoid(update)
    return [update * h + (1 - update) * tf.tanh(candidate)]


def _light_by_hand(op, w, from_x, h):
    update, candidate = op("Split", op("Gemm", h, w["r"], from_x), axis=1, outputs=2)
    update = op("Sigmoid", update)
    return [op("Add", op("Mul", update, h), op("Mul", op("Sub", np.float32(1), update), op("Tanh", candidate)))]


def _shapes(gates, state, **others):
    return {"w": (FEATURES, gates * WIDTH), "r": (state, gates * WIDTH), "b": (gates * WIDTH,), **others}


_NORMS = {"scale": (4 * WIDTH,), "shift": (4 * WIDTH,), "c_scale": (WIDTH,), "c_shift": (WIDTH,)}
CELLS = [
    KeptCell(
        "LSTM 128, projected to 64",
        _shapes(4, PROJECTED, p=(WIDTH, PROJECTED)),
        (PROJECTED, WIDTH),
        _projected,
        _projected_by_hand,
    ),
    KeptCell("LSTM 128 with layer norm", _shapes(4, WIDTH, **_NORMS), (WIDTH, WIDTH), _normalized, _normalized_by_hand),
    KeptCell("A custom cell of 128, with one gate", _shapes(2, WIDTH), (WIDTH,), _light, _light_by_hand),
]


def feed() -> np.ndarray:
    return np.random.default_rng(0).standard_normal((1, STEPS, FEATURES), np.float32)


def weights_of(cell: KeptCell) -> dict[str, np.ndarray]:
    random = np.random.default_rng(0)
    return {
        k: random.standard_normal(shape, np.float32) / np.float32(shape[0] ** 0.5) for k, shape in cell.shapes.items()
    }


def in_keras(cell: KeptCell):
    import keras
    import tensorflow as tf

    class Cell(keras.Layer):
        state_size, output_size = list(cell.states), cell.states[0]

        def call(self, x, states):
            new = cell.in_tensorflow(tf, {k: tf.constant(v) for k, v in weights_of(cell).items()}, x, *states)
            return new[0], new

    x = keras.Input((None, FEATURES), name="x")
    return keras.Model(x, keras.layers.RNN(Cell(), return_sequences=True)(x))


def by_hand(cell: KeptCell) -> onnx.ModelProto:
    stored, nodes = [], []

    def constant(array):
        stored.append(numpy_helper.from_array(np.asarray(array), f"stored{len(stored)}"))
        return stored[-1].name

    def op(kind, *inputs, outputs=1, **attributes):
        names = [f"{kind}{len(nodes)}_{len(stored)}_{position}" for position in range(outputs)]
        inputs = [name if isinstance(name, str) else constant(name) for name in inputs]
        nodes.append(helper.make_node(kind, inputs, names, **attributes))
        return names if outputs > 1 else names[0]

    def typed(name, *shape):
        return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)

    w, states = weights_of(cell), [f"s{n}" for n in range(len(cell.states))]
    new = cell.by_hand(op, w, "from_x", *states)
    results = [
        typed(name, None, size)
        for name, size in zip([*new, op("Identity", new[0])], [*cell.states, cell.states[0]], strict=True)
    ]
    given = [
        typed(name, None, size)
        for name, size in zip([*states, "from_x"], [*cell.states, cell.shapes["b"][0]], strict=True)
    ]
    # ONNX Runtime multiplies faster by weights that the body itself stores.
    body, first, outer = helper.make_graph(nodes, "step", given, results, stored), len(nodes), len(stored)
    from_x = op("Add", op("MatMul", op("Transpose", "x", perm=[1, 0, 2]), w["w"]), w["b"])
    zeros = [op("ConstantOfShape", op("Concat", op("Shape", "x", end=1), [size], axis=0)) for size in cell.states]
    y = op(
        "Transpose", op("Scan", *zeros, from_x, outputs=len(results), body=body, num_scan_inputs=1)[-1], perm=[1, 0, 2]
    )
    ends = [typed("x", "batch", "time", FEATURES)], [typed(y, "batch", "time", cell.states[0])]
    graph = helper.make_graph(nodes[first:], "by_hand", *ends, stored[outer:])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def row(cell: KeptCell, folder: Path, seconds: float) -> str:
    paths = onnx_rnn.convert(in_keras(cell), folder / "ours.onnx").path, folder / "hand.onnx"
    onnx.save(by_hand(cell), paths[1])
    np.testing.assert_allclose(*(runners.load(path, feed())()[0] for path in paths), atol=1e-4)
    ours, hand = latency_of_each([partial(runners.load, path, feed()) for path in paths], seconds, copies=7)
    return f"| {cell.title} | {ours * 1e6:,.0f} | {ours / hand:.2f} |"


if __name__ == "__main__":
    print("| Cell | onnx-rnn, µs | time against the hand-built `Scan` |\n| --- | ---: | ---: |")
    with tempfile.TemporaryDirectory() as scratch:
        for one in CELLS:
            print(row(one, Path(scratch), seconds=6), flush=True)
