"""Recognise the dense tensors that the converter puts in place of the lists in which a loop collects its outputs.

An element is written in one of three ways: by joining the slices before and after it, by DYNAMIC_UPDATE_SLICE or, if
the list has room for only one, by replacing the whole tensor.
"""

from __future__ import annotations

from dataclasses import dataclass

from onnx_rnn.from_tflite.file.subgraphs import Operator, Subgraph

_SOURCES = {
    **dict.fromkeys(("CONCATENATION", "PACK"), slice(None)),
    **dict.fromkeys(("RESHAPE", "EXPAND_DIMS"), slice(1)),
    "FILL": slice(1, 2),
}
"""For each op that builds a vector, the inputs that hold its entries."""


@dataclass(frozen=True)
class Computed:
    """A whole number that is not constant."""

    tensor: int


Number = int | Computed


@dataclass(frozen=True)
class Collected:
    """A list of `size` zeros, to which each iteration writes `element` at `index`."""

    size: Number
    index: Number
    element: int
    element_shape: tuple[int | None, ...]


def pass_constants(outer: Subgraph, loop: Operator, condition: Subgraph, body: Subgraph) -> None:
    """Older converters hand a loop each of its constants as a value that it carries unchanged."""
    for start, tested, before, after in zip(loop.inputs, condition.inputs, body.inputs, body.outputs, strict=True):
        value = outer.constant(start)
        if value is not None and _unchanged(body, after) == before and outer.dtype(start) in ("float32", "int32"):
            condition.known[tested] = body.known[before] = value


def collected_lists(outer: Subgraph, loop: Operator, condition: Subgraph, body: Subgraph) -> dict[int, Collected]:
    """The lists among the loop's values, by position. A tensor that the loop also reads is not one."""
    found = {}
    for position, (start, before, after) in enumerate(zip(loop.inputs, body.inputs, body.outputs, strict=True)):
        size = _count_of_zeros(outer, start)
        if size is not None and (write := _write(body, before, _unchanged(body, after), size)):
            found[position] = Collected(size, *write, body.shape(write[1]) or outer.shape(start)[1:])
    read = {tensor for op in body.needed(wanted_of(body, found)) for tensor in op.inputs} | {*wanted_of(body, found)}
    tested = {tensor for op in condition.ops for tensor in op.inputs}
    is_read = any(body.inputs[position] in read or condition.inputs[position] in tested for position in found)
    return {} if is_read else found


def wanted_of(body: Subgraph, lists: dict[int, Collected]) -> list[int]:
    """What an iteration must compute, once these are lists again."""
    indices = [one.index.tensor for one in lists.values() if isinstance(one.index, Computed)]
    return [*(lists[at].element if at in lists else tensor for at, tensor in enumerate(body.outputs)), *indices]


def is_zeros(graph: Subgraph, tensor: int) -> bool:
    if op := graph.maker(tensor, "FILL", "DEQUANTIZE", "BROADCAST_TO"):
        return is_zeros(graph, op.inputs[graph.kind(op) == "FILL"])
    return (value := graph.constant(tensor)) is not None and not value.any() and not graph.is_quantized(tensor)


def _count_of_zeros(graph: Subgraph, tensor: int) -> Number | None:
    if len(shape := graph.shape(tensor)) < 2 or not is_zeros(graph, tensor):
        return None
    fill = graph.maker(tensor, "FILL")
    return next(iter(_entries(graph, fill.inputs[0])), None) if fill else shape[0]


def _unchanged(graph: Subgraph, tensor: int) -> int:
    """Older converters end with a cast that only restates the shape."""
    cast = graph.maker(tensor, "CAST")
    return int(cast.inputs[0]) if cast and graph.dtype(cast.inputs[0]) == graph.dtype(tensor) else tensor


def _write(body: Subgraph, before: int, after: int, size: Number) -> tuple[Number, int] | None:
    """The index and the element, if `after` is `before` with one element replaced."""
    index: Number | None = 0 if size == 1 else None
    if (op := body.maker(after, "DYNAMIC_UPDATE_SLICE")) and op.inputs[0] == before:
        is_whole = body.shape(op.inputs[1])[1:] == body.shape(before)[1:]
        index, after = _leading(body, op.inputs[2], 0) if is_whole else None, op.inputs[1]
    elif (op := body.maker(after, "CONCATENATION")) and len(op.inputs) == 3 and op.builtinOptions.axis == 0:
        index, after = _gap(body, before, op.inputs[0], op.inputs[2]), op.inputs[1]
    widening = body.maker(after, "RESHAPE", "EXPAND_DIMS")
    return (index, widening.inputs[0]) if index is not None and widening and _adds_first_axis(body, widening) else None


def _adds_first_axis(graph: Subgraph, op: Operator) -> bool:
    if graph.kind(op) == "EXPAND_DIMS":
        return _entries(graph, op.inputs[1]) == [0]
    return graph.shape(op.outputs[0]) == (1, *graph.shape(op.inputs[0]))


def _gap(body: Subgraph, whole: int, front: int, back: int) -> Number | None:
    """The i for which `front` is `whole[:i]` and `back` is `whole[i + 1:]`."""
    first, last = body.maker(front, "SLICE"), body.maker(back, "SLICE")
    if not (first and last and first.inputs[0] == last.inputs[0] == whole):
        return None
    index, following = _leading(body, first.inputs[2], -1), _leading(body, last.inputs[1], 0)
    if (_leading(body, first.inputs[1], 0), _leading(body, last.inputs[2], -1)) != (0, -1):
        return None
    if isinstance(index, Computed) and isinstance(following, Computed):
        terms = add.inputs if (add := body.maker(following.tensor, "ADD")) else []
        return index if [entry for term in terms for entry in _entries(body, term)] == [index, 1] else None
    return index if isinstance(index, int) and following == index + 1 else None


def _leading(graph: Subgraph, vector: int, rest: int) -> Number | None:
    """The first entry of a vector whose other entries all equal `rest`."""
    entries = _entries(graph, vector)
    return entries[0] if entries and all(entry == rest for entry in entries[1:]) else None


def _entries(graph: Subgraph, tensor: int) -> list[Number]:
    """The entries of a scalar, or of a vector that is put together from scalars and constants. Otherwise empty.

    A vector that is filled with one number counts as one entry.
    """
    if (value := graph.constant(tensor)) is not None:
        return list(value.ravel().tolist())
    if not (op := graph.maker(tensor, *_SOURCES)):
        return [] if graph.shape(tensor) else [Computed(tensor)]
    parts = [_entries(graph, source) for source in op.inputs[_SOURCES[graph.kind(op)]]]
    return [entry for part in parts for entry in part] if all(parts) else []
