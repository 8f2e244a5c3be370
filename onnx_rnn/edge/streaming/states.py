"""Turn every state of a model into an input and an output, so that the caller can carry it from chunk to chunk.

The caller feeds zeros for each state at the start of a stream.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace as changed

import numpy as np
import onnx_ir as ir

from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.inputs import InputSpec
from onnx_rnn.core.options import SourceOptions
from onnx_rnn.edge.streaming.blame import layer_name, refusal
from onnx_rnn.edge.streaming.causality import Causality, Kind
from onnx_rnn.onnx_file.metadata import TIME
from onnx_rnn.onnx_file.nodes import RECURRENT_OPS
from onnx_rnn.onnx_graph.builder import Builder, remove_unused, replace
from onnx_rnn.onnx_graph.masks import UNPACK
from onnx_rnn.onnx_graph.nodes import kept_in_empty_rows
from onnx_rnn.onnx_graph.passes.last_step import direction_of
from onnx_rnn.onnx_graph.passes.reshapes import VIEWS
from onnx_rnn.onnx_graph.passes.rules import again, is_filled_with, made_by, operand, optional
from onnx_rnn.onnx_graph.sizes import ONE, Size, Sizes, convolution_windows

_END = np.iinfo(np.int64).max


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


def add_states(graph: ir.Graph, inputs: Sequence[str], outputs: Sequence[str], states: Sequence[str]) -> list[str]:
    """Add an input and an output for each state of a simplified graph, and return the new states' names.

    `inputs` and `outputs` are the graph's names so far. `states` are those that the source already passes in and out.
    """
    sizes = Sizes(graph)
    causality = Causality(graph, sizes)
    carried = {value for value, name in zip(graph.inputs, inputs, strict=True) if name.removesuffix("_in") in states}
    editor = _Editor(graph, sizes, [*inputs, *outputs], carried)
    layers = {node for node in graph if causality.is_layer(node)}
    for node in list(graph):
        if node in layers:
            editor.expose_layer(node)
        elif node.op_type == "Conv" and causality.kind(node.outputs[0]) is Kind.STEPS:
            editor.expose_history(node, causality.time_axis(node.outputs[0]) or 0)
    remove_unused(graph)
    return editor.names


class _Editor:
    def __init__(self, graph: ir.Graph, sizes: Sizes, taken: Iterable[str], carried: set[ir.Value]) -> None:
        self.graph, self.sizes, self.carried = graph, sizes, carried
        self.taken = {re.sub(r"_(in|out)$", "", name) for name in taken}
        self.names: list[str] = []

    def state(
        self, node: ir.Node, label: str, shape: Sequence[Size], dtype: ir.DataType = ir.DataType.FLOAT
    ) -> ir.Value:
        """Add an input for a new state. Append its next value to the graph's outputs before adding another."""
        if any(size.declared is None or not set(size.symbols) <= self.sizes.input_symbols for size in shape):
            raise refusal(node, "has a state whose shape does not follow from the inputs' sizes, which --shape can fix")
        layer = layer_name(node).rpartition("/")[2] if node.op_type == "Conv" else layer_name(node)
        name = stem = re.sub(r"\W+", "_", f"{layer}_{label}")
        while name in self.taken:
            name = f"{stem}_{len(self.taken)}" if name == stem else f"{name}_"
        self.taken.add(name)
        self.names.append(name)
        value = ir.Value(name=f"{name}_in", type=ir.TensorType(dtype), shape=ir.Shape([s.declared for s in shape]))
        self.graph.inputs.append(value)
        return value

    def expose_layer(self, node: ir.Node) -> None:
        """Make h and c of a recurrent node or a Scan into states, unless the caller carries them already."""
        builder, is_scan = Builder(self.graph, node.name or ""), node.op_type not in RECURRENT_OPS
        op, widths = builder.op, node.meta["recurrences"][0].cell.state_sizes
        batch = (self.sizes.shape(node.outputs[-1 if is_scan else 0]) or ())[-2]
        first_input, first_output = (0, 0) if is_scan else (5, 1)
        node.resize_inputs(max(len(node.inputs), first_input + len(widths)))
        has_started: ir.Value | None = None
        for index, (label, width) in enumerate(zip("hc", widths, strict=False)):
            given, final = node.inputs[first_input + index], node.outputs[first_output + index]
            given = None if given is None or is_filled_with(given, 0) else given
            if given and self._is_carried(given):
                start = given
            else:
                if given and has_started is None:
                    has_started = self._has_started(node, batch)
                # In the node's own shape, since at one frame a call even a Squeeze shows in the latency.
                start = self.state(node, label, [*[ONE] * (not is_scan), batch, Size(width)])
                if given:
                    start = op("Where", has_started, start, given)
                node.replace_input_with(first_input + index, start)
                self.graph.outputs.append(final if is_scan else self._final(node, final, start))
            if index == 0 and not is_scan:
                self._continue_repeating(node, start, is_given=given is not None)

    def _is_carried(self, value: ir.Value) -> bool:
        while node := made_by(value, *VIEWS, "Cast", "Gather", "Slice", "Split", "Transpose"):
            value = operand(node)
        return value in self.carried

    def _has_started(self, node: ir.Node, batch: Size) -> ir.Value:
        """Add a state that is false only in the first chunk, when the source's own initial state applies."""
        flag, op = self.state(node, "started", [batch, ONE]), Builder(self.graph, node.name or "").op
        self.graph.outputs.append(op("Max", flag, np.asarray(1, np.float32)))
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
            before = start if is_state else self.state(node, "output", (self.sizes.shape(unpack.outputs[0]) or ())[1:])
            unpack.resize_inputs(3)
            unpack.replace_input_with(2, before)
            if not is_state:
                last = Builder(self.graph, node.name or "").op("Gather", unpack.outputs[0], np.asarray(-1, np.int64))
                self.graph.outputs.append(last)

    def expose_history(self, node: ir.Node, axis: int) -> None:
        """Make the last steps of a causal convolution's input a state, which replaces its padding."""
        facts, windows = self.sizes.facts(node.inputs[0]), convolution_windows(node, self.sizes.shape(node.inputs[1]))
        if axis < 2 or not windows or not (reach := windows[axis - 2].reach):
            return
        assert facts.shape and facts.dtype
        builder = Builder(self.graph, layer_name(node))
        history = self.state(node, "history", [*facts.shape[:axis], Size(reach), *facts.shape[axis + 1 :]], facts.dtype)
        joined = builder.op("Concat", history, node.inputs[0], axis=axis)
        self.graph.outputs.append(builder.op("Slice", joined, [-reach], [_END], [axis]))
        pads = [0 if other == axis else window[side] for side in (0, 1) for other, window in enumerate(windows, 2)]
        result = again(builder, node, [joined, *node.inputs[1:]], pads=pads)
        self.sizes.inherit(result, node.outputs[0])
        replace(node.outputs[0], result)


def _is_empty_test(value: ir.Value, lengths: ir.Value) -> bool:
    widening = made_by(value, "Unsqueeze")
    test = widening and made_by(widening.inputs[0], "Equal")
    return test is not None and test.inputs[0] is lengths and is_filled_with(operand(test, 1), 0)
