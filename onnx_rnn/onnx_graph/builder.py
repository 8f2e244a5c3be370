"""Add nodes to an ONNX graph, and replace its values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from onnx_rnn.core.array import Array

Operand = ir.Value | Array | list[int] | None
"""An array becomes an initializer, and a list an int64 one."""


class Builder:
    """New nodes go to the end of the graph, so sort it afterwards. `naming` gives them their final names."""

    def __init__(self, graph: ir.Graph, scope: str = "") -> None:
        self.graph, self.scope = graph, scope

    def constant(self, array: Array, name: str = "constant") -> ir.Value:
        base = unique = f"{self.scope}/{name}".lstrip("/")
        count = len(self.graph.initializers)
        while unique in self.graph.initializers:
            unique = f"{base}__{count}"
            count += 1
        tensor = ir.tensor(array if array.flags.c_contiguous else np.ascontiguousarray(array), name=unique)
        value = ir.Value(name=unique, type=ir.TensorType(tensor.dtype), shape=ir.Shape(array.shape), const_value=tensor)
        self.graph.register_initializer(value)
        return value

    def node(self, op: str, operands: Sequence[Operand], outputs: int = 1, **attributes: Any) -> ir.Node:
        inputs = [
            item
            if item is None or isinstance(item, ir.Value)
            else self.constant(np.asarray(item, np.int64 if isinstance(item, list) else None))
            for item in operands
        ]
        while inputs and inputs[-1] is None:
            inputs.pop()
        node = ir.node(op, inputs, attributes, num_outputs=outputs, name=f"{self.scope}/{op}".lstrip("/"))
        self.graph.append(node)
        return node

    def op(self, op: str, *operands: Operand, **attributes: Any) -> ir.Value:
        return self.node(op, operands, **attributes).outputs[0]

    def cast(self, value: ir.Value, dtype: ir.DataType) -> ir.Value:
        if value.dtype == dtype:
            return value
        result = self.op("Cast", value, to=dtype)
        result.dtype = dtype
        return result

    def size(self, value: ir.Value, axis: int) -> ir.Value:
        """The length of an axis, as an int64 scalar."""
        return self.op("Gather", self.op("Shape", value), np.asarray(axis, np.int64))

    def positions(self, value: ir.Value, axis: int) -> ir.Value:
        """0, 1, ... along an axis of `value`, as int64."""
        return self.op("Range", np.asarray(0, np.int64), self.size(value, axis), np.asarray(1, np.int64))


def replace(old: ir.Value, new: ir.Value) -> None:
    """Make every reader of `old`, the graph's outputs included, read `new`."""
    new.type, new.shape = new.type or old.type, old.shape if new.shape is None else new.shape
    old.replace_all_uses_with(new, replace_graph_outputs=True)


def is_used(value: ir.Value) -> bool:
    return bool(value.uses()) or value.is_graph_output()


def constant_of(value: ir.Value | None) -> Array | None:
    tensor = None if value is None else ir.convenience.get_const_tensor(value)
    return None if tensor is None else tensor.numpy()


def remove_unused(graph: ir.Graph) -> None:
    graph.sort()
    for node in reversed(graph):
        if not any(map(is_used, node.outputs)):
            for inner in _inner_nodes(node):
                for position in range(len(inner.inputs)):
                    inner.replace_input_with(position, None)
            graph.remove(node, safe=True)
    for name, value in list(graph.initializers.items()):
        if not is_used(value):
            del graph.initializers[name]


def subgraphs(node: ir.Node) -> list[ir.Graph]:
    return [attribute.as_graph() for attribute in node.attributes.values() if attribute.type == ir.AttributeType.GRAPH]


def _inner_nodes(node: ir.Node) -> list[ir.Node]:
    return [inner for graph in subgraphs(node) for inner in graph.all_nodes()]
