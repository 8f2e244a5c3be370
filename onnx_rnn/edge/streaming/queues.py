"""Write what lets the marked nodes take chunks of any length: buffers for the steps that wait, and their counters.

ONNX Runtime aborts on a GRU with no steps, and other ops misread an empty axis. So where a chunk gives no step, a
sequence holds one filler step instead. Each clock has a count of its real steps. While that is 0 the states stay as
they are, and the filler is cut from the outputs.

Every state starts as zeros and has a fixed shape. Counters stay small, so float32 holds them exactly.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import onnx_ir as ir

from onnx_rnn.core.errors import RefusedError
from onnx_rnn.edge.streaming.clocks import Clock, Mirror, Spread, Window
from onnx_rnn.edge.streaming.ports import Ports
from onnx_rnn.edge.streaming.timed_sizes import FRAMES, OVERLAP, Timed, TimedSizes, timed
from onnx_rnn.onnx_file.metadata import FLUSH
from onnx_rnn.onnx_graph.builder import Builder, Operand, replace
from onnx_rnn.onnx_graph.passes.rules import operand
from onnx_rnn.onnx_graph.sizes import ONE, Size

_END = np.iinfo(np.int64).max


@dataclass(frozen=True)
class _Reading:
    """How a clock reads a sequence of a parent, once a buffer of `capacity` earlier steps is put before that."""

    capacity: int
    select: Callable[[ir.Value, int], ir.Value]
    """Given those steps and their axis, it picks the ones to use in this chunk."""


class Queues:
    def __init__(self, sizes: TimedSizes, ports: Ports) -> None:
        self.graph, self.sizes, self.ports, self.clocks = sizes.graph, sizes, ports, sizes.clocks
        self.builder = Builder(self.graph, "stream")
        self.op = self.builder.op
        self._marks = {node: mark for node in self.graph if (mark := timed(node))}
        self._inputs = {value: timing[0] for value in self.graph.inputs if (timing := sizes.timing(value))}
        self._counts: dict[Clock, ir.Value] = {}
        self._readings: dict[tuple[Clock, Clock], _Reading] = {}
        self._spans: dict[tuple[ir.Value, Clock, float], ir.Value] = {}
        self.buffers: list[ir.Value] = []
        self.needs_flush = any(self.clocks.delay(mark.clock) for mark in self._marks.values())

    def write(self) -> None:
        """Complete the marked nodes. After that, `count` knows every clock."""
        if self.needs_flush:  # a flush may come with no steps
            for value, axis in self._inputs.items():
                self.reroute(value, partial(self._with_filler, axis=axis))
            self.count(self.clocks.root)
        for node, mark in self._marks.items():
            self.op = Builder.beside(self.graph, node).op
            if isinstance(rule := mark.clock.rule, Spread):
                self._write_spread(node, mark, rule)
            else:
                self._write_window(node, mark)
        self.op = self.builder.op

    def may_be_empty(self, clock: Clock) -> bool:
        return self.needs_flush or clock is not self.clocks.root

    def count(self, clock: Clock) -> ir.Value:
        """The number of real steps in this chunk, as an int64 vector of one element."""
        if clock is self.clocks.root and clock not in self._counts:
            self._counts[clock] = self._length(*next(iter(self._inputs.items())))
        return self._counts[clock]

    def unless_empty(self, clock: Clock, new: ir.Value, old: Operand) -> ir.Value:
        """`new`, or `old` if this chunk has no step on the clock."""
        if not self.may_be_empty(clock):
            return new
        return self.op("Where", self.op("Squeeze", self.op("Greater", self.count(clock), [0])), new, old)

    def last_steps(self, joined: ir.Value, axis: int, clock: Clock, size: int) -> ir.Value:
        """The next value of a buffer of `size` steps. `joined` is the buffer and then a sequence on the clock."""
        if not self.may_be_empty(clock):
            return self.op("Slice", joined, [-size], [_END], [axis])
        return self.op("Slice", joined, self.count(clock), self.op("Add", self.count(clock), [size]), [axis])

    def real_steps(self, value: ir.Value, axis: int, clock: Clock) -> ir.Value:
        return self.op("Slice", value, [0], self.count(clock), [axis]) if self.may_be_empty(clock) else value

    def reroute(self, value: ir.Value, through: Callable[[ir.Value], ir.Value]) -> ir.Value:
        """Make all that reads `value` so far read what `through` makes of it."""
        stand_in = ir.Value(type=value.type, shape=value.shape)
        new = through(stand_in)
        self.sizes.inherit(new, value)
        replace(value, new)
        stand_in.replace_all_uses_with(value)
        return new

    def _length(self, value: ir.Value, axis: int) -> ir.Value:
        return self.op("Gather", self.op("Shape", value), [axis])

    def _padded(self, value: ir.Value, rank: int, axis: int, after: Operand, fill: Operand = None) -> ir.Value:
        place = [int(position == rank + axis) for position in range(2 * rank)]
        return self.op("Pad", value, self.op("Mul", after, place), fill)

    def _with_filler(self, x: ir.Value, axis: int) -> ir.Value:
        """Not by Pad, which ONNX Runtime lacks for 16-bit samples."""
        op, is_time = self.op, np.arange(len(x.shape or ())) == axis
        shape = op("Where", is_time, op("Max", op("Sub", [1], self._length(x, axis)), [0]), op("Shape", x))
        return op("Concat", x, op("Expand", self._scalar(0, x), shape), axis=axis)

    @cached_property
    def _flush(self) -> ir.Value:
        """1 in the last chunk, and otherwise 0."""
        if FLUSH in self.ports.taken:
            raise RefusedError(
                f"The model cannot stream: it needs the name '{FLUSH}' for a state of its own. Rename it."
            )
        state = self.ports.named(FLUSH, [ONE])
        self.ports.carry(state, flag := self.op("Min", state, np.asarray(1, np.float32)))
        return self.op("Cast", flag, to=ir.DataType.INT64)

    def _at_flush(self, steps: int) -> ir.Value:
        return self.op("Mul", self._flush, [steps])

    @cached_property
    def _has_started(self) -> ir.Value:
        state = self.ports.named("started", [ONE])
        self.ports.carry(state, self.op("Max", state, np.asarray(1, np.float32)))
        return self.op("Greater", state, np.asarray(0, np.float32))

    def _counter(self, node: ir.Node) -> tuple[ir.Value, Callable[[ir.Value], None]]:
        """A whole number that is carried, and the function that sets its next value."""
        state = self.ports.state(node, "position", [ONE])
        number = self.op("Cast", state, to=ir.DataType.INT64)
        return number, lambda following: self.ports.carry(state, self.op("Cast", following, to=ir.DataType.FLOAT))

    def _buffer(self, node: ir.Node, like: ir.Value, axis: int, size: int) -> ir.Value:
        facts = self.sizes.facts(like)
        assert facts.shape and facts.dtype
        shape = [*facts.shape[:axis], Size(size), *facts.shape[axis + 1 :]]
        self.buffers.append(self.ports.state(node, "pending", shape, facts.dtype))
        return self.buffers[-1]

    def _scalar(self, number: float, like: ir.Value) -> ir.Value:
        dtype = (self.sizes.facts(like).dtype or ir.DataType.FLOAT).numpy()
        lowest = np.iinfo(dtype).min if dtype.kind in "iu" else -np.inf
        return self.builder.constant(np.asarray(max(number, lowest), dtype))

    def _write_window(self, node: ir.Node, mark: Timed) -> None:
        if mark.clock not in self._counts:
            if isinstance(rule := mark.clock.rule, Mirror):
                self._count_mirror(node, mark.clock, rule)
            elif isinstance(rule, Window):
                self._count_windows(node, mark.clock, rule)
        if (key := (operand(node), mark.clock, mark.fill)) not in self._spans:
            self._spans[key] = self._span(node, mark)
        node.replace_input_with(0, span := self._spans[key])
        if node.op_type in ("Identity", FRAMES):
            result = self._frames(span, mark) if node.op_type == FRAMES else span
            self.sizes.inherit(result, node.outputs[0])
            replace(node.outputs[0], result)

    def _span(self, node: ir.Node, mark: Timed) -> ir.Value:
        """The steps, old and new, that this chunk's windows cover."""
        x, axis, rule = operand(node), mark.axis, mark.clock.rule
        _, parent = self.sizes.timing(x) or (axis, self.clocks.root)
        reading, after = self._readings[mark.clock, parent], rule.after if isinstance(rule, Window) else 0
        joined = self.real_steps(x, axis, parent) if after > 0 else x
        if reading.capacity:
            earlier = buffer = self._buffer(node, x, axis, reading.capacity)
            if mark.fill and isinstance(rule, Window) and rule.before > 0:
                earlier = self.op("Where", self._has_started, buffer, self._scalar(mark.fill, x))
            joined = self.op("Concat", earlier, joined, axis=axis)
            self.ports.carry(buffer, self.last_steps(joined, axis, parent, reading.capacity))
        if after > 0:
            joined = self._padded(joined, self.sizes.rank(x) or 0, axis, [after], self._scalar(mark.fill, x))
        return reading.select(joined, axis)

    def _count_windows(self, node: ir.Node, clock: Clock, window: Window) -> None:
        """Each parent's counter says where the next window starts, from where it starts in the first chunk."""
        op, (width, stride, before, after) = self.op, (window.width, window.stride, window.before, window.after)
        needed = max(width - 1 - min(after, 0), before, int(after > 0))
        capacities = {p: self.clocks.lead(p, clock) if len(clock.parents) > 1 else needed for p in clock.parents}
        counters = {p: self._counter(node) for p in clock.parents if capacities[p] or len(clock.parents) == 1}
        ahead = {p: op("Sub", self.count(p), counters[p][0]) if p in counters else self.count(p) for p in clock.parents}
        fewest = op("Min", *ahead.values()) if len(ahead) > 1 else ahead[clock.parents[0]]
        room = op("Add", fewest, [before + min(after, 0) - width + stride])
        room = op("Max", op("Add", room, self._at_flush(after)) if after > 0 else room, [0])
        count = self._counts[clock] = op("Div", room, [stride])
        used = op("Mul", count, [stride])
        length = op("Max", op("Add", used, [width - stride]), [width])
        for parent, capacity in capacities.items():
            start: Operand = [0]
            if parent in counters:
                offset, carry = counters[parent]
                carry(op("Sub", used, ahead[parent]))
                start = op("Mul", op("Add", offset, [capacity - before]), op("Min", count, [1]))
            self._readings[clock, parent] = _Reading(capacity, partial(self._cut, start, op("Add", start, length)))

    def _cut(self, start: Operand, stop: ir.Value, steps: ir.Value, axis: int) -> ir.Value:
        return self.op("Slice", steps, start, stop, [axis])

    def _count_mirror(self, node: ir.Node, clock: Clock, mirror: Mirror) -> None:
        """Nothing comes out until the steps to reflect are there. The counter counts up to that many."""
        op, (parent,), capacity = self.op, clock.parents, max(mirror.before, mirror.after) + 1
        seen, carry = self._counter(node)
        needed = [mirror.needs(is_flushed=False)]
        carry(seen_now := op("Min", op("Add", seen, self.count(parent)), needed))
        was_open, is_open = (op("Div", number, needed) for number in (seen, seen_now))
        first, last = op("Sub", [capacity], seen), op("Add", self.count(parent), [capacity - 1])
        start = op("Sub", [capacity], op("Mul", op("Sub", [1], was_open), op("Add", seen, [mirror.before])))
        stop = op("Add", last, op("Add", self._at_flush(mirror.after), [1]) if mirror.after else [1])
        count = self._counts[clock] = op("Mul", op("Sub", stop, start), is_open)
        places = op("Add", self._range(op("Max", count, [1]), 1), start)
        places = op("Max", places, self._images(places, first, -1, mirror))
        places = op("Max", op("Min", places, self._images(places, last, 1, mirror)), [0])
        self._readings[clock, parent] = _Reading(capacity, lambda steps, axis: op("Gather", steps, places, axis=axis))

    def _images(self, places: ir.Value, end: ir.Value, outwards: int, mirror: Mirror) -> ir.Value:
        """The step that each place beyond `end` is a copy of."""
        if mirror.mode == "edge":
            return end
        twice = self.op("Add", end, self.op("Add", end, [outwards]) if mirror.mode == "symmetric" else end)
        return self.op("Sub", twice, places)

    def _range(self, stop: ir.Value, step: int) -> ir.Value:
        return self.op("Range", np.asarray(0, np.int64), self.op("Squeeze", stop), np.asarray(step, np.int64))

    def _frames(self, span: ir.Value, mark: Timed) -> ir.Value:
        op, window = self.op, mark.clock.rule
        assert isinstance(window, Window)
        starts = self._range(op("Max", op("Mul", self.count(mark.clock), [window.stride]), [1]), window.stride)
        places = op("Add", op("Unsqueeze", starts, [1]), list(range(window.width)))
        return op("Gather", span, places, axis=mark.axis)

    def _write_spread(self, node: ir.Node, mark: Timed, spread: Spread) -> None:
        """Add what earlier chunks left over to the start of the node's result, and hold back its end in turn."""
        op, axis, (parent,), result = self.op, mark.result_axis, mark.clock.parents, node.outputs[0]
        finished = op("Mul", self.count(parent), [spread.stride])
        count = op("Add", finished, self._at_flush(spread.overlap)) if spread.overlap else finished
        self._counts[mark.clock], rank = count, self.sizes.rank(result) or 0
        if node.op_type == OVERLAP:
            self.sizes.inherit(total := self._overlapped(operand(node), rank, spread), result)
            replace(result, total)
            result = total

        def completed(steps: ir.Value) -> ir.Value:
            if spread.overlap:
                buffer = self._buffer(node, result, axis, spread.overlap)
                earlier = self._padded(buffer, rank, axis, op("Max", finished, [spread.stride]))
                steps = op("Add", self.unless_empty(parent, steps, self._scalar(0, result)), earlier)
                self.ports.carry(buffer, op("Slice", steps, finished, op("Add", finished, [spread.overlap]), [axis]))
            return op("Slice", steps, [0], op("Max", count, [1]), [axis])

        self.reroute(result, completed)

    def _overlapped(self, frames: ir.Value, rank: int, spread: Spread) -> ir.Value:
        """Cut each frame into pieces of one stride, and add the n-th pieces n strides later."""
        op, stride, width = self.op, spread.stride, spread.stride + spread.overlap
        starts, outer = range(0, width, stride), [0] * (rank - 1)
        pieces = [
            op(
                "Pad",
                op("Slice", frames, [start], [start + stride], [rank]),
                [*outer, index, 0, *outer, len(starts) - 1 - index, max(start + stride - width, 0)],
            )
            for index, start in enumerate(starts)
        ]
        total = op("Reshape", op("Sum", *pieces), [*outer, -1])
        return op("Slice", total, [0], [-spare], [rank - 1]) if (spare := -width % stride) else total
