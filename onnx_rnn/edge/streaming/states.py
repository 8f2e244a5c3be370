"""Turn every state of a model into an input and an output, so that the caller can carry it from chunk to chunk.

The caller feeds zeros for each state at the start of a stream.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace as changed

import numpy as np
import onnx_ir as ir

from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.inputs import InputSpec
from onnx_rnn.core.options import SourceOptions
from onnx_rnn.edge.streaming.blame import layer_name
from onnx_rnn.edge.streaming.causality import Causality, Kind
from onnx_rnn.edge.streaming.clocks import Clock, Clocks
from onnx_rnn.edge.streaming.marking import mark_clocks
from onnx_rnn.edge.streaming.ports import Ports
from onnx_rnn.edge.streaming.queues import Queues
from onnx_rnn.edge.streaming.timed_sizes import REDUCTIONS, TimedSizes, is_running, stepping, timed
from onnx_rnn.edge.streaming.timing import keep_timing, pace_of
from onnx_rnn.onnx_file.metadata import TIME, Pace
from onnx_rnn.onnx_file.nodes import RECURRENT_OPS
from onnx_rnn.onnx_graph.builder import Builder, outer_values, remove_unused, replace
from onnx_rnn.onnx_graph.masks import UNPACK
from onnx_rnn.onnx_graph.nodes import kept_in_empty_rows
from onnx_rnn.onnx_graph.passes.last_step import direction_of
from onnx_rnn.onnx_graph.passes.reshapes import VIEWS
from onnx_rnn.onnx_graph.passes.rules import again, is_filled_with, made_by, operand, optional
from onnx_rnn.onnx_graph.sizes import ONE, Size, convolution_windows


def with_free_time(options: SourceOptions, specs: Sequence[InputSpec]) -> SourceOptions:
    """The options, with shapes added so that each input that streams has a free axis named "time"."""
    if any(TIME in spec.shape for spec in specs):
        return options
    axes = {s.name: axis for s in specs if s.role != "lengths" and (axis := _likely_time_axis(s)) is not None}
    chosen = _streamed_inputs([spec for spec in specs if spec.name in axes], axes)
    if not chosen:
        raise RefusedError("No input has a time axis to stream along. Name it, as in --shape NAME=batch,time,40.")
    shapes = {name.removesuffix(":0"): sizes for name, sizes in options.shape.items()}
    freed = {
        s.name: [TIME if axis == axes[s.name] else size for axis, size in enumerate(s.shape)]
        for s in specs
        if s.name in chosen
    }
    return changed(options, shape=shapes | freed)


def _streamed_inputs(specs: Sequence[InputSpec], time_axes: Mapping[str, int]) -> list[str]:
    """The inputs whose time axis is free or, if there are none, those with the most steps."""
    lengths = {spec.name: spec.shape[time_axes[spec.name]] for spec in specs}
    if free := [name for name, length in lengths.items() if isinstance(length, str)]:
        return free
    # Values of shape [batch, n] are one vector of features for each row, and not a sequence.
    fixed = {spec.name: int(lengths[spec.name]) for spec in specs if len(spec.shape) > 2 or spec.role != "values"}
    return [name for name, length in fixed.items() if length == max(fixed.values())]


def _likely_time_axis(spec: InputSpec) -> int | None:
    """The one free axis other than the batch, even if it comes after the channels. Otherwise the usual one."""
    free = [axis for axis, size in enumerate(spec.shape) if isinstance(size, str) and axis != spec.batch_axis]
    return free[0] if len(free) == 1 and spec.time_axis is not None else spec.time_axis


def add_states(
    graph: ir.Graph, inputs: Sequence[str], outputs: Sequence[str], states: Sequence[str], with_clocks: bool = False
) -> list[str]:
    """Add an input and an output for each state of a simplified graph, and return the new states' names.

    `inputs` and `outputs` are the graph's names so far. `states` are those that the source already passes in and out.
    `with_clocks` admits strides, look-ahead and loops. The finished graph must then go through `declare_timing`.
    """
    sizes, is_marked = TimedSizes(graph, Clocks()), False
    try:  # a graph that streams as it stands is left so, since it then needs no counters
        causality = Causality(graph, sizes)
    except RefusedError:
        if not with_clocks:
            raise
        sizes, is_marked = mark_clocks(graph), True
        causality = Causality(graph, sizes)
    carried = {value for value, name in zip(graph.inputs, inputs, strict=True) if name.removesuffix("_in") in states}
    shapes, paces = (
        list(map(sizes.shape, graph.outputs)),
        _paces(causality, sizes, outputs, states) if is_marked else {},
    )
    editor = _Editor(sizes, [*inputs, *outputs], carried)
    editor.edit(causality)
    if is_marked:
        buffers = [editor.ports.names[value] for value in editor.queues.buffers]
        keep_timing(sizes, shapes, paces, editor.queues.needs_flush, buffers)
    return [editor.ports.names[value] for value in graph.inputs[len(inputs) :]]


def _paces(causality: Causality, sizes: TimedSizes, outputs: Sequence[str], states: Sequence[str]) -> dict[str, Pace]:
    paces = {}
    for name, value in zip(outputs, sizes.graph.outputs, strict=True):
        if timing := sizes.timing(value):
            paces[name] = pace_of(sizes.clocks, timing[1], timing[0])
        elif causality.kind(value) is Kind.FINAL and name.removesuffix("_out") not in states:
            latest = max(_clocks_behind(value, sizes), key=sizes.clocks.first, default=sizes.clocks.root)
            paces[name] = pace_of(sizes.clocks, latest, None)
    return paces


def _clocks_behind(final: ir.Value, sizes: TimedSizes) -> list[Clock]:
    """The clocks of the sequences whose last steps make a final value."""
    pending, seen, clocks = [final], {final}, []
    while pending:
        if timing := sizes.timing(value := pending.pop()):
            clocks.append(timing[1])
        elif (node := value.producer()) and node.op_type != "Shape":
            earlier = [one for one in (*node.inputs, *outer_values(node)) if one and one not in seen]
            seen.update(earlier)
            pending += earlier
    return clocks


class _Editor:
    def __init__(self, sizes: TimedSizes, taken: Iterable[str], carried: set[ir.Value]) -> None:
        self.graph, self.sizes, self.carried = sizes.graph, sizes, carried
        self.ports = Ports(sizes, taken)
        self.queues = Queues(sizes, self.ports)

    def edit(self, causality: Causality) -> None:
        edits = [(edit, node) for node in self.graph if (edit := self._edit_for(node, causality))]
        timings = list(map(self.sizes.timing, self.graph.outputs))
        self.queues.write()
        for edit, node in edits:
            edit(node)
        for position, timing in enumerate(timings):
            if timing:
                self.graph.outputs[position] = self.queues.real_steps(self.graph.outputs[position], *timing)
        remove_unused(self.graph)

    def _edit_for(self, node: ir.Node, causality: Causality) -> Callable[[ir.Node], None] | None:
        """The method that carries what the node must remember, if there is anything."""
        if causality.is_layer(node):
            return self.expose_layer
        if stepping(node):
            return self.expose_loop
        if is_running(node):
            return self.keep_up
        if causality.adds_up_steps(node):
            return self.carry_total
        if causality.takes_last_step(node):
            return self.hold_last_step
        is_causal = node.op_type == "Conv" and causality.kind(node.outputs[0]) is Kind.STEPS and not timed(node)
        return self.expose_history if is_causal else None

    def _clock(self, *values: ir.Value | None) -> Clock:
        return next(filter(None, map(self.sizes.timing, values)))[1]

    def expose_layer(self, node: ir.Node) -> None:
        """Make h and c of a recurrent node or a Scan into states, unless the caller carries them already."""
        builder, is_scan = Builder(self.graph, node.name or ""), node.op_type not in RECURRENT_OPS
        op, widths = builder.op, node.meta["recurrences"][0].cell.state_sizes
        batch = (self.sizes.shape(node.outputs[-1 if is_scan else 0]) or ())[-2]
        first_input, first_output = (0, 0) if is_scan else (5, 1)
        node.resize_inputs(max(len(node.inputs), first_input + len(widths)))
        has_started: ir.Value | None = None
        clock = self._clock(*node.outputs)
        for index, (label, width) in enumerate(zip("hc", widths, strict=False)):
            given, final = node.inputs[first_input + index], node.outputs[first_output + index]
            given = None if given is None or is_filled_with(given, 0) else given
            if given and self._is_carried(given):
                start = given
                self._held(final, clock, start)
            else:
                if given and has_started is None:
                    has_started = self._is_set(node, self.ports.state(node, "started", [batch, ONE]))
                # In the node's own shape, since at one frame a call even a Squeeze shows in the latency.
                start = state = self.ports.state(node, label, [*[ONE] * (not is_scan), batch, Size(width)])
                if given:
                    start = op("Where", has_started, start, given)
                node.replace_input_with(first_input + index, start)
                self.ports.carry(state, self._held(final if is_scan else self._final(node, final, start), clock, start))
            if index == 0 and not is_scan:
                self._continue_repeating(node, start, is_given=given is not None)

    def expose_loop(self, node: ir.Node) -> None:
        """Make the values that a loop carries into states, unless the caller carries them already."""
        loop, op = stepping(node), Builder(self.graph, node.name or "").op
        assert loop
        for number, place in enumerate(loop.states):
            start, final = operand(node, 2 + place), node.outputs[place]
            if self._is_carried(start):
                self._held(final, loop.clock, start)
                continue
            facts = self.sizes.facts(start)
            state = self.ports.state(node, f"state_{number}", facts.shape or (), facts.dtype or ir.DataType.FLOAT)
            if is_filled_with(start, 0):
                start = state
            else:
                flag = self.ports.state(node, "started", _for_each_row(facts.shape or ()))
                start = op("Where", self._is_set(node, flag), state, start)
            node.replace_input_with(2 + place, start)
            self.ports.carry(state, self._held(final, loop.clock, start))

    def hold_last_step(self, node: ir.Node) -> None:
        """Let a chunk with no step give the last step of an earlier chunk."""
        if self.queues.may_be_empty(clock := self._clock(node.inputs[0])):
            (axis, _), facts = self.sizes.timing(node.inputs[0]) or (0, clock), self.sizes.facts(node.inputs[0])
            shape = list(facts.shape or ())
            shape[axis : axis + 1] = [ONE] * (node.op_type == "Slice" or bool(self.sizes.rank(node.inputs[1])))
            state = self.ports.state(node, "last", shape, facts.dtype or ir.DataType.FLOAT)
            self.ports.carry(state, self._held(node.outputs[0], clock, state))

    def keep_up(self, node: ir.Node) -> None:
        """Make a reduction over time cover the earlier chunks too."""
        op, clock, facts = (
            Builder.beside(self.graph, node).op,
            self._clock(node.inputs[0]),
            self.sizes.facts(node.outputs[0]),
        )
        assert facts.shape and facts.dtype
        earlier = self.ports.state(node, "so_far", facts.shape, facts.dtype)
        seen = self.ports.state(node, "steps", _for_each_row(facts.shape), facts.dtype)
        steps = op("Cast", self.queues.count(clock), to=facts.dtype)
        self.ports.carry(seen, total := op("Add", seen, steps))

        def with_earlier(own: ir.Value) -> ir.Value:
            if (how := REDUCTIONS[node.op_type]) == "Sum":
                return op("Add", earlier, own)
            if how == "Mean":
                return op("Add", earlier, op("Mul", op("Sub", own, earlier), op("Div", steps, total)))
            return op("Where", op("Greater", total, steps), op(how, earlier, own), own)

        self.ports.carry(earlier, self._held(self.queues.reroute(node.outputs[0], with_earlier), clock, earlier))

    def carry_total(self, node: ir.Node) -> None:
        """Make a cumulative sum go on from the total of the earlier chunks."""
        op, x = Builder.beside(self.graph, node).op, operand(node)
        facts, timing = self.sizes.facts(node.outputs[0]), self.sizes.timing(node.outputs[0])
        assert facts.shape and facts.dtype and timing
        axis, clock = timing
        earlier = self.ports.state(node, "total", [*facts.shape[:axis], ONE, *facts.shape[axis + 1 :]], facts.dtype)
        self.queues.reroute(node.outputs[0], lambda own: op("Add", earlier, own))
        self.ports.carry(
            earlier, self.queues.unless_empty(clock, op("Add", earlier, op("ReduceSum", x, [axis])), earlier)
        )

    def _held(self, final: ir.Value, clock: Clock, start: ir.Value) -> ir.Value:
        """Make a chunk with no step on the clock give `start` in place of `final`."""
        if not self.queues.may_be_empty(clock):
            return final
        return self.queues.reroute(final, lambda value: self.queues.unless_empty(clock, value, start))

    def _is_carried(self, value: ir.Value) -> bool:
        while node := made_by(value, *VIEWS, "Cast", "Gather", "Slice", "Split", "Transpose"):
            value = operand(node)
        return value in self.carried

    def _is_set(self, node: ir.Node, flag: ir.Value) -> ir.Value:
        """Make a state false only in the first chunk, when the source's own initial state applies."""
        op = Builder(self.graph, node.name or "").op
        self.ports.carry(flag, op("Max", flag, np.asarray(1, np.float32)))
        return op("Greater", flag, np.asarray(0, np.float32))

    def _final(self, node: ir.Node, final: ir.Value, start: ir.Value) -> ir.Value:
        """The state to pass to the next chunk. A row with no real step in this chunk keeps `start`."""
        if not (lengths := optional(node, 4)):
            return final
        # `write_node` made empty rows fall back to the source's initial state, which is wrong after the first chunk.
        for picker in final.consumers():
            for reader in picker.outputs[0].consumers():
                if reader.op_type == "Where" and _is_empty_test(operand(reader), lengths):
                    replace(reader.outputs[0], picker.outputs[0])
        kept = kept_in_empty_rows(Builder(self.graph, node.name or ""), lengths, start, final)
        replace(final, kept)
        (kept.producer() or node).replace_input_with(2, final)
        return kept

    def _continue_repeating(self, node: ir.Node, start: ir.Value, is_given: bool) -> None:
        """Make padding at the start of a chunk repeat the last output of the chunk before."""
        for unpack in [other for other in self.graph if other.op_type == UNPACK and other.attributes.get_int("repeat")]:
            if direction_of(unpack.inputs[0], 0, self.sizes) != (node, 0):
                continue
            is_state = not is_given or len(unpack.inputs) == 3  # otherwise zeros come before the first real step
            before = (
                start if is_state else self.ports.state(node, "output", (self.sizes.shape(unpack.outputs[0]) or ())[1:])
            )
            unpack.resize_inputs(3)
            unpack.replace_input_with(2, before)
            if not is_state:
                last = Builder(self.graph, node.name or "").op("Gather", unpack.outputs[0], np.asarray(-1, np.int64))
                self.ports.carry(before, self.queues.unless_empty(self._clock(unpack.outputs[0]), last, before))

    def expose_history(self, node: ir.Node) -> None:
        """Make the last steps of a causal convolution's input a state, which replaces its padding."""
        facts, windows = self.sizes.facts(node.inputs[0]), convolution_windows(node, self.sizes.shape(node.inputs[1]))
        axis, clock = self.sizes.timing(node.inputs[0]) or (0, self.sizes.clocks.root)
        if axis < 2 or not windows or not (reach := windows[axis - 2].reach):
            return
        assert facts.shape and facts.dtype
        builder = Builder(self.graph, layer_name(node))
        history = self.ports.state(
            node, "history", [*facts.shape[:axis], Size(reach), *facts.shape[axis + 1 :]], facts.dtype
        )
        joined = builder.op("Concat", history, node.inputs[0], axis=axis)
        self.ports.carry(history, self.queues.last_steps(joined, axis, clock, reach))
        pads = [0 if other == axis else window[side] for side in (0, 1) for other, window in enumerate(windows, 2)]
        result = again(builder, node, [joined, *node.inputs[1:]], pads=pads)
        self.sizes.inherit(result, node.outputs[0])
        replace(node.outputs[0], result)


def _for_each_row(shape: Sequence[Size]) -> list[Size]:
    """The shape of one number for each row, which broadcasts to `shape`. Rows can then be reset one by one."""
    return [size if size.symbols else ONE for size in shape]


def _is_empty_test(value: ir.Value, lengths: ir.Value) -> bool:
    widening = made_by(value, "Unsqueeze")
    test = widening and made_by(widening.inputs[0], "Equal")
    return test is not None and test.inputs[0] is lengths and is_filled_with(operand(test, 1), 0)
