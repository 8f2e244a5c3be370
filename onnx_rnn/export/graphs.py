"""Convert a lifted graph, and within it the body of each loop."""

from __future__ import annotations

import onnx_ir as ir

from onnx_rnn.export.builder import Builder, remove_unused, replace
from onnx_rnn.export.directions import absorb_reversal, partner, sites
from onnx_rnn.export.nodes import write_node
from onnx_rnn.export.plain_ops import convert_plain_ops
from onnx_rnn.export.scan import write_scan
from onnx_rnn.export.views import simplify_views
from onnx_rnn.graphs.graph import CHOICE, Graph
from onnx_rnn.lift.stand_ins import LOOP, KeptLoop


def convert_graph(graph: Graph, opset: int) -> ir.Graph:
    result = convert_plain_ops(graph, opset)
    builder = Builder(result)
    for site in sites(result):  # in order, so that each layer of a stack sees the reversal that the last one left
        while absorb_reversal(builder, site):
            pass
    simplify_views(result)
    remove_unused(result)
    waiting = sites(result)
    while waiting:
        site = waiting.pop(0)
        if site.recurrence.cell.obstacle:
            write_scan(result, site)
        elif other := partner(site, waiting):
            waiting.remove(other)
            write_node(result, [other, site] if site.recurrence.reverse else [site, other])
        else:
            write_node(result, [site])
    for node in list(result):
        if node.op_type in (LOOP, CHOICE):
            written = _write_loop(builder, node, opset) if node.op_type == LOOP else _write_choice(builder, node)
            for old, new in zip(node.outputs, written.outputs, strict=True):
                replace(old, new)
            result.remove(node, safe=True)
    remove_unused(result)
    return result


def _scalar(name: str, dtype: ir.DataType) -> ir.Value:
    return ir.Value(name=name, type=ir.TensorType(dtype), shape=ir.Shape([]))


def _own_outputs(graph: ir.Graph, values: list[ir.Value]) -> None:
    """A subgraph may not return an outer value, an input, or one value twice."""
    graph.outputs.clear()
    for value in values:
        copy = Builder(graph).op("Identity", value)
        copy.type, copy.shape = value.type, value.shape
        graph.outputs.append(copy)


def _write_loop(builder: Builder, node: ir.Node, opset: int) -> ir.Node:
    loop: KeptLoop = node.meta["source"].value
    body, count = convert_graph(loop.body, opset), loop.carried_count
    carried, captured = body.inputs[:count], body.inputs[count:]
    _own_outputs(body, list(body.outputs))
    for inner, outer in zip(captured, node.inputs[1 + count :], strict=True):
        assert outer is not None
        replace(inner, outer)
    body.inputs.clear()
    body.inputs.extend([_scalar("iteration", ir.DataType.INT64), _scalar("going", ir.DataType.BOOL), *carried])
    body.name = "step"
    written = builder.node("Loop", [None, *node.inputs[: 1 + count]], len(node.outputs), body=body)
    written.name, written.meta["loop"] = loop.name, loop
    return written


def _write_choice(builder: Builder, node: ir.Node) -> ir.Node:
    """What only one side needs moves into that side, since it may fail where the other is taken."""
    branches = {}
    for name, position in (("then_branch", 1), ("else_branch", 2)):
        value, branch = node.inputs[position], ir.Graph([], [], nodes=[], name=name)
        assert value is not None
        _own_outputs(branch, [value])
        node.replace_input_with(position, None)
        builder.graph.sort()
        for earlier in reversed(builder.graph):
            readers = [use.node for output in earlier.outputs for use in output.uses()]
            is_layer = earlier.domain or "recurrences" in earlier.meta
            stays = is_layer or any(output.is_graph_output() for output in earlier.outputs)
            if readers and not stays and all(_is_within(reader, branch) for reader in readers):
                builder.graph.remove(earlier)
                branch.insert_before(branch[0], earlier)
        branches[name] = branch
    return builder.node("If", node.inputs[:1], 1, **branches)


def _is_within(node: ir.Node, graph: ir.Graph) -> bool:
    return node.graph is graph or node.graph in set(graph.subgraphs())
