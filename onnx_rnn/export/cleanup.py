"""Passes that make the graph smaller without changing what it computes."""

from __future__ import annotations

import hashlib

import onnx_ir as ir
from onnx_ir.passes import common

from onnx_rnn.export.builder import remove_unused, replace
from onnx_rnn.export.naming import order_nodes
from onnx_rnn.export.views import simplify_views


def clean_up(model: ir.Model) -> None:
    graph = model.graph
    common.IdentityEliminationPass()(model)
    for inner in (*graph.subgraphs(), graph):
        simplify_views(inner)
        remove_unused(inner)
    order_nodes(graph)
    _share_equal_initializers(graph)
    _share_equal_nodes(graph)
    remove_unused(graph)


def _share_equal_initializers(graph: ir.Graph) -> None:
    first: dict[object, ir.Value] = {}
    for node in graph:
        for position, value in enumerate(node.inputs):
            if value is not None and value.is_initializer() and (tensor := value.const_value) is not None:
                key = (tensor.dtype, tuple(tensor.shape), hashlib.sha256(tensor.numpy().tobytes()).digest())
                node.replace_input_with(position, first.setdefault(key, value))


def _share_equal_nodes(graph: ir.Graph) -> None:
    """Layers keep their own nodes, so that each can be found by its name."""
    first: dict[object, ir.Node] = {}
    for node in list(graph):
        kinds = {attribute.type for attribute in node.attributes.values()}
        if "recurrences" in node.meta or kinds & {ir.AttributeType.GRAPH, ir.AttributeType.TENSOR}:
            continue
        attributes = sorted((name, repr(attribute.value)) for name, attribute in node.attributes.items())
        twin = first.setdefault((node.op_type, tuple(node.inputs), tuple(attributes), len(node.outputs)), node)
        if twin is not node:
            for old, new in zip(node.outputs, twin.outputs, strict=True):
                replace(old, new)
