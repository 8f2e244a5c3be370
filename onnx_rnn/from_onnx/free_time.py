"""Find the time axis of another exporter's inputs, and free it, so that the model can stream."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace as changed
from functools import partial

import numpy as np
import onnx_ir as ir

from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.inputs import InputSpec
from onnx_rnn.core.options import Dimension, SourceOptions
from onnx_rnn.edge.streaming.states import with_free_time
from onnx_rnn.onnx_file.metadata import TIME
from onnx_rnn.onnx_file.nodes import INITIAL_H, LENGTHS, RECURRENT_OPS
from onnx_rnn.onnx_graph.builder import Builder, remove_unused, replace
from onnx_rnn.onnx_graph.passes.reshapes import VIEWS
from onnx_rnn.onnx_graph.passes.rules import again, index_of, is_filled_with, made_by, operand, optional, sweep
from onnx_rnn.onnx_graph.passes.slices import position_of
from onnx_rnn.onnx_graph.sizes import Size, Sizes, product

_END = np.iinfo(np.int64).max
_OldShapes = dict[ir.Value, list[int | None]]
"""The fixed sizes that each value had before time was freed."""


def free_time(graph: ir.Graph, specs: Sequence[InputSpec]) -> None:
    """Name the axis along which each input streams "time", and its rows "batch" if those are free.

    Where the length was fixed, the reshapes, indices and lengths that hold it are rewritten. Whatever else
    depends on it stays as it is, and the check for causality refuses it.
    """
    sizes = Sizes(graph)
    values = (*graph.inputs, *(value for node in graph for value in node.outputs))
    old = {value: [size.fixed for size in sizes.shape(value) or ()] for value in values}
    shapes = _streamed_shapes(graph, specs, sizes)
    pairs = (
        pair
        for value, shape in zip(graph.inputs, shapes, strict=True)
        for pair in zip(value.shape or (), shape, strict=True)
    )
    lengths = {before for before, after in pairs if after == TIME}
    for value, shape in zip(graph.inputs, shapes, strict=True):
        value.shape = ir.Shape(shape)
    _free_lengths(graph, old)
    if len(lengths) == 1 and isinstance(steps := lengths.pop(), int) and steps > 1:
        # Before the sweep replaces them, each node's input still has its entry in `old`.
        read = {node: old.get(operand(node), []) for node in graph if node.op_type in ("Gather", "Slice")}
        sweep(partial(_reshape_freely, steps, old), partial(_count_from_the_end, read))(graph, Sizes(graph))
    if not any(TIME in spec.shape for spec in specs):
        _refuse_streaming_the_rows(graph)


def _free_lengths(graph: ir.Graph, old: _OldShapes) -> None:
    """Drop lengths that are all the fixed one, and cut those that it limits to the chunk's steps instead."""
    for layer in [node for node in graph if node.op_type in RECURRENT_OPS]:
        steps = next(iter(old.get(operand(layer), ())), None)
        if steps is None or _time_axis(layer.inputs[0], Sizes(graph)) == 1:
            continue
        if (lengths := optional(layer, LENGTHS)) and is_filled_with(lengths, steps):
            layer.replace_input_with(LENGTHS, None)
        elif (least := made_by(lengths, "Min")) and is_filled_with(operand(least, -1), steps):
            builder = Builder.beside(graph, layer)
            count = builder.op("Cast", builder.size(operand(layer), 0), to=ir.DataType.INT32)
            replace(least.outputs[0], again(builder, least, [*least.inputs[:-1], count]))
    remove_unused(graph)


def _refuse_streaming_the_rows(graph: ir.Graph) -> None:
    """Chunks of rows give what the whole does, with no state at all. So no later check would see this wrong guess."""
    sizes = Sizes(graph)
    axes = {_time_axis(node.inputs[0], sizes) for node in graph if node.op_type in RECURRENT_OPS}
    if 1 in axes and 0 not in axes:
        raise RefusedError(
            "The file does not show which axis of its inputs the recurrent layers run along. Name it, as in "
            "--shape NAME=time,batch,40."
        )


def _streamed_shapes(graph: ir.Graph, specs: Sequence[InputSpec], sizes: Sizes) -> list[Sequence[Dimension]]:
    layers = [node for node in graph if node.op_type in RECURRENT_OPS]
    steps, rows = ({shape[axis] for node in layers if (shape := sizes.shape(node.inputs[0]))} for axis in (0, 1))
    states = {_origin(value) for node in layers for value in node.inputs[INITIAL_H:] if value}
    placed = []
    for spec, value in zip(specs, graph.inputs, strict=True):
        shape = sizes.shape(value) or ()
        if value in states and len(shape) > 1:
            spec = changed(spec, batch_axis=len(shape) - 2, time_axis=None)
        elif TIME not in spec.shape and (axes := _read_as_sequence(shape, steps, rows)):
            spec = changed(spec, time_axis=axes[0], batch_axis=axes[1])
        placed.append(with_own_names(spec))
    freed = with_free_time(SourceOptions(), placed).shape
    return [freed.get(spec.name, spec.shape) for spec in placed]


def _read_as_sequence(shape: Sequence[Size], steps: set[Size], rows: set[Size]) -> tuple[int, int] | None:
    """The time axis and the batch axis, if only one choice has the sizes that the recurrent nodes read."""
    axes = range(len(shape))
    fitting = [(t, b) for t in axes for b in axes[:2] if t != b and shape[t] in steps and shape[b] in rows]
    return fitting[0] if len(fitting) == 1 else None


def with_own_names(spec: InputSpec) -> InputSpec:
    """Give each free size but the batch and the time a name of its own. An exporter's may be equal by chance."""
    sizes = (
        size if isinstance(size, int) or size == TIME else f"{spec.name}_axis{axis}"
        for axis, size in enumerate(spec.shape)
    )
    named = changed(spec, shape=tuple(sizes))
    is_free = spec.batch_axis is not None and isinstance(spec.shape[spec.batch_axis], str)
    return named.with_batch("batch") if is_free else named


def _origin(value: ir.Value) -> ir.Value:
    while node := made_by(value, *VIEWS, "Cast", "Gather", "Slice", "Split", "Concat"):
        value = operand(node)
    return value


def _time_axis(value: ir.Value | None, sizes: Sizes) -> int | None:
    return next((axis for axis, size in enumerate(sizes.shape(value) or ()) if TIME in size.symbols), None)


def _reshape_freely(steps: int, old: _OldShapes, node: ir.Node, builder: Builder, sizes: Sizes) -> ir.Value | None:
    """Put -1 in a Reshape's target, at the axis that holds the steps."""
    axis = _time_axis(node.inputs[0], sizes) if node.op_type == "Reshape" else None
    target = old.get(node.outputs[0], [None])
    if axis is None or None in target or not (outer := product((sizes.shape(node.inputs[0]) or ())[:axis]).fixed):
        return None
    pairs = enumerate(zip(target, np.cumprod(np.array(target)).tolist(), strict=True))
    place = next((i for i, (size, total) in pairs if size and size % steps == total % (outer * steps) == 0), None)
    if place is None:
        return None
    freed = [-1 if position == place else size for position, size in enumerate(target)]
    return again(builder, node, [node.inputs[0], builder.constant(np.asarray(freed, np.int64))])


def _count_from_the_end(
    read: dict[ir.Node, list[int | None]], node: ir.Node, builder: Builder, sizes: Sizes
) -> ir.Value | None:
    """Take the last step as step -1, where the graph takes it by its number. `read` has each node's old input shape."""
    pairs = zip(read[node], sizes.shape(node.inputs[0]) or (), strict=False) if node in read else ()
    freed = [(axis, steps) for axis, (steps, size) in enumerate(pairs) if steps and size.symbols]
    if len(freed) != 1:
        return None
    ((axis, steps),) = freed
    if index_of(node, sizes) == (axis, steps - 1):
        return again(builder, node, [node.inputs[0], builder.constant(np.asarray(-1, np.int64))])
    is_last = position_of(node, sizes) == (axis, steps - 1)
    return builder.op("Slice", node.inputs[0], [-1], [_END], [axis]) if is_last else None
