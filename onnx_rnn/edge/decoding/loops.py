"""Prepare the layers that stay loops, such as custom cells and attention that is computed step by step."""

from __future__ import annotations

import onnx_ir as ir

from onnx_rnn.edge.decoding.measuring import Ruler, declare_size
from onnx_rnn.edge.streaming.clocks import Clocks
from onnx_rnn.edge.streaming.loops import mark_loop
from onnx_rnn.edge.streaming.marking import mark_clocks
from onnx_rnn.edge.streaming.timed_sizes import TimedSizes
from onnx_rnn.onnx_file.metadata import TIME
from onnx_rnn.onnx_graph.builder import Builder, constant_of, is_used, remove_unused, subgraphs


def pin_sizes_after_loops(graph: ir.Graph, source: ir.Value, axis: int) -> None:
    """Reshape the results of each loop along that axis of a source to the sizes that they have, which `Sizes` loses."""
    name = (source.shape or ())[axis]
    declare_size(source, axis, TIME)
    for loop in _loops(graph):
        mark_loop(loop, TimedSizes(graph, Clocks()))
        if "stepping" not in loop.meta:
            continue
        sizes, builder = TimedSizes(graph, Clocks()), Builder.beside(graph, loop)
        for result in filter(is_used, loop.outputs):
            if (shape := sizes.shape(result)) and (target := Ruler(graph.inputs, sizes).measure(shape, builder)):
                readers, pinned = list(result.uses()), builder.op("Reshape", result, target)
                for node, position in readers:
                    node.replace_input_with(position, pinned)
        del loop.meta["stepping"]
    declare_size(source, axis, name if isinstance(name, int) else str(name))
    remove_unused(graph)


def with_marked_loops(graph: ir.Graph) -> TimedSizes | None:
    """The sizes of a copy of the graph, in which streaming has marked the loops that take a step at a time.

    None if there is no loop, or if streaming has also marked a stride or a look-ahead, which a decoder must not have.
    """
    sizes = mark_clocks(graph.clone()) if _loops(graph) else None
    return sizes if sizes and len(sizes.clocks.by_symbol) == 1 else None


def hoist_invariants(graph: ir.Graph) -> None:
    """Move out of each loop what is the same in every iteration, so that the encoder can compute attention's keys."""
    for loop in _loops(graph):
        body = loop.attributes["body"].as_graph()
        for node in filter(_is_invariant, list(body)):
            for position, value in enumerate(node.inputs):
                if value and value.graph is body and (array := constant_of(value)) is not None:
                    node.replace_input_with(position, Builder(graph).constant(array))
            body.remove(node)
            graph.insert_before(loop, node)
        remove_unused(body)


def _is_invariant(node: ir.Node) -> bool:
    """Whether a node of a body reads only values from outside it, and constants."""
    variables = [value for value in node.inputs if value and not value.is_initializer()]
    is_movable = not subgraphs(node) and not any(value.is_graph_output() for value in node.outputs)
    return is_movable and bool(variables) and all(value.graph is not node.graph for value in variables)


def _loops(graph: ir.Graph) -> list[ir.Node]:
    return [node for node in graph if node.op_type == "Loop"]
