"""Store or compute one layer's weights in fewer bits."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import onnx
from onnx import helper, numpy_helper

from onnx_rnn.core.array import Array
from onnx_rnn.edge.smaller.describing import describe_anew
from onnx_rnn.edge.smaller.gru import why_no_scan, write_gru
from onnx_rnn.edge.smaller.integers import Matrix, Writer
from onnx_rnn.onnx_file.nodes import RECURRENT_OPS, all_graphs, attribute, opset_of

Form = Literal["float32", "float16", "int8", "int8 arithmetic", "int8 arithmetic, one scale"]
RUNTIME_DOMAIN = "com.microsoft"
NO_KERNEL = "no faster int8 kernel runs it"

_ARITHMETIC_LIMIT = 63
"""7 bits. A CPU without VNNI adds pairs of products in 16 bits, which all 8 would overflow."""
_FLOAT = onnx.TensorProto.FLOAT
_Axes = tuple[tuple[str, tuple[int, ...]], ...]
"""Each tensor's name, and the axes along which its values share a scale."""


@dataclass(frozen=True)
class Weighted:
    """A layer's large tensors. Nodes that share them count as one layer."""

    name: str
    op_type: str
    axes: _Axes
    size_bytes: int
    obstacle: str | None
    """Why it cannot be computed in int8."""


def weighted_layers(model: onnx.ModelProto) -> list[Weighted]:
    """The layers that have weights worth shrinking, the largest first."""
    tensors = {t.name: t for graph in all_graphs(model.graph) for t in graph.initializer if t.data_type == _FLOAT}
    nodes = [node for graph in all_graphs(model.graph) for node in graph.node]
    layers, claimed = [], {value.name for value in (*model.graph.input, *model.graph.output)}
    for node in nodes:
        if axes := tuple((name, along) for name, along in _scale_axes(node, tensors) if name not in claimed):
            claimed |= (names := {name for name, _ in axes})
            readers = [other for other in nodes if not names.isdisjoint(other.input)]
            obstacle = _obstacle(model, readers, axes, tensors)
            size = sum(4 * int(np.prod(tensors[name].dims)) for name in names)
            layers.append(Weighted(node.name or axes[0][0], node.op_type, axes, size, obstacle))
    return sorted(layers, key=lambda layer: -layer.size_bytes)


def _obstacle(
    model: onnx.ModelProto, readers: Sequence[onnx.NodeProto], axes: _Axes, tensors: Mapping[str, onnx.TensorProto]
) -> str | None:
    """An integer kernel replaces the float weights, so every node that reads them must be able to use it."""
    op_type = readers[0].op_type
    if (op_type, len(axes)) not in (("LSTM", 2), ("GRU", 2), ("MatMul", 1)):
        return NO_KERNEL
    if any(node.op_type != op_type or _scale_axes(node, tensors) != axes for node in readers):
        return f"{NO_KERNEL}: another kind of node reads its weights"
    in_main_graph = {name for node in model.graph.node for name in node.output if name}
    if any(in_main_graph.isdisjoint(node.output) for node in readers):
        return f"{NO_KERNEL}: it is inside a loop or a branch"
    stored = tensors.keys() - {value.name for value in model.graph.input}
    reasons = (why_no_scan(node, stored, opset_of(model)) for node in readers if op_type == "GRU")
    return next((f"{NO_KERNEL}: {reason}" for reason in reasons if reason), None)


def _scale_axes(node: onnx.NodeProto, tensors: Mapping[str, onnx.TensorProto]) -> _Axes:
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
        _rewrite(graph, stored)
    if needs_onnxruntime(result) and all(entry.domain != RUNTIME_DOMAIN for entry in result.opset_import):
        result.opset_import.append(helper.make_opsetid(RUNTIME_DOMAIN, 1))
    describe_anew(result, model)
    return result


def _rewrite(graph: onnx.GraphProto, forms: Mapping[str, tuple[Form, tuple[int, ...]]]) -> None:
    """Give the graph's own tensors these forms, each with the axes along which its values share a scale."""
    tensors, nodes = {tensor.name: tensor for tensor in graph.initializer}, []
    added, integers = dict[str, Array](), dict[str, Matrix]()
    for name in filter(forms.__contains__, tensors):
        array, (form, axes) = numpy_helper.to_array(tensors[name]), forms[name]
        if "arithmetic" in form:
            integers[name] = _for_arithmetic(array, form, axes)
        else:
            nodes += _store(name, array, form, axes, added)
    replaced = set(forms)
    for node in graph.node:
        if integers.keys().isdisjoint(node.input):
            nodes.append(node)
            continue
        written = _in_integers(node, integers, tensors)
        nodes += written.nodes
        added |= written.tensors
        replaced.update(node.input)
    count = len(graph.node)
    graph.node.extend(nodes)
    del graph.node[:count]
    needed = _read_values(graph) - set(forms)  # a GRU's bias may have other readers
    for index in reversed(range(len(graph.initializer))):
        if (name := graph.initializer[index].name) in replaced and name not in needed:
            del graph.initializer[index]
    graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in added.items())


def _read_values(graph: onnx.GraphProto) -> set[str]:
    graphs = list(all_graphs(graph))
    ports = {value.name for inner in graphs for value in (*inner.input, *inner.output)}
    return ports | {name for inner in graphs for node in inner.node for name in node.input}


def needs_onnxruntime(model: onnx.ModelProto) -> bool:
    return any(node.domain == RUNTIME_DOMAIN for node in model.graph.node)


def _store(name: str, array: Array, form: Form, axes: tuple[int, ...], added: dict[str, Array]) -> list[onnx.NodeProto]:
    """Put the tensor's smaller form into `added`, and return the nodes that turn that back into float32.

    These are a Cast and a Mul, which a runtime computes once when it loads. It would run DequantizeLinear on each call.
    """
    small, scale = f"{name}/{form}", f"{name}/scale"
    if form == "float16":
        with np.errstate(over="ignore"):  # an infinity then fails the budget
            added[small] = array.astype(np.float16)
        return [helper.make_node("Cast", [small], [name], f"{name}/widen", to=_FLOAT)]
    added[small], added[scale] = _rounded(array, 127, axes)
    return [
        helper.make_node("Cast", [small], [f"{name}/wide"], f"{name}/widen", to=_FLOAT),
        helper.make_node("Mul", [f"{name}/wide", scale], [name], f"{name}/rescale"),
    ]


def _rounded(array: Array, limit: int, axes: tuple[int, ...]) -> tuple[Array, Array]:
    """Integers of at most `limit`, and the scales that they are multiplied by."""
    scales = np.maximum(np.abs(array).max(axis=axes, keepdims=True) / limit, np.finfo(np.float32).tiny)
    return np.rint(array / scales).astype(np.int8), scales.astype(np.float32)


def _for_arithmetic(array: Array, form: Form, axes: tuple[int, ...]) -> Matrix:
    """A recurrent node's W or R keeps its leading axis of directions."""
    if form.endswith("one scale"):  # for each direction: coarser, and a little faster
        axes = (array.ndim - 2, array.ndim - 1)
    values, scales = _rounded(array, _ARITHMETIC_LIMIT, axes)
    return Matrix(values.transpose(0, 2, 1) if array.ndim == 3 else values, scales.squeeze(axes))


def _in_integers(
    node: onnx.NodeProto, integers: Mapping[str, Matrix], tensors: Mapping[str, onnx.TensorProto]
) -> Writer:
    """What computes an LSTM, a GRU or a MatMul in int8. It scales each input as it comes, with no calibration."""
    out = Writer(f"{''.join(node.output)}/int8")
    if node.op_type == "MatMul":
        out.product(node.input[0], integers[node.input[1]], node.input[1])
        out.name_last(node.output[0])
        return out
    x, w, r, *rest = list(node.input) + [""] * (8 - len(node.input))
    if node.op_type == "GRU":
        biases = numpy_helper.to_array(tensors[rest[0]]) if rest[0] else None
        write_gru(out, node, integers[w].by_direction(), integers[r].by_direction(), biases)
        return out
    weights, scaling = [out.store(f"{name}/int8", integers[name].values) for name in (w, r)], []
    for name in (w, r):
        scale = integers[name].scale
        scaling += [out.store(f"{name}/scale", scale), out.store(f"{name}/zero", np.zeros_like(scale, np.int8))]
    inputs = [x, *weights, *rest, *scaling]
    out.nodes.append(helper.make_node("DynamicQuantizeLSTM", inputs, node.output, node.name, domain=RUNTIME_DOMAIN))
    out.nodes[0].attribute.extend(item for item in node.attribute if item.name != "layout" or item.i)
    return out
