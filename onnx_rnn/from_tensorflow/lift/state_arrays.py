"""`tf.scan` stores the whole state of every step. Usually only h, or only the last step, is read from that."""

from __future__ import annotations

from collections.abc import Iterator

from onnx_rnn.from_tensorflow.graph.constants import slice_index
from onnx_rnn.from_tensorflow.graph.graph import Graph
from onnx_rnn.from_tensorflow.lift.cells.columns import Columns, NoMatch, Span, is_whole_axis


def parts_read(graph: Graph, array: str, columns: Columns, value: str) -> Iterator[tuple[str, Span | None]]:
    """Each tensor taken from the array of `value`: the columns that it holds for all steps, or None for the last step.

    Raises NoMatch if the array is read in any other way.
    """
    consumers, whole = graph.consumers(), columns.whole(value)
    size = (columns.shapes[value] or [0])[-1] or 0
    if array in graph.outputs.values():
        raise NoMatch
    for node, _ in consumers[array]:
        parts = (slice_index(graph, node) if node.op == "StridedSlice" else None) or (None,)
        is_stacked, is_last = value in columns.stacked, parts[0] == -1
        if node.op == "Unpack" and node.attrs["axis"] == 1 and is_stacked:
            used = [
                i
                for i in range(node.attrs["num"])
                if consumers[node.output(i)] or node.output(i) in graph.outputs.values()
            ]
            yield from ((node.output(i), whole.part(i * size, (i + 1) * size)) for i in used)
        elif is_last:
            yield node.output(), None
        elif (
            is_stacked
            and len(parts) > 1
            and parts[0] is not ...
            and isinstance(parts[1], int)
            and all(map(is_whole_axis, (parts[0], *parts[2:])))
        ):
            start = parts[1] * size % whole.width
            yield node.output(), whole.part(start, start + size)
        elif (
            not is_stacked
            and (len(parts) == 3 or parts[0] is ...)
            and all(map(is_whole_axis, parts[:-1]))
            and isinstance(parts[-1], slice)
            and parts[-1].step == 1
        ):
            yield node.output(), whole.part(*parts[-1].indices(size)[:2])
        else:
            raise NoMatch
