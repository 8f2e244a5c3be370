"""Turn a graph that reads all of a decoder's input at once into one that reads a single step, and carries a state."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import onnx_ir as ir

from onnx_rnn.edge.decoding.loops import with_marked_loops
from onnx_rnn.edge.decoding.measuring import declare_size
from onnx_rnn.edge.streaming.blame import refusal
from onnx_rnn.edge.streaming.states import add_states
from onnx_rnn.edge.streaming.timed_sizes import TimedSizes, stepping
from onnx_rnn.onnx_file.metadata import TIME
from onnx_rnn.onnx_graph.builder import Builder, subgraphs
from onnx_rnn.onnx_graph.masks import LENGTHS, MOVES, UNPACK
from onnx_rnn.onnx_graph.passes.reshapes import VIEWS
from onnx_rnn.onnx_graph.passes.rules import operand, optional, sweep
from onnx_rnn.onnx_graph.sizes import ONE, Sizes, product


def as_one_step(graph: ir.Graph, tokens: ir.Value, inputs: Sequence[str], outputs: Sequence[str]) -> list[str]:
    """Append an input and an output for each state, and return the states' names.

    `inputs` and `outputs` are the graph's names so far. The input `tokens` has the free size TIME, which becomes 1.
    """
    states = add_states(graph, inputs, outputs, states=(), with_clocks=with_marked_loops(graph) is not None)
    declare_size(tokens, list(map(str, tokens.shape or ())).index(TIME), 1)
    sweep(_skip_moving)(graph, Sizes(graph))
    return states


def step_counts(graph: ir.Graph) -> list[ir.Value]:
    """The inputs that give each row's number of steps along TIME."""
    marked, counts = with_marked_loops(graph), []
    sizes = marked or Sizes(graph)
    for own, value in zip(graph.inputs, (marked.graph if marked else graph).inputs, strict=True):
        readers = list(_readers(value)) if not _has_time(value, sizes) else []
        limiting = [node for node in readers if _is_limit(node, sizes)]
        if limiting and (other := next((node for node in readers if node not in limiting), None)):
            raise refusal(other, "reads the number of the decoder's steps, which is not known until it has finished")
        counts += [own] * bool(limiting)
    return counts


def fix_at_one(graph: ir.Graph, counts: Sequence[ir.Value]) -> None:
    """Replace those inputs by ones."""
    builder = Builder(graph)
    for value in counts:
        assert value.dtype
        readers = list(value.uses())
        ones = builder.op("Expand", np.ones((), value.dtype.numpy()), builder.op("Shape", value))
        for node, position in readers:
            node.replace_input_with(position, ones)


def _readers(value: ir.Value) -> Iterator[ir.Node]:
    for node in value.consumers():
        if node.op_type in (*VIEWS, "Cast"):
            yield from _readers(node.outputs[0])
        elif node.op_type != "Shape":
            yield node


def _is_limit(node: ir.Node, sizes: Sizes) -> bool:
    """Whether the node compares something with the number of steps, or with their positions."""
    if node.op_type == "GreaterOrEqual" and isinstance(sizes, TimedSizes) and node.graph is not sizes.graph:
        return any(node.graph in subgraphs(loop) for loop in sizes.graph if stepping(loop))  # whether a row has ended
    if node.op_type == "Min":
        contents = (sizes.facts(value).content for value in node.inputs)
        return any(TIME in product(content.flat).symbols for content in contents if content is not None)
    return node.op_type.startswith(("Less", "Greater")) and any(_is_positions(one, sizes) for one in node.inputs)


def _is_positions(value: ir.Value | None, sizes: Sizes) -> bool:
    while value and (node := value.producer()) and node.op_type in (*VIEWS, "Cast"):
        value = node.inputs[0]
    return bool(value and (node := value.producer()) and node.op_type == "Range" and _has_time(value, sizes))


def _has_time(value: ir.Value, sizes: Sizes) -> bool:
    return TIME in product(sizes.shape(value) or ()).symbols


def _skip_moving(node: ir.Node, builder: Builder, sizes: Sizes) -> ir.Value | None:
    """In a sequence of one step, a mask has nothing to move."""
    if node.op_type not in MOVES or (sizes.shape(node.inputs[0]) or [None])[0] != ONE:
        return None
    if node.op_type == LENGTHS:
        return builder.cast(builder.op("Squeeze", operand(node), [0]), ir.DataType.INT32)
    if node.op_type == UNPACK and node.attributes.get_int("repeat") and (before := optional(node, 2)):
        return builder.op("Where", builder.op("Unsqueeze", operand(node, 1), [2]), operand(node), before)
    return operand(node)
