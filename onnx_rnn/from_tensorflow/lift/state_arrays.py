"""Find which parts of a stored state are read. `tf.scan` stores all of it, though often only h is used."""

from __future__ import annotations

from collections.abc import Iterator

from onnx_rnn.from_tensorflow.graph.constants import IndexPart, slice_index
from onnx_rnn.from_tensorflow.graph.graph import Graph
from onnx_rnn.from_tensorflow.lift.cells.columns import Columns, NoMatch, Span, is_whole_axis


def parts_read(graph: Graph, array: str, columns: Columns, value: str) -> Iterator[tuple[str, Span | None]]:
    """Each tensor cut from the array that stores `value`, with its columns, or with None if it is the last step.

    Raises NoMatch if the array is read in any other way.
    """
    consumers, whole, is_stacked = graph.consumers(), columns.whole(value), value in columns.stacked
    size = (columns.shapes[value] or [0])[-1] or 0
    if array in graph.outputs.values():
        raise NoMatch
    for node, _ in consumers[array]:
        if node.op == "Unpack" and node.attrs["axis"] == 1 and is_stacked:
            for part, tensor in enumerate(node.outputs()):
                if consumers[tensor] or tensor in graph.outputs.values():
                    yield tensor, whole.part(part * size, (part + 1) * size)
        elif node.op != "StridedSlice" or not (index := slice_index(graph, node)):
            raise NoMatch
        elif index[0] == -1:
            yield node.output(), None
        else:
            yield node.output(), _stacked_part(index, whole, size) if is_stacked else _column_range(index, whole)


def _stacked_part(index: tuple[IndexPart, ...], whole: Span, size: int) -> Span:
    """The columns for `states[:, k]`, of states [time, parts, batch, size]."""
    match index:
        case (slice() as time, int(part), *rest) if all(map(is_whole_axis, (time, *rest))):
            start = part * size % whole.width
            return whole.part(start, start + size)
    raise NoMatch


def _column_range(index: tuple[IndexPart, ...], whole: Span) -> Span:
    """The columns for `states[:, :, a:b]`, of states [time, batch, size]."""
    *leading, last = index
    is_last_axis = (len(index) == 3 or index[0] is ...) and all(map(is_whole_axis, leading))
    if not is_last_axis or not isinstance(last, slice) or last.step != 1:
        raise NoMatch
    return whole.part(*last.indices(whole.width)[:2])
