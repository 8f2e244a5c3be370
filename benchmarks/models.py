"""The benchmark's models: each in Keras, and as the shortest ONNX graph that computes the same."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

VOCABULARY, EMBEDDING, CLASSES = 10_000, 64, 10


@dataclass(frozen=True)
class Model:
    title: str
    kind: str
    widths: tuple[int, ...]
    steps: int
    features: int = 0
    """0 for a model that reads ids."""
    is_bidirectional: bool = False
    is_masked: bool = False
    is_streaming: bool = False
    batch: int = 1

    def feed(self) -> np.ndarray:
        random = np.random.default_rng(0)
        if self.features:
            return random.normal(size=(self.batch, self.steps, self.features)).astype(np.float32)
        ids = random.integers(1, VOCABULARY, (self.batch, self.steps), dtype=np.int32)
        if self.is_masked:  # the first row is full, so that no runtime can stop early
            ids[np.arange(self.steps) >= np.linspace(self.steps, self.steps // 2, self.batch)[:, None]] = 0
        return ids


MODELS = {
    "lstm": Model("LSTM 32, 128 x 9", "LSTM", (32,), 128, 9),
    "gru": Model("2 x GRU 64, 49 x 40", "GRU", (64, 64), 49, 40),
    "text": Model("Embedding, 2 x BiLSTM 64, 200 tokens", "LSTM", (64, 64), 200, is_bidirectional=True),
    "large": Model("3 x LSTM 256, 100 x 80", "LSTM", (256,) * 3, 100, 80),
    "masked": Model(
        "The text model, masked, batch 8", "LSTM", (64, 64), 200, is_bidirectional=True, is_masked=True, batch=8
    ),
    "frame": Model("2 x GRU 64, one frame of a stream", "GRU", (64, 64), 1, 40, is_streaming=True),
}
SCALED = {
    "huge": Model("3 x LSTM 850", "LSTM", (850,) * 3, 100, 80),
    "giant": Model("3 x LSTM 2700", "LSTM", (2700,) * 3, 100, 80),
}
"""Ten and a hundred times the weights of "large". They are only converted."""
WIDE_GRUS = [
    Model("2 x GRU 256, 100 x 80", "GRU", (256, 256), 100, 80),
    Model("2 x GRU 640, 100 x 80", "GRU", (640, 640), 100, 80),
    Model("2 x GRU 640, one frame of a stream", "GRU", (640, 640), 1, 80, is_streaming=True),
]
"""They are only optimized."""


def in_keras(model: Model, fixed_batch: bool = False, explicit_state: bool = False):
    """Always with the same weights. Keras 3.16 drops masks between layers, so the masked model is a tf-keras one."""
    keras = __import__("tf_keras" if model.is_masked else "keras")
    layers, batch = keras.layers, model.batch if fixed_batch else None
    shape = (model.steps, model.features) if model.features else (model.steps,)
    inputs, finals = [keras.Input(shape, batch, name="x", dtype="float32" if model.features else "int32")], []
    y = inputs[0] if model.features else layers.Embedding(VOCABULARY, EMBEDDING, mask_zero=model.is_masked)(inputs[0])
    for depth, width in enumerate(model.widths):
        is_inner = depth < len(model.widths) - 1
        layer = getattr(layers, model.kind)(width, return_sequences=is_inner, return_state=explicit_state)
        if explicit_state:
            inputs.append(keras.Input((width,), batch, name=f"h{depth}"))
            y, final = layer(y, initial_state=inputs[-1])
            finals.append(final)
        else:
            y = (layers.Bidirectional(layer) if model.is_bidirectional else layer)(y)
    y = layers.Dense(CLASSES, activation="softmax")(y)
    built = keras.Model(inputs, [y, *finals]) if explicit_state else keras.Model(inputs[0], y)
    random = np.random.default_rng(0)
    for weight in built.weights:
        scale = 0.5 if weight.shape[0] == VOCABULARY else 0.1 if weight.shape[0] < 3 else weight.shape[0] ** -0.5
        weight.assign(random.standard_normal(tuple(weight.shape), np.float32) * np.float32(scale))
    return built


def by_hand(model: Model, weights: list[np.ndarray]) -> onnx.ModelProto:
    """With no mask, and with the state as the nodes take it."""
    nodes, stored, remaining = [], [], iter(weights)

    def op(kind: str, *operands: object, outputs: tuple[str, ...] = ("y",), **attributes: object) -> list[str]:
        names = [item if isinstance(item, str) else f"c{len(nodes)}_{i}" for i, item in enumerate(operands)]
        stored.extend(
            numpy_helper.from_array(np.asarray(a), n) for a, n in zip(operands, names, strict=True) if a is not n
        )
        results = [name and f"{name}{len(nodes)}" for name in outputs]
        nodes.append(helper.make_node(kind, names, results, **attributes))
        return results

    def typed(name: str, shape: list[object], dtype: int = onnx.TensorProto.FLOAT) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, dtype, shape)

    if model.features:
        inputs = [typed("x", ["batch", model.steps, model.features])]
        (y,) = op("Transpose", "x", perm=[1, 0, 2])
    else:
        inputs = [typed("x", ["batch", model.steps], onnx.TensorProto.INT32)]
        (y,) = op("Gather", next(remaining), *op("Transpose", "x", perm=[1, 0]))
    finals, order = [], [0, 3, 1, 2] if model.kind == "LSTM" else [0, 1, 2]
    for depth, width in enumerate(model.widths):
        directions = [[next(remaining) for _ in range(3)] for _ in range(1 + model.is_bidirectional)]
        w, r, b = (
            np.concatenate([np.split(np.stack(a), len(order), -1)[i] for i in order], -1)
            for a in zip(*directions, strict=True)
        )
        b = np.concatenate([b, np.zeros_like(b)], 1) if model.kind == "LSTM" else b.reshape(len(b), -1)
        attributes = {"linear_before_reset": 1} if model.kind == "GRU" else {}
        attributes |= {"hidden_size": width, "direction": "bidirectional" if model.is_bidirectional else "forward"}
        is_inner, start = depth < len(model.widths) - 1, ["", f"state{depth}"] if model.is_streaming else []
        wanted = ("y" * is_inner, "h" * (model.is_streaming or not is_inner))
        y, h = op(model.kind, y, w.transpose(0, 2, 1), r.transpose(0, 2, 1), b, *start, outputs=wanted, **attributes)
        if model.is_streaming:
            inputs.append(typed(start[1], [1, "batch", width]))
            finals.append(typed(h, [1, "batch", width]))
        if model.is_bidirectional:
            (y,) = op("Transpose", y or h, perm=[0, 2, 1, 3] if is_inner else [1, 0, 2])
            (y,) = op("Reshape", y, [0, 0, -1] if is_inner else [0, -1])
        else:
            (y,) = op("Squeeze", y or h, [int(is_inner)])
    (y,) = op("Softmax", *op("Gemm", y, next(remaining), next(remaining)))
    graph = helper.make_graph(nodes, "by_hand", inputs, [typed(y, ["batch", CLASSES]), *finals], stored)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def in_int8_by_hand(model: Model, weights: list[np.ndarray]) -> onnx.ModelProto:
    """Stacked GRUs at batch 1, in ONNX Runtime's own fused int8 product. One frame needs no Scan."""
    stored = {"dense": weights[-2], "offset": weights[-1], "axis": np.array([0])}
    inputs, outputs = [f"float[1, {model.steps}, {model.features}] x"], [f"float[1, {CLASSES}] scores"]
    lines = ["y0 = Squeeze(x, axis)" if model.is_streaming else "y0 = Transpose<perm = [1, 0, 2]>(x)"]
    for n, width in enumerate(model.widths):
        kernel, recurrent, biases = weights[3 * n : 3 * n + 3]
        for name, matrix, bias in ((f"W{n}", kernel, biases[0]), (f"R{n}", recurrent, biases[1])):
            scale = np.abs(matrix).max() / np.float32(63)
            stored |= {name: np.rint(matrix / scale).astype(np.int8), f"{name}s": scale, f"{name}b": bias}
        stored[f"cut{n}"] = np.array([2 * width, width])
        lines += [
            f'all{n} = com.microsoft.DynamicQuantizeMatMul(y{n}, W{n}, W{n}s, "", W{n}b)',
            f"gates{n}, new{n} = Split<axis = -1>(all{n}, cut{n})",
        ]
        zr, c = (f"gates{n}", f"new{n}") if model.is_streaming else ("zr", "c")
        step = f"""
            p{n} = com.microsoft.DynamicQuantizeMatMul(h{n}, R{n}, R{n}s, "", R{n}b)
            pg{n}, pc{n} = Split<axis = 1>(p{n}, cut{n})
            sum{n} = Add({zr}, pg{n})  both{n} = Sigmoid(sum{n})  z{n}, r{n} = Split<axis = 1>(both{n})
            kept{n} = Mul(r{n}, pc{n})  total{n} = Add({c}, kept{n})  t{n} = Tanh(total{n})
            gap{n} = Sub(h{n}, t{n})  part{n} = Mul(z{n}, gap{n})"""
        row = f"float[1, {width}]"
        if model.is_streaming:
            inputs.append(f"{row} h{n}")
            outputs.append(f"{row} y{n + 1}")
            lines += [step, f"y{n + 1} = Add(t{n}, part{n})"]
        else:
            stored[f"zeros{n}"] = np.zeros((1, width), np.float32)
            body = f"""step ({row} h{n}, float[1, {2 * width}] zr, {row} c) => ({row} next, {row} out)
                {{{step} next = Add(t{n}, part{n})  out = Identity(next)}}"""
            lines.append(f"last{n}, y{n + 1} = Scan<num_scan_inputs = 2, body = {body}>(zeros{n}, gates{n}, new{n})")
    last = f"y{n + 1}" if model.is_streaming else f"last{n}"
    lines.append(f"logits = Gemm({last}, dense, offset)  scores = Softmax(logits)")
    head = '<ir_version: 8, opset_import: ["": 17, "com.microsoft": 1]>'
    result = onnx.parser.parse_model(f"{head} g ({', '.join(inputs)}) => ({', '.join(outputs)}) {{{' '.join(lines)}}}")
    bodies = [item.g for node in result.graph.node for item in node.attribute if item.name == "body"]
    for name, array in stored.items():  # a step runs faster with weights of its own
        owner = bodies[int(name[1])] if bodies and name.startswith("R") else result.graph
        owner.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    return result


def doing_nothing(like: onnx.ModelProto) -> onnx.ModelProto:
    """A model with the same inputs, which only hands each of them back."""
    inputs = like.graph.input
    nodes = [helper.make_node("Identity", [value.name], [f"{value.name}/same"]) for value in inputs]
    outputs = [helper.make_value_info(f"{value.name}/same", value.type) for value in inputs]
    graph = helper.make_graph(nodes, "nothing", inputs, outputs)
    return helper.make_model(graph, opset_imports=like.opset_import, ir_version=like.ir_version)
