"""Store or compute one layer's weights in fewer bits."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
import onnx
from onnx import helper, numpy_helper

from onnx_rnn.core.array import Array
from onnx_rnn.onnx_file.nodes import RECURRENT_OPS, all_graphs, attribute

Form = Literal["float32", "float16", "int8", "int8 arithmetic", "int8 arithmetic, one scale"]
RUNTIME_DOMAIN = "com.microsoft"

_ARITHMETIC_LIMIT = 63
"""7 bits. A CPU without VNNI adds pairs of products in 16 bits, which all 8 would overflow."""
_FLOAT = onnx.TensorProto.FLOAT


@dataclass(frozen=True)
class Weighted:
    """A layer's large tensors. Nodes that share them count as one layer."""

    name: str
    op_type: str
    axes: tuple[tuple[str, tuple[int, ...]], ...]
    """Each tensor's name, and the axes along which its values share a scale."""
    size_bytes: int
    has_integer_kernel: bool


def weighted_layers(model: onnx.ModelProto) -> list[Weighted]:
    """The layers that have weights worth shrinking, the largest first."""
    tensors = {t.name: t for graph in all_graphs(model.graph) for t in graph.initializer if t.data_type == _FLOAT}
    nodes = [node for graph in all_graphs(model.graph) for node in graph.node]
    main_outputs = {name for node in model.graph.node for name in node.output if name}
    layers, claimed = [], {value.name for value in (*model.graph.input, *model.graph.output)}
    for node in nodes:
        if axes := tuple((name, along) for name, along in _scale_axes(node, tensors) if name not in claimed):
            claimed |= (names := {name for name, _ in axes})
            # An integer kernel replaces the float weights, so every node that reads them must be able to use it.
            has_kernel = (node.op_type, len(axes)) in (("LSTM", 2), ("MatMul", 1)) and all(
                other.op_type == node.op_type
                and _scale_axes(other, tensors) == axes
                and main_outputs & set(other.output)
                for other in nodes
                if not names.isdisjoint(other.input)
            )
            size = sum(4 * int(np.prod(tensors[name].dims)) for name in names)
            layers.append(Weighted(node.name or axes[0][0], node.op_type, axes, size, has_kernel))
    return sorted(layers, key=lambda layer: -layer.size_bytes)


def _scale_axes(
    node: onnx.NodeProto, tensors: Mapping[str, onnx.TensorProto]
) -> tuple[tuple[str, tuple[int, ...]], ...]:
    """One scale for each output channel, or for each row of an embedding."""
    found: dict[str, tuple[int, ...]] = {}
    for position in (1, 2) if node.op_type in RECURRENT_OPS else (0,) if node.op_type == "Gather" else (1,):
        name = node.input[position] if position < len(node.input) else ""
        rank = len(tensors[name].dims) if name in tensors and not node.domain else 0
        if node.op_type in RECURRENT_OPS and rank == 3:
            found[name] = (2,)
        elif node.op_type in ("MatMul", "Gemm") and rank == 2:
            found[name] = (attribute(node, "transB", 0),)
        elif node.op_type in ("Gather", "Conv") and rank > 1:
            found[name] = tuple(range(1, rank))
    return tuple(found.items())


def in_forms(model: onnx.ModelProto, forms: Mapping[Weighted, Form]) -> onnx.ModelProto:
    """A copy of the model, with each of these layers in the given form."""
    result = onnx.ModelProto()
    result.CopyFrom(model)
    stored = {name: (form, axes) for layer, form in forms.items() for name, axes in layer.axes if form != "float32"}
    for graph in reversed(list(all_graphs(result.graph))):  # inner ones first, since rebuilding a graph copies them
        arrays = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer if tensor.name in stored}
        added: dict[str, Array] = {}
        nodes = [node for name, array in arrays.items() for node in _store(name, array, *stored[name], added)]
        integers = {name for name in arrays if "arithmetic" in stored[name][0]}
        for node in graph.node:
            nodes += _in_integers(node) if integers & set(node.input) else [node]
        for index in reversed(range(len(graph.initializer))):
            if graph.initializer[index].name in arrays:
                del graph.initializer[index]
        graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in added.items())
        count = len(graph.node)
        graph.node.extend(nodes)
        del graph.node[:count]
    if needs_onnxruntime(result) and all(entry.domain != RUNTIME_DOMAIN for entry in result.opset_import):
        result.opset_import.append(helper.make_opsetid(RUNTIME_DOMAIN, 1))
    return result


def needs_onnxruntime(model: onnx.ModelProto) -> bool:
    return any(node.domain == RUNTIME_DOMAIN for node in model.graph.node)


def _store(name: str, array: Array, form: Form, axes: tuple[int, ...], added: dict[str, Array]) -> list[onnx.NodeProto]:
    """Put the tensor's smaller form into `added`, and return the nodes that turn that back into float32.

    These are a Cast and a Mul, which a runtime computes once when it loads. It would run DequantizeLinear on each call.
    """
    small, scale = f"{name}/{form.split()[0]}", f"{name}/scale"
    if form == "float16":
        with np.errstate(over="ignore"):  # an infinity then fails the budget
            added[small] = array.astype(np.float16)
        return [helper.make_node("Cast", [small], [name], f"{name}/widen", to=_FLOAT)]
    limit = 127 if form == "int8" else _ARITHMETIC_LIMIT
    if form.endswith("one scale"):  # for each direction: coarser, and a little faster
        axes = (array.ndim - 2, array.ndim - 1)
    scales = np.maximum(np.abs(array).max(axis=axes, keepdims=True) / limit, np.finfo(np.float32).tiny)
    added[small], added[scale] = np.rint(array / scales).astype(np.int8), scales.astype(np.float32)
    if form == "int8":
        return [
            helper.make_node("Cast", [small], [f"{name}/wide"], f"{name}/widen", to=_FLOAT),
            helper.make_node("Mul", [f"{name}/wide", scale], [name], f"{name}/rescale"),
        ]
    added[scale] = np.asarray(added[scale].squeeze(axes))
    added[f"{name}/zero"] = np.zeros_like(added[scale], np.int8)
    if array.ndim == 3:
        added[small] = added[small].transpose(0, 2, 1)
    return []


def _in_integers(node: onnx.NodeProto) -> list[onnx.NodeProto]:
    """The nodes that compute an LSTM or a MatMul in int8. They scale each input as it comes, with no calibration."""
    if node.op_type == "LSTM":
        x, w, r, *rest = list(node.input) + [""] * (8 - len(node.input))
        inputs = [x, f"{w}/int8", f"{r}/int8", *rest, f"{w}/scale", f"{w}/zero", f"{r}/scale", f"{r}/zero"]
        layer = helper.make_node("DynamicQuantizeLSTM", inputs, node.output, node.name, domain=RUNTIME_DOMAIN)
        layer.attribute.extend(item for item in node.attribute if item.name != "layout" or item.i)
        return [layer]
    (x, w), (y,) = node.input, node.output
    return [
        helper.make_node("DynamicQuantizeLinear", [x], [f"{y}/x", f"{y}/x_scale", f"{y}/x_zero"], f"{y}/quantize"),
        helper.make_node("MatMulInteger", [f"{y}/x", f"{w}/int8", f"{y}/x_zero", f"{w}/zero"], [f"{y}/sum"], node.name),
        helper.make_node("Cast", [f"{y}/sum"], [f"{y}/wide"], f"{y}/widen", to=_FLOAT),
        helper.make_node("Mul", [f"{y}/x_scale", f"{w}/scale"], [f"{y}/scale"], f"{y}/scales"),
        helper.make_node("Mul", [f"{y}/wide", f"{y}/scale"], [y], f"{y}/rescale"),
    ]
