"""Copy and serialize a model without its large weights, of which protobuf would make three copies at once."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import onnx

LARGE_ELEMENTS = 1 << 20
_GRAPH = onnx.ModelProto.GRAPH_FIELD_NUMBER
_INITIALIZER = onnx.GraphProto.INITIALIZER_FIELD_NUMBER
_RAW_DATA = onnx.TensorProto.RAW_DATA_FIELD_NUMBER


class Contents(Protocol):
    @property
    def nbytes(self) -> int: ...

    def tobytes(self) -> bytes: ...


def with_stubs(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy to edit, in which each large initializer is only a stub. `Runtime.load` puts the weights back."""
    copy: onnx.ModelProto = _without(model, "graph")
    copy.graph.CopyFrom(_without(model.graph, "initializer"))
    for tensor in model.graph.initializer:
        if math.prod(tensor.dims) < LARGE_ELEMENTS or tensor.external_data:
            copy.graph.initializer.append(tensor)
        else:
            copy.graph.initializer.add(
                name=tensor.name, dims=tensor.dims, data_type=tensor.data_type, data_location=onnx.TensorProto.EXTERNAL
            )
    return copy


def is_stub(tensor: onnx.TensorProto) -> bool:
    """No vetted file has an external tensor that names no file."""
    return tensor.data_location == onnx.TensorProto.EXTERNAL and not tensor.external_data


def with_stubs_filled(edited: onnx.ModelProto, whole: onnx.ModelProto) -> Iterator[bytes]:
    """`edited` in pieces, with the weights of `whole` for its stubs. A parser merges the pieces into one graph."""
    weights = {tensor.name: tensor for tensor in whole.graph.initializer}
    yield _without(edited, "graph").SerializeToString()
    yield _start(_GRAPH, len(graph := _without(edited.graph, "initializer").SerializeToString())) + graph
    for tensor in edited.graph.initializer:
        data = (weights[tensor.name] if is_stub(tensor) else tensor).SerializeToString()
        start = _start(_INITIALIZER, len(data))
        yield _start(_GRAPH, len(start) + len(data)) + start
        yield data


def with_weights_added(model: onnx.ModelProto, weights: Sequence[tuple[onnx.TensorProto, Contents]]) -> Iterator[bytes]:
    """`model` in pieces, with further initializers. Each is given as a tensor with no data, and its contents.

    The graph stays one field, since not every reader of ONNX files merges several.
    """
    graph, starts = model.graph.SerializeToString(), []
    for tensor, contents in weights:
        start = tensor.SerializeToString() + _start(_RAW_DATA, contents.nbytes)
        starts.append(_start(_INITIALIZER, len(start) + contents.nbytes) + start)
    yield _without(model, "graph").SerializeToString()
    yield _start(_GRAPH, len(graph) + sum(map(len, starts)) + sum(contents.nbytes for _, contents in weights))
    yield graph
    for start, (_, contents) in zip(starts, weights, strict=True):
        yield start
        yield contents.tobytes()


def _without(message: Any, name: str) -> Any:
    return type(message)(**{field.name: value for field, value in message.ListFields() if field.name != name})


def _start(field: int, size: int) -> bytes:
    """What protobuf writes before `size` bytes of a field: its tag, and the size in groups of seven bits."""
    groups = [size >> shift & 127 for shift in range(0, max(size.bit_length(), 1), 7)]
    return bytes([field << 3 | 2, *(group | 128 for group in groups[:-1]), groups[-1]])
