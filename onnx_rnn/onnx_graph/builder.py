"""Add nodes to an ONNX graph, and replace its values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from onnx_rnn.core.array import Array

Operand = ir.Value | Array | list[int] | None
"""An array becomes an initializer, and a list an int64 one."""


class Builder:
    """Appends nodes to a graph. Sort the graph afterwards, since a new node may be read by an earlier one.

    Names start with `scope`, and need not be unique: `naming.rename` gives the final ones.
    """

    def __init__(self, graph: ir.Graph, scope: str = "") -> None:
        self.graph, self.scope = graph, scope

    @classmethod
    def beside(cls, graph: ir.Graph, node: ir.Node) -> Builder:
        """A builder whose nodes are named in the same scope as `node`."""
        return cls(graph, (node.name or "").rpartition("/")[0])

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
    """Sort the graph, and drop the nodes and initializers that no output needs."""
    graph.sort()
    for node in reversed(graph):
        if not any(map(is_used, node.outputs)):
            for inner in inner_nodes(node):
                for position in range(len(inner.inputs)):
                    inner.replace_input_with(position, None)
            graph.remove(node, safe=True)
    for name, value in list(graph.initializers.items()):
        if not is_used(value):
            del graph.initializers[name]


def forget_inner_shapes(graph: ir.Graph) -> None:
    for node in graph.all_nodes():
        for value in node.outputs:
            value.shape = None
            if not value.is_graph_output():
                value.type = None
    for inner in graph.subgraphs():
        for value in inner.inputs:  # tf2onnx's names for unknown sizes mean nothing outside its own graph
            value.shape = value.shape and ir.Shape([size if isinstance(size, int) else None for size in value.shape])


def subgraphs(node: ir.Node) -> list[ir.Graph]:
    return [attribute.as_graph() for attribute in node.attributes.values() if attribute.type == ir.AttributeType.GRAPH]


def inner_nodes(node: ir.Node) -> list[ir.Node]:
    """The nodes in the body of a Loop or a Scan, or in the branches of an If, at any depth."""
    return [inner for graph in subgraphs(node) for inner in graph.all_nodes()]


def outer_values(node: ir.Node) -> list[ir.Value]:
    """What the node's subgraphs read from the graphs around them, in the order of first use."""
    own = {inner for graph in subgraphs(node) for inner in (graph, *graph.subgraphs())}
    read = dict.fromkeys(value for inner in inner_nodes(node) for value in inner.inputs)
    return [value for value in read if value is not None and value.graph not in own]


def upstream_nodes(node: ir.Node) -> set[ir.Node]:
    """Every node whose result `node` needs, directly or through others, including what its subgraphs read."""
    pending, seen = [node], set[ir.Node]()
    while pending:
        current = pending.pop()
        new = {before for reader in (current, *inner_nodes(current)) for before in reader.predecessors()} - seen
        seen |= new
        pending += new
    return seen


def is_source_layer(node: ir.Node) -> bool:
    """Whether the node was written for a recurrent layer or a loop of the source."""
    return "recurrences" in node.meta or "loop" in node.meta


def standalone_proto(node: ir.Node) -> onnx.NodeProto:
    """A copy of the node that reads `in0`, `in1`, ... and gives `out0`, `out1`, ..."""
    inputs = [f"in{position}" if value else "" for position, value in enumerate(node.inputs)]
    proto = onnx.helper.make_node(node.op_type, inputs, [f"out{position}" for position in range(len(node.outputs))])
    proto.attribute.extend(ir.serde.serialize_attribute(attribute) for attribute in node.attributes.values())
    return proto
