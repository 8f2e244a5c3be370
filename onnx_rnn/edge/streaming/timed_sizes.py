"""Shapes in which each clock's number of steps is a free size of its own, and the marks that say where one starts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import onnx_ir as ir

from onnx_rnn.edge.streaming.clocks import Clock, Clocks, clock_symbols, is_clock_size
from onnx_rnn.onnx_graph.builder import Builder
from onnx_rnn.onnx_graph.sizes import ONE, Facts, Size, Sizes

FRAMES = "onnx_rnn.Frames"
"""A temporary op that makes [..., time, ...] into [..., frames, width, ...], by its clock's `Window`."""
OVERLAP = "onnx_rnn.Overlap"
"""A temporary op that adds [..., frames, width] up to [..., time], by its clock's `Spread`."""
REDUCTIONS = {
    **{f"Reduce{how}": how for how in ("Sum", "Mean", "Max", "Min")},
    "GlobalAveragePool": "Mean",
    "GlobalMaxPool": "Max",
}


@dataclass(frozen=True)
class Timed:
    """The mark of a node that starts a clock. The node itself pads nothing: its clock's rule says what to pad."""

    clock: Clock
    axis: int
    """Time in its first input."""
    result_axis: int
    fill: float = 0
    """The value to pad with."""


@dataclass(frozen=True)
class Stepping:
    """The mark of a Loop whose iterations each read their own step of some sequences."""

    clock: Clock
    states: Sequence[int]
    """The places of its carried values, but for those that count iterations."""
    constants: Sequence[ir.Value]
    """What its body reads from outside, other than step by step."""


def timed(node: ir.Node) -> Timed | None:
    return node.meta.get("timed")


def stepping(node: ir.Node) -> Stepping | None:
    return node.meta.get("stepping")


def is_running(node: ir.Node) -> bool:
    """Whether it is marked as a sum, a mean or an extreme over time, which can be kept up from chunk to chunk."""
    return "running" in node.meta


class TimedSizes(Sizes):
    def __init__(self, graph: ir.Graph, clocks: Clocks) -> None:
        super().__init__(graph)
        self.graph, self.clocks = graph, clocks

    def timing(self, value: ir.Value | None) -> tuple[int, Clock] | None:
        """The value's time axis and its clock, if time has an axis of its own."""
        found = [(axis, size) for axis, size in enumerate(self.shape(value) or ()) if clock_symbols(size)]
        if len(found) != 1 or not is_clock_size(found[0][1]):
            return None
        return found[0][0], self.clocks.by_symbol[found[0][1].symbols[0]]

    def follow_from_inputs(self, sizes: Sequence[Size]) -> bool:
        """Whether the sizes are the same for every chunk, and can be read from the inputs."""
        return all(set(size.symbols) <= self.input_symbols and not clock_symbols(size) for size in sizes)

    def as_vector(self, builder: Builder, sizes: Sequence[Size]) -> ir.Value:
        """An int64 vector of sizes that `follow_from_inputs`."""
        places = {size: (x, axis) for x in self.graph.inputs for axis, size in enumerate(self.shape(x) or ())}

        def times(value: ir.Value, symbol: str) -> ir.Value:
            return builder.op("Mul", value, builder.size(*places[Size(1, (symbol,))]))

        parts = [reduce(times, size.symbols, builder.constant(np.array([size.factor], np.int64))) for size in sizes]
        return builder.op("Concat", *parts, axis=0)

    def _of_node(self, node: ir.Node) -> list[Facts]:
        if loop := stepping(node):
            return self._of_loop(node, loop)
        if mark := timed(node):
            return [self._of_timed(node, mark)]
        found = super()._of_node(node)
        if node.op_type in ("Max", "Min") and (steps := self._bounded_steps(node)):
            return [replace(found[0], content=np.array(steps, object))]
        return found

    def _bounded_steps(self, node: ir.Node) -> Size | None:
        """Every layer is given at least one step, so the larger of 1 and the number of steps is that number."""
        contents = [self.facts(value).content for value in node.inputs]
        sizes = {None if content is None or content.ndim else content.item() for content in contents}
        size, *others = (sizes - {ONE} if node.op_type == "Max" else sizes) or {None}
        return size if size and not others and is_clock_size(size) else None

    def _of_timed(self, node: ir.Node, mark: Timed) -> Facts:
        facts = self.facts(node.inputs[0]) if node.domain else super()._of_node(node)[0]
        shape = list(facts.shape or ())
        if node.op_type == FRAMES:
            shape.insert(mark.axis + 1, Size(node.attributes["width"].as_int()))
        elif node.op_type == OVERLAP:
            shape.pop()
        shape[mark.result_axis] = mark.clock.size
        return Facts(facts.dtype, tuple(shape))

    def _of_loop(self, node: ir.Node, loop: Stepping) -> list[Facts]:
        body = node.attributes["body"].as_graph()
        carried = [replace(self.facts(start), content=None) for start in node.inputs[2:]]
        self._facts.update(zip(body.inputs[2:], carried, strict=True))
        elements = map(self.facts, body.outputs[1 + len(carried) :])
        stacks = [Facts(one.dtype, None if one.shape is None else (loop.clock.size, *one.shape)) for one in elements]
        return [*carried, *stacks]
