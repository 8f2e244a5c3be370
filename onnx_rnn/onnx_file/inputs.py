"""Work out from an ONNX graph what its inputs mean, so that probes for it can be valid."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
import onnx

from onnx_rnn.core.array import Array
from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.inputs import InputSpec, Role, Vocabulary
from onnx_rnn.core.options import Dimension
from onnx_rnn.onnx_file.axes import Axes, traced_axes
from onnx_rnn.onnx_file.file import OnnxFile
from onnx_rnn.onnx_file.metadata import TIME
from onnx_rnn.onnx_file.nodes import (
    INITIAL_C,
    INITIAL_H,
    LENGTHS,
    LOOP_OPS,
    RECURRENT_OPS,
    X,
    all_graphs,
    attribute,
    optional,
    subgraphs,
)

# For each op, the inputs whose values reach its outputs. None means all.
_KEEPS_VALUES: dict[str, tuple[int, ...] | None] = {
    **dict.fromkeys(("Identity", "Cast", "Reshape", "Squeeze", "Unsqueeze", "Transpose", "Slice", "Split"), (0,)),
    **dict.fromkeys(("Flatten", "Gather", "GatherElements", "GatherND", "Clip", "Pad", "Tile", "Expand"), (0,)),
    **dict.fromkeys(("ReverseSequence", "Compress", "StringConcat", "StringSplit"), (0,)),
    **dict.fromkeys(("SplitToSequence", "SequenceAt"), (0,)),
    **dict.fromkeys(("ScatterElements", "ScatterND"), (0, 2)),
    **dict.fromkeys(("Concat", "Min", "Max")),
    "Where": (1, 2),
}
_KEEPS_SHAPE = ("Identity", "Cast", "DequantizeLinear")
_LENGTH_INPUTS = {("ReverseSequence", 1), *((op, LENGTHS) for op in RECURRENT_OPS)}
_ORDERINGS = ("Less", "LessOrEqual", "Greater", "GreaterOrEqual")

_Use = tuple[onnx.NodeProto, int]
"""A node, and the position among its inputs at which it reads a tensor."""


def declared(value: onnx.ValueInfoProto) -> tuple[str, str, tuple[Dimension, ...] | None]:
    """The name, type and shape of an input or output. A size with neither a number nor a name is "?"."""
    tensor = value.type.tensor_type
    known = tensor.elem_type in onnx.helper.get_all_tensor_dtypes()
    dtype = str(onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)) if known else "unknown"
    dtype = "str" if tensor.elem_type == onnx.TensorProto.STRING else dtype
    shape = tuple(size.dim_value if size.dim_value > 0 else size.dim_param or "?" for size in tensor.shape.dim)
    return value.name, dtype, shape if tensor.HasField("shape") else None


def input_specs(file: OnnxFile) -> list[InputSpec]:
    graph, states, specs = _Graph(file.proto.graph), {f"{name}_in" for name in file.states}, []
    traced = {} if file.metadata and file.metadata.streaming else _with_namesakes(file, traced_axes(file))
    for name, dtype, shape in map(declared, file.inputs):
        if shape is None or dtype == "unknown":
            raise RefusedError(
                f"The input '{name}' of '{file.path}' has no shape, or is no tensor. Give its sizes with --shape."
            )
        uses = graph.uses(name)
        limit = min(graph.table_sizes(uses), default=None)
        is_length = any((node.op_type, position) in _LENGTH_INPUTS for node, position in uses)
        is_length |= np.dtype(dtype).kind in "iu" and len(shape) > 0 and graph.meets_step_number(uses)
        role = _role(np.dtype(dtype), len(shape), limit is not None, is_length)
        sizes = tuple(f"{name}_axis{axis}" if size == "?" else size for axis, size in enumerate(shape))
        batch, time = _axes(shape, graph.readers[name], name in states, traced.get(name))
        vocabulary = _vocabulary(uses) if dtype == "str" else None
        specs.append(
            InputSpec(name, dtype, sizes, role, batch, time, limit, graph.pad_value(uses), vocabulary=vocabulary)
        )
    return specs


def _with_namesakes(file: OnnxFile, traced: dict[str, Axes]) -> dict[str, Axes]:
    """Add the inputs that no recurrence reads, but whose sizes have the names of a sequence's, like a pooling mask."""
    shapes = {name: shape for name, _, shape in map(declared, file.inputs) if shape}
    sequences = [(shapes[n][a.batch], shapes[n][a.time]) for n, a in traced.items() if a.time is not None]
    found = {
        name: Axes(shape.index(rows), shape.index(steps))
        for rows, steps in sequences
        for name, shape in shapes.items()
        if rows != steps and "?" not in (rows, steps) and shape.count(rows) == shape.count(steps) == 1
        if isinstance(rows, str) or isinstance(steps, str)
    }
    return found | traced


def _axes(
    shape: Sequence[Dimension], readers: Sequence[_Use], is_state: bool, traced: Axes | None
) -> tuple[int | None, int | None]:
    """The batch axis and the time axis: by their names, or else by how a recurrence reads the input."""
    if len(shape) < 2:
        return (None, 0) if TIME in shape else (0 if shape else None, None)
    if traced and TIME not in shape and ("batch" not in shape or shape[traced.batch] == "batch"):
        if traced.time is not None or traced.is_state or is_state:
            return traced.batch, None if is_state else traced.time
        return traced.batch, 1 - traced.batch if traced.batch < 2 else None
    positions = {position for node, position in readers if node.op_type in RECURRENT_OPS}
    if positions & {INITIAL_H, INITIAL_C}:  # [directions, batch, units]
        return 1, None
    batch = shape.index("batch") if "batch" in shape else int(X in positions or shape[0] == TIME)
    if TIME in shape:
        return batch, shape.index(TIME)
    return batch, 1 - batch if batch < 2 and not is_state else None


class _Graph:
    """Follows an input's values through a graph, and into the bodies of its loops and branches."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        nodes = [node for inner in all_graphs(graph) for node in (*inner.node, *_entries(inner))]
        self._counters = {
            value.name
            for node in nodes
            if node.op_type == "Loop"
            for body in subgraphs(node)
            for value in body.input[:1]
        }
        constants = {optional(n.output, 0): _constant(n) for n in nodes if n.op_type == "Constant"}
        self._stored = {tensor.name: tensor for inner in all_graphs(graph) for tensor in inner.initializer}
        self._stored |= {name: tensor for name, tensor in constants.items() if tensor is not None}
        self._makers = {name: node for node in nodes for name in node.output}
        self.readers: defaultdict[str, list[_Use]] = defaultdict(list)
        for node in nodes:
            for position, name in enumerate(node.input):
                self.readers[name].append((node, position))

    def uses(self, name: str) -> list[_Use]:
        """The nodes that receive the tensor's own values, however those were moved about."""
        uses, reached = [], [name]
        for current in reached:
            for node, position in self.readers[current]:
                uses.append((node, position))
                if (kept := _KEEPS_VALUES.get(node.op_type, ())) is None or position in kept or self._chooses(node):
                    reached += [output for output in node.output if output not in reached]
        return uses

    def meets_step_number(self, uses: Sequence[_Use]) -> bool:
        """Whether the values are compared with the number of a loop's iteration, as lengths are."""
        others = (optional(node.input, 1 - position) for node, position in uses if node.op_type in _ORDERINGS)
        return any(self._origin(name, ("Cast", "Identity")) in self._counters for name in others)

    def _chooses(self, node: onnx.NodeProto | None) -> bool:
        """Whether the node is a part of `a * cast(c) + b * cast(not c)`, which is tf2onnx's Where."""
        makers = [self._makers.get(name) for name in node.input] if node else []
        if node and node.op_type == "Add":
            return any(maker and maker.op_type == "Mul" and self._chooses(maker) for maker in makers)
        tests = (self._makers.get(optional(one.input, 0)) for one in makers if one and one.op_type == "Cast")
        return node is not None and node.op_type == "Mul" and any(test and test.op_type == "Not" for test in tests)

    def table_sizes(self, uses: Sequence[_Use]) -> Iterator[int]:
        """The size of each table that the values index, and of each one-hot encoding of them."""
        for node, position in uses:
            if (node.op_type, position) == ("Gather", 1):
                table = self._stored.get(self._origin(node.input[0], _KEEPS_SHAPE))
                if table is not None and table.dims:
                    yield table.dims[attribute(node, "axis", 0)]
            elif (node.op_type, position) == ("OneHot", 0):
                yield int(self._scalar(node.input[1]) or 2)
        yield from filter(None, map(self._class_count, _compared_with(uses)))

    def pad_value(self, uses: Sequence[_Use]) -> float | None:
        """The value that the graph tells from all others, as masking does."""
        return next((value for value in map(self._scalar, _compared_with(uses)) if value is not None), None)

    def _origin(self, name: str, through: Collection[str]) -> str:
        seen = {name}
        while (node := self._makers.get(name)) and node.op_type in through and optional(node.input, 0) not in seen:
            seen.add(name := optional(node.input, 0))
        return name

    def _values(self, name: str) -> Array:
        """Empty unless the tensor is stored in the file itself."""
        tensor = self._stored.get(name)
        return np.zeros(0) if tensor is None or tensor.external_data else onnx.numpy_helper.to_array(tensor).ravel()

    def _scalar(self, name: str) -> float | None:
        values = self._values(name)
        return float(values.item()) if values.size == 1 and values.dtype.kind in "biuf" else None

    def _class_count(self, name: str) -> int:
        """N if the tensor is 0, 1, ... N - 1, which a one-hot encoding compares ids with. Otherwise 0."""
        maker = self._makers.get(self._origin(name, ("Reshape", "Unsqueeze", "Cast")))
        if maker and maker.op_type == "Range":
            return int(self._scalar(maker.input[1]) or 0)
        values = self._values(name)
        return len(values) if len(values) > 1 and np.array_equal(values, np.arange(len(values))) else 0


def _constant(node: onnx.NodeProto) -> onnx.TensorProto | None:
    """A Constant's tensor, or its one number as a tensor."""
    number = attribute(node, "value_int", attribute(node, "value_float"))
    tensor: onnx.TensorProto | None = attribute(node, "value")
    return tensor if number is None else onnx.numpy_helper.from_array(np.asarray(number))


def _entries(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    """An Identity from each value that a loop is given to the input of its body that receives it."""
    for loop in (node for node in graph.node if node.op_type in LOOP_OPS):
        first = 2 * (loop.op_type == "Loop")  # a Loop's first two inputs only say how long it runs
        for body in subgraphs(loop):
            pairs = zip(loop.input[first:], body.input[first:], strict=False)
            yield from (onnx.helper.make_node("Identity", [given], [inner.name]) for given, inner in pairs)


def _vocabulary(uses: Sequence[_Use]) -> Vocabulary:
    words = (word for node, _ in uses for word in attribute(node, "keys_strings", ()))
    return Vocabulary.of([word.decode(errors="replace") for word in words if word] or ["a"])


def _compared_with(uses: Sequence[_Use]) -> list[str]:
    return [node.input[1 - position] for node, position in uses if node.op_type == "Equal"]


def _role(dtype: np.dtype[Any], rank: int, indexes_table: bool, is_length: bool) -> Role:
    if dtype.kind == "b":
        return "mask"
    if indexes_table or dtype.kind == "U":
        return "ids"
    if is_length or (dtype.kind in "iu" and rank == 1):
        return "lengths"
    return "values" if dtype.kind == "f" else "ids" if rank else "size"
