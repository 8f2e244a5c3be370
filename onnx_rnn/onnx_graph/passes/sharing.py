"""Store equal constants once, and compute equal nodes once.

onnx-ir's passes for this do more than we want: they also change the bodies of loops, and merge recurrent nodes.
"""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from onnx_rnn.core.array import Array
from onnx_rnn.onnx_graph.builder import is_source_layer, remove_unused, replace
from onnx_rnn.onnx_graph.naming import order_nodes
from onnx_rnn.onnx_graph.passes.rules import RANDOM_OPS
from onnx_rnn.onnx_graph.sites import RECURRENCE
from onnx_rnn.onnx_graph.sizes import Sizes
from onnx_rnn.onnx_graph.views import simplify_views


def share_duplicates(graph: ir.Graph, sizes: Sizes) -> None:
    """Make the readers of equal initializers, and of nodes with the same op, inputs and attributes, read one of them.

    It leaves subgraphs alone. It does not merge random ops, nodes with a graph or a tensor as an attribute, or
    recurrent layers, each of which must be found under its own name.
    """
    simplify_views(graph)
    remove_unused(graph)
    order_nodes(graph)
    _share_initializers(graph)
    _share_nodes(graph)
    remove_unused(graph)


def _share_initializers(graph: ir.Graph) -> None:
    alike: dict[object, list[ir.Value]] = {}
    for node in graph:
        for position, value in enumerate(node.inputs):
            if value is not None and value.is_initializer() and value.dtype != ir.DataType.STRING:
                node.replace_input_with(position, _first_equal(value, alike))


def _first_equal(value: ir.Value, alike: dict[object, list[ir.Value]]) -> ir.Value:
    """The first initializer seen with these contents. `alike` groups them by a sample, to avoid copying weights."""
    assert value.const_value is not None
    data = _bytes_of(value)
    key = value.const_value.dtype, tuple(value.const_value.shape), data[:: len(data) // 64 + 1].tobytes()
    for other in alike.setdefault(key, []):
        if other is value or np.array_equal(_bytes_of(other), data):
            return other
    alike[key].append(value)
    return value


def _bytes_of(value: ir.Value) -> Array:
    assert value.const_value is not None
    return np.ascontiguousarray(value.const_value.numpy()).reshape(-1).view(np.uint8)


def _share_nodes(graph: ir.Graph) -> None:
    first: dict[object, ir.Node] = {}
    for node in filter(_may_merge, list(graph)):
        attributes = sorted((name, repr(attribute.value)) for name, attribute in node.attributes.items())
        twin = first.setdefault((node.op_type, tuple(node.inputs), tuple(attributes), len(node.outputs)), node)
        if twin is not node:
            for old, new in zip(node.outputs, twin.outputs, strict=True):
                replace(old, new)


def _may_merge(node: ir.Node) -> bool:
    kinds = {attribute.type for attribute in node.attributes.values()}
    holds_data = kinds & {ir.AttributeType.GRAPH, ir.AttributeType.TENSOR}
    return not (is_source_layer(node) or node.op_type.startswith((RECURRENCE, *RANDOM_OPS)) or holds_data)
