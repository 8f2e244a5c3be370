"""Work out from an ONNX graph what its inputs mean, so that probes for it can be valid."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx

from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.inputs import InputSpec, Role
from onnx_rnn.onnx_file.file import OnnxFile
from onnx_rnn.onnx_file.nodes import RECURRENT_OPS, attribute

# For each op, the inputs whose values reach its outputs. None means all.
_KEEPS_VALUES: dict[str, tuple[int, ...] | None] = {
    **dict.fromkeys(("Identity", "Cast", "Reshape", "Squeeze", "Unsqueeze", "Transpose", "Slice", "Split"), (0,)),
    **dict.fromkeys(("Flatten", "Gather", "GatherElements", "GatherND", "Clip", "Pad", "Tile", "Expand"), (0,)),
    **dict.fromkeys(("ReverseSequence", "Compress"), (0,)),
    **dict.fromkeys(("ScatterElements", "ScatterND"), (0, 2)),
    **dict.fromkeys(("Concat", "Min", "Max")),
    "Where": (1, 2),
}
_KEEPS_SHAPE = ("Identity", "Cast", "DequantizeLinear")
_LENGTH_INPUTS = {("ReverseSequence", 1), *((op, 4) for op in RECURRENT_OPS)}


def declared(values: Any) -> Iterator[tuple[str, str, tuple[int | str, ...] | None]]:
    """The name, type and shape of each of a graph's inputs or outputs."""
    for value in values:
        tensor = value.type.tensor_type
        known = tensor.elem_type in onnx.helper.get_all_tensor_dtypes()
        dtype = str(onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)) if known else "unknown"
        shape = tuple(size.dim_value or size.dim_param or "?" for size in tensor.shape.dim)
        yield value.name, dtype, shape if tensor.HasField("shape") else None


def fed_inputs(graph: Any) -> list[Any]:
    stored = {tensor.name for tensor in graph.initializer}
    return [value for value in graph.input if value.name not in stored]


def onnx_specs(file: OnnxFile) -> list[InputSpec]:
    graph = file.proto.graph
    stored = {tensor.name: tensor for tensor in graph.initializer}
    stored |= {node.output[0]: attribute(node, "value") for node in graph.node if node.op_type == "Constant"}
    readers = defaultdict(list)
    tables = {name: tensor.dims for name, tensor in stored.items() if tensor is not None}
    for node in graph.node:
        if node.op_type in _KEEPS_SHAPE and node.input[0] in tables:
            tables[node.output[0]] = tables[node.input[0]]
        for position, name in enumerate(node.input):
            readers[name].append((node, position))

    def scalar(name: str) -> float | None:
        tensor = stored.get(name)
        if tensor is None or np.prod(tensor.dims) != 1 or tensor.external_data:
            return None
        return float(onnx.numpy_helper.to_array(tensor).item())

    ranges = {node.output[0]: node.input[1] for node in graph.node if node.op_type == "Range"}
    for node in graph.node:
        if node.op_type in ("Reshape", "Unsqueeze", "Cast") and node.input[0] in ranges:
            ranges[node.output[0]] = ranges[node.input[0]]

    def classes(name: str) -> int:
        """How many there are, if this is the tensor 0, 1, 2, ... that a one-hot encoding compares ids with."""
        if name in ranges:
            return int(scalar(ranges[name]) or 0)
        if (tensor := stored.get(name)) is None or tensor.external_data:
            return 0
        values = onnx.numpy_helper.to_array(tensor).ravel()
        return len(values) if len(values) > 1 and np.array_equal(values, np.arange(len(values))) else 0

    specs = []
    for name, dtype, shape in declared(fed_inputs(graph)):
        if shape is None or dtype in ("unknown", "object"):
            raise RefusedError(f"The input '{name}' of '{file.path}' has no shape or no numeric type. Declare both.")
        uses, pending = [], [name]
        for current in pending:
            for node, position in readers[current]:
                uses.append((node, position))
                if (kept := _KEEPS_VALUES.get(node.op_type, ())) is None or position in kept:
                    pending += [output for output in node.output if output not in pending]
        indexed = [node for node, position in uses if (node.op_type, position) == ("Gather", 1)]
        limits = [tables[n.input[0]][attribute(n, "axis", 0)] for n in indexed if tables.get(n.input[0])]
        limits += [int(scalar(node.input[1]) or 2) for node, at in uses if (node.op_type, at) == ("OneHot", 0)]
        compared = [node.input[1 - position] for node, position in uses if node.op_type == "Equal"]
        limits += filter(None, map(classes, compared))
        is_length = any((node.op_type, position) in _LENGTH_INPUTS for node, position in uses)
        role = _role(np.dtype(dtype), len(shape), bool(limits), is_length)
        is_time_major = any(node.op_type in RECURRENT_OPS and position == 0 for node, position in readers[name])
        batch = shape.index("batch") if "batch" in shape else int(is_time_major) if shape else None
        time = 1 - batch if len(shape) > 1 and batch in (0, 1) else None
        if any(node.op_type in RECURRENT_OPS and position > 4 for node, position in readers[name]):
            batch, time = 1, None  # a state, [directions, batch, units]
        # Other converters give each free size a name of its own, though the batch is the same for all inputs.
        sizes = [
            size
            if isinstance(size, int)
            else "batch"
            if axis == batch
            else f"{name}_axis{axis}"
            if size == "?"
            else size
            for axis, size in enumerate(shape)
        ]
        pad = next((value for value in map(scalar, compared) if value is not None), None)
        specs.append(InputSpec(name, dtype, tuple(sizes), role, batch, time, min(limits, default=None), pad))
    return specs


def _role(dtype: np.dtype[Any], rank: int, indexes_table: bool, is_length: bool) -> Role:
    if dtype.kind == "b":
        return "mask"
    if indexes_table:
        return "ids"
    if is_length or (dtype.kind in "iu" and rank == 1):
        return "lengths"
    return "values" if dtype.kind == "f" else "ids" if rank else "size"
