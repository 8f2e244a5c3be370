"""Work out how many times a loop runs, and which of its values are counters or never change."""

from __future__ import annotations

from functools import cached_property

import numpy as np
import tensorflow as tf

from onnx_rnn.from_tensorflow.graph.building import Ops
from onnx_rnn.from_tensorflow.graph.constants import constant_value, static_shapes
from onnx_rnn.from_tensorflow.graph.graph import Graph
from onnx_rnn.from_tensorflow.lift.cells.columns import NoMatch
from onnx_rnn.from_tensorflow.lift.frames import Loop
from onnx_rnn.from_tensorflow.lift.sizes import Sizes


class Iterations:
    def __init__(self, graph: Graph, loop: Loop) -> None:
        self.graph, self.loop, self.ops = graph, loop, Ops(graph, loop.name)
        step = loop.step
        self.invariants = loop.captured | {
            one.current: one.initial for one in loop.carried if step.outputs[one.next] == one.current
        }
        self.counters: dict[str, str] = {}
        """For each integer that goes up by one, its first value."""
        for one in loop.carried:
            node = step.maker(step.outputs[one.next])
            if node.op in ("Add", "AddV2") and one.current in node.inputs and step.dtype(one.current) == tf.int32:
                increment = step.maker(node.inputs[node.inputs[0] == one.current]).value
                if increment is not None and increment.ndim == 0 and increment == 1:
                    self.counters[one.current] = one.initial
        self.stops_at_longest = False
        self.lengths: str | None = None
        """The rows' lengths. The caller sets them if steps past the longest row change nothing."""

    def is_step_number(self, tensor: str) -> bool:
        return tensor in self.counters and bool(constant_value(self.graph, self.counters[tensor]) == 0)

    @cached_property
    def bounds(self) -> list[str]:
        """Tensors of the outer graph whose minimum is the number of iterations. Raises NoMatch if there are none."""
        step, pending, bounds = self.loop.step, [self.loop.step.outputs["condition"]], []
        while pending:
            node = step.maker(pending.pop())
            counter, limit = node.inputs if node.op == "Less" else ("", "")
            if node.op == "LogicalAnd":
                pending += node.inputs
            elif counter in self.counters and all(
                n.op != "Placeholder" or n.output() in self.invariants for n in step.ancestors([limit])
            ):
                (outer,) = self.graph.copy_from(step, [limit], self.invariants)
                bounds += (
                    self._limits(outer)
                    if self.is_step_number(counter)
                    else [self.ops.plain("Sub", outer, self.counters[counter])]
                )
            else:
                raise NoMatch("the number of its steps depends on what it computes")
        return list(dict.fromkeys(bounds))

    def _limits(self, bound: str) -> list[str]:
        """Split up `min(time, max(1, longest))`, the bound of `dynamic_rnn`. Stopping at `longest` only saves time."""
        node = self.graph.maker(bound)
        if node.op == "Minimum":
            return [limit for tensor in node.inputs for limit in self._limits(tensor)]
        if (
            node.op == "Maximum"
            and (others := [t for t in node.inputs if constant_value(self.graph, t) != 1]) != node.inputs
        ):
            return self._limits((others or node.inputs)[0])  # no recurrent node runs on an empty sequence
        if self.lengths and node.op == "Max" and node.inputs[0] == self.lengths:
            self.stops_at_longest = True
            return []
        return [bound]

    def count(self) -> str:
        if not self.bounds:
            raise NoMatch("it runs for as long as its longest row")
        count = self.bounds[0]
        for bound in self.bounds[1:]:
            count = self.ops.plain("Minimum", count, bound)
        return count

    def is_count(self, size: str) -> bool:
        sizes = self._sizes(size)
        return {sizes.of_scalar(bound) for bound in self.bounds} == {sizes.of_scalar(size)}

    def _sizes(self, tensor: str) -> Sizes:
        return Sizes(self.graph, static_shapes(self.graph, [tensor, *self.bounds]))

    def _inputs_of(self, tensors: list[str]) -> set[str]:
        return {node.name for node in self.graph.ancestors(tensors) if node.op == "Placeholder"}

    def values_of(self, counter: str) -> str:
        return self.ops.plain("AddV2", self.ops.range(self.count()), self.counters[counter])

    def final_value(self, counter: str) -> str:
        if self.stops_at_longest:
            raise NoMatch("its count of steps is used afterwards")
        return self.ops.plain("AddV2", self.count(), self.counters[counter])

    def first_steps(self, sequence: str, source: str, axis: int) -> str:
        """Cut `sequence` to the steps that the loop reads. It is `source` with `axis` moved to the front."""
        sizes = self._sizes(source)
        length, limits = sizes.of_axis(source, axis), {sizes.of_scalar(bound) for bound in self.bounds}
        # A mask that is made from the sequence's own input has the sequence's length.
        is_own_mask = self.graph.dtype(source).is_bool and self._inputs_of([source]) & self._inputs_of(self.bounds)
        if limits == {length} or (is_own_mask and all(isinstance(key, tuple) for key in limits)):
            return sequence
        rank = len(sizes.shapes[source] or ())
        if not rank:
            raise NoMatch("the rank of its input is not known")
        size = self.ops.concat(
            [self.ops.stack([self.count()]), self.graph.add_constant("rest", np.full(rank - 1, -1, np.int32))], 0
        )
        begin = self.ops.integers([0] * rank)
        return self.graph.add(
            f"{self.loop.name}/Slice", "Slice", [sequence, begin, size], T=self.graph.dtype(source), Index=tf.int32
        ).output()
