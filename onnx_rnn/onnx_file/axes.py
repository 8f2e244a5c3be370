"""Find the batch and time axes of another exporter's inputs, from how its recurrent nodes and loops read them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import onnx

from onnx_rnn.onnx_file.file import OnnxFile
from onnx_rnn.onnx_file.nodes import (
    INITIAL_C,
    INITIAL_H,
    RECURRENT_OPS,
    X,
    all_graphs,
    attribute,
    inner_nodes,
    optional,
    subgraphs,
)

_Place = tuple[str, int]
"""An input's name, and one of its axes."""


@dataclass(frozen=True)
class Axes:
    batch: int
    time: int | None = None
    """None if only the batch could be followed."""
    is_state: bool = False


def traced_axes(file: OnnxFile) -> dict[str, Axes]:
    """The axes of each input whose rows can be followed to a recurrence. The first one that reads it decides."""
    graph, places = _with_followed_sizes(file)
    found: dict[str, Axes] = {}
    for name, axis, is_state in (read for node in graph.node for read in _reads(node)):
        if len(shape := places.get(name, ())) < 2 or not -len(shape) <= axis < len(shape):
            continue
        step, row = shape[axis], shape[-2 if is_state else axis % len(shape) == 0]
        if row is not None:
            own = step[1] if step and step[0] == row[0] else None
            found.setdefault(row[0], Axes(row[1], None if is_state else own, is_state and own is not None))
    return found


def _with_followed_sizes(file: OnnxFile) -> tuple[onnx.GraphProto, Mapping[str, Sequence[_Place | None]]]:
    """The graph, and for each axis of its tensors the input's axis that it comes from.

    Every size gets a name, fixed ones too, so that 28 steps are told from 28 features.
    """
    model, names = file.light_copy().proto, dict[str, _Place]()
    for graph in all_graphs(model.graph):
        del graph.value_info[:]
        for value in (value for value in graph.output if value.type.HasField("tensor_type")):
            value.type.tensor_type.ClearField("shape")
    fed = {value.name for value in file.inputs}
    for value in (value for value in model.graph.input if value.name in fed):
        for axis, size in enumerate(value.type.tensor_type.shape.dim):
            size.dim_param = f"followed {len(names)}"
            names[size.dim_param] = value.name, axis
    try:
        model = onnx.shape_inference.infer_shapes(model, data_prop=True)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
        return model.graph, {}  # running the file says what is wrong with it
    values = (value for graph in all_graphs(model.graph) for value in (*graph.output, *graph.value_info, *graph.input))
    return model.graph, {
        value.name: [names.get(size.dim_param) for size in value.type.tensor_type.shape.dim] for value in values
    }


def _reads(node: onnx.NodeProto) -> Iterator[tuple[str, int, bool]]:
    """Each tensor that a recurrence reads, its axis of steps or of units, and whether it is an initial state."""
    if node.op_type in RECURRENT_OPS:
        yield optional(node.input, X), int(attribute(node, "layout") == 1), False
        yield from ((optional(node.input, position), -1, True) for position in (INITIAL_H, INITIAL_C))
    elif node.op_type == "Scan" and 0 < (count := attribute(node, "num_scan_inputs", 0)) < len(node.input):
        axes = attribute(node, "scan_input_axes", [0] * count)
        yield from ((name, axis, False) for name, axis in zip(node.input[-count:], axes, strict=False))
        yield from ((name, -1, True) for name in node.input[:-count])
    elif node.op_type == "Loop" and any(map(_carries_floats, subgraphs(node))):
        yield from _steps_picked(node)
        yield from ((name, -1, True) for name in node.input[2:])


def _carries_floats(body: onnx.GraphProto) -> bool:
    """A loop that does not, such as that of `tf.map_fn`, may well run over the rows."""
    floats = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.DOUBLE)
    return any(value.type.tensor_type.elem_type in floats for value in body.input)


def _steps_picked(loop: onnx.NodeProto) -> Iterator[tuple[str, int, bool]]:
    """The tensors from which the body picks by an index that changes."""
    changing = {value.name for body in subgraphs(loop) for value in body.input}
    for node in inner_nodes(loop):
        if node.op_type == "Gather" and optional(node.input, 1) in changing:
            yield node.input[0], attribute(node, "axis", 0), False
        if changing.intersection(node.input):
            changing.update(node.output)
