"""Write branches as `If` nodes. All choices that have the same condition become one `If`."""

from __future__ import annotations

import onnx_ir as ir

from onnx_rnn.from_tensorflow.graph.graph import CHOICE
from onnx_rnn.onnx_graph.builder import Builder, remove_unused, replace, subgraphs, upstream_nodes


def own_outputs(graph: ir.Graph, values: list[ir.Value]) -> None:
    """Make the subgraph return a copy of each value. It may not return an outer value, an input, or one twice."""
    graph.outputs.clear()
    for value in values:
        copy = Builder(graph).op("Identity", value)
        copy.type, copy.shape = value.type, value.shape
        graph.outputs.append(copy)


def write_branches(graph: ir.Graph) -> None:
    """Replace every choice. Inner ones come first, so each is complete before an outer one takes it in."""
    while any(node.op_type == CHOICE for node in graph):
        remove_unused(graph)
        choices = [node for node in graph if node.op_type == CHOICE]
        waits_for = {node: upstream_nodes(node) for node in choices}
        # Prefer a condition all of whose choices are ready, so that it is not split over two nodes.
        ready = [node for node in choices if waits_for[node].isdisjoint(choices)]
        groups = [[node for node in ready if node.inputs[0] is first.inputs[0]] for first in ready]
        whole = (
            group for group in groups if len(group) == sum(node.inputs[0] is group[0].inputs[0] for node in choices)
        )
        if groups:
            _write_if(graph, next(whole, groups[0]))


def _write_if(graph: ir.Graph, choices: list[ir.Node]) -> None:
    branches = {}
    for name, position in (("then_branch", 1), ("else_branch", 2)):
        branches[name] = ir.Graph([], [], nodes=[], name=name)
        own_outputs(branches[name], [value for choice in choices if (value := choice.inputs[position]) is not None])
    written = Builder(graph).node("If", choices[0].inputs[:1], len(choices), **branches)
    for choice, result in zip(choices, written.outputs, strict=True):
        replace(choice.outputs[0], result)
    graph.remove(choices, safe=True)
    graph.sort()
    for branch in branches.values():
        _sink(graph, branch)


def _sink(graph: ir.Graph, branch: ir.Graph) -> None:
    """Move into the branch the nodes that only it needs, since they may fail when the other side is taken."""
    inside = {branch}
    for node in reversed(graph):
        readers = [use.node for output in node.outputs for use in output.uses()]
        is_returned = any(output.is_graph_output() for output in node.outputs)
        if readers and not is_returned and all(reader.graph in inside for reader in readers):
            graph.remove(node)
            branch.insert_before(branch[0], node)
            inside |= set(branch.subgraphs()) if subgraphs(node) else set()
