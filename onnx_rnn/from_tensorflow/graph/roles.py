"""Work out what each input of a graph means, so that probes hold valid values and ONNX dimensions get names."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from onnx_rnn.core.inputs import InputSpec, Role, Vocabulary
from onnx_rnn.core.options import Dimension, SourceOptions
from onnx_rnn.from_tensorflow.graph.categories import landmarks
from onnx_rnn.from_tensorflow.graph.columns import column_count, source_columns
from onnx_rnn.from_tensorflow.graph.constants import constant_value, fixed_count, slice_index
from onnx_rnn.from_tensorflow.graph.graph import LOOKUP, Graph, Node, Reader, plain_name
from onnx_rnn.from_tensorflow.graph.prepare import Prepared
from onnx_rnn.from_tensorflow.graph.scaling import input_scaling, strides_after
from onnx_rnn.from_tensorflow.graph.vocabulary import vocabulary_of

Consumers = dict[str, list[Reader]]

# For each op, the inputs whose values reach its outputs unchanged. None means all.
_KEEPS_VALUES: dict[str, tuple[int, ...] | None] = {
    **dict.fromkeys(("Identity", "Cast", "Reshape", "Squeeze", "ExpandDims", "Transpose", "StridedSlice"), (0,)),
    **dict.fromkeys(("Slice", "ReverseV2", "ReverseSequence", "Enter", "Switch", "Unpack", "Tile", "Pad"), (0,)),
    **dict.fromkeys(("EnsureShape", "SplitV", "TensorListFromTensor", "TensorListGetItem", "GatherV2"), (0,)),
    **dict.fromkeys(("Pack", "ConcatV2", "Merge", "Minimum", "Maximum")),
    **dict.fromkeys(("Select", "SelectV2"), (1, 2)),
    **dict.fromkeys(("TensorArrayScatterV3", "TensorArrayReadV3"), (2,)),
    **dict.fromkeys(("Gather", "GatherNd", "Unique"), (0,)),
    **dict.fromkeys(("SparseFillEmptyRows", "SparseReorder", "SparseSlice", "RaggedTensorToTensor"), (1,)),
    **dict.fromkeys(("RaggedGather", "RaggedTensorToSparse"), (1,)),
    "SparseToDense": (2,),
    "Split": (1,),
}
# The output that holds those values, for the ops that also give positions.
_VALUES_AT = {
    **dict.fromkeys(("SparseFillEmptyRows", "SparseReorder", "SparseSlice", "RaggedTensorToSparse"), 1),
    "Unique": 0,
    "RaggedGather": -1,
}
_KEEPS_AXES = {
    *("Identity", "Cast", "Mul", "Add", "AddV2", "Sub", "RealDiv"),
    *("BiasAdd", "ReverseV2", "EnsureShape", "OneHot", LOOKUP),
}
_STEPPED_INPUTS = {("TensorArrayScatterV3", 2), ("TensorListFromTensor", 0), ("BlockLSTM", 1), ("BlockLSTMV2", 1)}
_COMPARISONS = ("Less", "LessEqual", "Greater", "GreaterEqual")
_LENGTH_INPUTS = {("ReverseSequence", 1), ("CudnnRNNV3", 4), ("Max", 0)}


def input_specs(prepared: Prepared, options: SourceOptions) -> list[InputSpec]:
    graph = prepared.graph
    consumers = graph.consumers()
    states = {f"{name}_in" for name in prepared.states}
    shapes = {name: graph.maker(tensor).attrs["shape"].as_list() for name, tensor in graph.inputs.items()}
    time_major = {name for name, tensor in graph.inputs.items() if _is_time_major(graph, consumers, tensor)}
    samples = {name for name, tensor in graph.inputs.items() if _feeds_spectrogram(consumers, tensor)}
    batched = {name: shape for name, shape in shapes.items() if len(shape) > 1 and name not in samples}
    has_free_batch = any(shape[int(name in time_major)] is None for name, shape in batched.items())
    axes = {name: _axes(shape, name in time_major, has_free_batch, name in states) for name, shape in shapes.items()}
    if not has_free_batch:
        axes |= {name: (None, 0) for name, tensor in graph.inputs.items() if _is_one_clip(graph, tensor, shapes[name])}
    axes |= {name: (None, 0) for name in samples if len(shapes[name]) == 2}
    free_times = [name for name, (_, time) in axes.items() if time is not None and shapes[name][time] is None]
    stated = {plain_name(name): sizes for name, sizes in options.shape.items()}
    specs = []
    for name, tensor in graph.inputs.items():
        batch, time = axes[name]
        labels = {batch: "batch", time: "time" if len(free_times) == 1 else f"{name}_time"}
        shape: list[Dimension] = [
            labels.get(i, f"{name}_axis{i}") if size is None else size for i, size in enumerate(shapes[name])
        ]
        uses = list(_uses(consumers, tensor))
        scaling = input_scaling(graph, consumers, tensor)
        role, limit = _role(graph, tensor, len(shape), uses, is_scaled=scaling is not None)
        sizes = tuple(stated.get(name, shape))
        is_free = any(isinstance(size, str) for axis, size in enumerate(sizes) if axis != batch)
        spec = InputSpec(name, graph.dtype(tensor).name, sizes, role, batch, time, limit, _pad_value(graph, uses))
        spec = replace(spec, scaling=scaling, strides=strides_after(graph, tensor) if is_free else ())
        if vocabulary := vocabulary_of(graph, tensor, uses):
            specs.append(_with_vocabulary(spec, graph, uses, vocabulary))
            continue
        spec = _with_tables(spec, graph, tensor, uses) if role == "ids" else spec
        specs.append(replace(spec, landmarks=landmarks(spec, graph, consumers, uses)))
    return specs


def _with_vocabulary(spec: InputSpec, graph: Graph, uses: list[Reader], vocabulary: Vocabulary) -> InputSpec:
    """The spec of an input that is looked up. Its padding may be a word whose id is the padding of the ids."""
    pad = spec.pad
    for lookup in (node for node, _ in uses if node.op == LOOKUP and pad is None):
        table, padding = lookup.value, _pad_value(graph, list(_uses(graph.consumers(), lookup.output())))
        pad = next(map(_plain, table.keys[table.values == padding]), None)
    dtype = "str" if spec.dtype == "string" else spec.dtype
    return replace(spec, dtype=dtype, role="ids", limit=None, pad=pad, scaling=None, vocabulary=vocabulary)


def _plain(value: Any) -> float | str:
    return value.decode(errors="replace") if isinstance(value, bytes) else float(value)


def _with_tables(spec: InputSpec, graph: Graph, tensor: str, uses: list[Reader]) -> InputSpec:
    """The spec of some ids, with a limit for each column if they do not all index the same tables."""
    tables = [(node.inputs[position], size) for node, position in uses if (size := _table_size(graph, node, position))]
    if not tables:
        return replace(spec, is_limit_guessed=True)
    limits = np.zeros(column_count(graph, tensor) or 0, np.int64)
    for indices, size in sorted(tables, key=lambda table: -table[1]):
        if (columns := source_columns(graph, tensor, indices)) is None:
            return spec
        limits[columns[columns >= 0]] = size
    return replace(spec, column_limits=tuple(limits.tolist())) if np.ptp(limits) else spec


def _axes(
    shape: list[int | None], time_major: bool, has_free_batch: bool, is_state: bool
) -> tuple[int | None, int | None]:
    """The batch axis and the time axis."""
    if time_major and len(shape) > 1:
        return 1, 0
    if has_free_batch and shape and shape[0] is not None and shape.count(None) == 1:
        return shape.index(None), None  # a state of shape [layers, batch, units]
    return 0 if shape else None, 1 if len(shape) > 1 and not is_state else None


def _is_one_clip(graph: Graph, tensor: str, shape: list[int | None]) -> bool:
    """Whether the input is the samples of one recording: a vector of floats that is cut into frames."""
    return shape == [None] and graph.dtype(tensor).is_floating and bool(strides_after(graph, tensor))


def _feeds_spectrogram(consumers: Consumers, tensor: str) -> bool:
    """Whether the tensor is the [samples, channels] of an `AudioSpectrogram`, scaled or not."""
    readers = [node for node, _ in consumers[tensor]]
    while len(readers) == 1 and readers[0].op in _KEEPS_AXES:
        readers = [node for node, _ in consumers[readers[0].output()]]
    return any(node.op == "AudioSpectrogram" for node in readers)


def _is_time_major(graph: Graph, consumers: Consumers, tensor: str) -> bool:
    """Whether something steps along the first axis before anything reorders the axes."""
    if graph.maker(tensor).attrs.get("is_time_major"):  # the search for its shape has shown that
        return True
    pending, seen = [tensor], set()
    while pending:
        for node, position in consumers[pending.pop()]:
            if node.op.startswith("CudnnRNN") and position == 0:
                return bool(node.attrs.get("time_major", True))
            if (node.op, position) in _STEPPED_INPUTS:
                return True
            is_lookup = node.op in ("Gather", "GatherV2") and position == 1
            if (node.op in _KEEPS_AXES or is_lookup or _is_whole_slice(graph, node)) and node.name not in seen:
                seen.add(node.name)
                pending.append(node.output())
    return False


def _is_whole_slice(graph: Graph, node: Node) -> bool:
    index = slice_index(graph, node) if node.op == "StridedSlice" else None
    return index is not None and all(isinstance(part, slice) for part in index)


def _uses(consumers: Consumers, tensor: str) -> Iterator[Reader]:
    """The ops that receive the tensor's own values, however they were moved about."""
    pending, seen = [tensor], set()
    while pending:
        for node, position in consumers[pending.pop()]:
            yield node, position
            kept = _KEEPS_VALUES.get(node.op, ())
            if (kept is None or position in kept) and node.name not in seen:
                seen.add(node.name)
                pending += [node.outputs()[_VALUES_AT[node.op]]] if node.op in _VALUES_AT else node.outputs()


def _role(graph: Graph, tensor: str, rank: int, uses: list[Reader], is_scaled: bool) -> tuple[Role, int | None]:
    """What an input holds and, for ids, the size of the smallest table that they index."""
    dtype = graph.dtype(tensor)
    if dtype.is_bool or (rank == 2 and _is_summed_to_a_count(graph, uses)):
        return "mask", None
    if tables := [size for node, position in uses if (size := _table_size(graph, node, position))]:
        return "ids", min(tables)
    if any(node.op == "Bucketize" for node, _ in uses):
        return "values", None
    if dtype.is_integer and rank < 2:
        return "lengths" if rank else "size", None
    is_whole = dtype.is_integer or any(_casts_to_integer(node) for node, _ in uses)
    if is_whole and rank <= 2 and any(_reads_as_length(graph, *use) for use in uses):
        return "lengths", None
    # Whole numbers that become floats and are scaled are measurements, such as pixels or audio samples.
    is_measured = is_scaled and any(node.op == "Cast" and node.attrs["DstT"].is_floating for node, _ in uses)
    return ("ids", 8) if dtype.is_integer and not is_measured else ("values", None)


def _casts_to_integer(node: Node) -> bool:
    return node.op == "Cast" and bool(node.attrs["DstT"].is_integer)


def _is_summed_to_a_count(graph: Graph, uses: list[Reader]) -> bool:
    consumers = graph.consumers()
    return any(
        _casts_to_integer(after) for node, _ in uses if node.op == "Sum" for after, _ in consumers[node.output()]
    )


def _reads_as_length(graph: Graph, node: Node, position: int) -> bool:
    if node.op in _COMPARISONS:
        return graph.maker(graph.origin(node.inputs[1 - position])).op != "Const"
    return (node.op, position) in _LENGTH_INPUTS


def _table_size(graph: Graph, node: Node, position: int) -> int | None:
    if node.op in ("OneHot", "Bincount", "DenseBincount") and position == 0:
        depth = fixed_count(graph, node.inputs[1])
        return None if depth is None else int(depth)
    if node.op.startswith(("Gather", "SparseSegment")) and node.op != "GatherNd" and position == 1:
        table = constant_value(graph, node.inputs[0])
        axis = constant_value(graph, node.inputs[2]) if node.op == "GatherV2" else 0
        return None if table is None or axis is None else int(table.shape[int(axis)])
    return None


def _pad_value(graph: Graph, uses: list[Reader]) -> float | str | None:
    """The value that marks padding in this input, if the graph tests for one, as a masking layer does."""
    for node, position in uses:
        if node.op in ("Equal", "NotEqual"):
            value = constant_value(graph, node.inputs[1 - position])
            if value is not None and value.size == 1:
                return _plain(value.item())
    tests_for_zero = (
        node.op in ("Sign", "Abs", "Greater") or (node.op == "Cast" and node.attrs["DstT"].is_bool) for node, _ in uses
    )
    return 0.0 if any(tests_for_zero) else None
