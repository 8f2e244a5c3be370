"""Follow columns of [batch, size] tensors through the ops that only cut and join them."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnx_rnn.from_tensorflow.graph.building import Ops
from onnx_rnn.from_tensorflow.graph.constants import slice_index
from onnx_rnn.from_tensorflow.graph.graph import Graph, Node, Shape, index_of


class NoMatch(Exception):
    """The ops are not what was being looked for. The message, if there is one, says why."""


@dataclass(frozen=True, order=True)
class Span:
    """A range of columns of a tensor. A stacked state [parts, batch, size] counts as its parts side by side."""

    tensor: str
    start: int
    stop: int

    @property
    def width(self) -> int:
        return self.stop - self.start

    def part(self, start: int, stop: int) -> Span:
        return Span(self.tensor, self.start + start, self.start + stop)


class Columns:
    def __init__(self, graph: Graph, shapes: Mapping[str, Shape], stacked: Collection[str] = ()) -> None:
        """`stacked` are the tensors of rank 3 that are stacked states."""
        self.graph, self.shapes, self.stacked = graph, dict(shapes), stacked
        for node in graph.with_op("MatMul"):
            weights = graph.maker(node.inputs[1]).value
            if isinstance(weights, np.ndarray) and not node.attrs["transpose_a"]:
                self._learn_width(node.inputs[0], weights.shape[node.attrs["transpose_b"]])

    def _learn_width(self, tensor: str, width: int) -> None:
        """Record the width of a tensor that has none in the graph, as known from the weights that multiply it."""
        node = self.graph.maker(tensor)
        if self._width(tensor) is None:
            self.shapes[tensor] = ((self.shapes.get(tensor) or (None,))[0], width)
        if node.op == "ConcatV2" and self._constant(node.inputs[-1]) in (1, -1):
            unknown = [part for part in node.inputs[:-1] if self._width(part) is None]
            if len(unknown) == 1:
                self._learn_width(unknown[0], width - sum(self._width(part) or 0 for part in node.inputs[:-1]))

    def whole(self, tensor: str) -> Span:
        shape = self.shapes.get(tensor)
        if not shape or shape[-1] is None or len(shape) != (3 if tensor in self.stacked else 2):
            raise NoMatch(f"the width of '{tensor}' is not known")
        return Span(tensor, 0, shape[-1] * ((shape[0] or 0) if tensor in self.stacked else 1))

    def sources(self, span: Span) -> list[Span]:
        """The spans in which these columns were first computed, before any cutting and joining, left to right."""
        node = self.graph.maker(span.tensor)
        if parts := self._joined(node):
            found, offset = [], 0
            for part in map(self.whole, parts):
                start, stop = max(span.start - offset, 0), min(span.stop - offset, part.width)
                found += self.sources(part.part(start, stop)) if start < stop else []
                offset += part.width
            return found
        if cut := self._cut(node, index_of(span.tensor)):
            return self.sources(Span(cut[0], cut[1] + span.start, cut[1] + span.stop))
        return [span]

    def source(self, span: Span) -> Span:
        found = self.sources(span)
        return found[0] if len(found) == 1 else span

    def _constant(self, tensor: str) -> Any:
        node = self.graph.maker(tensor)
        return node.value.tolist() if node.op == "Const" else None

    def _joined(self, node: Node) -> Sequence[str]:
        if node.op == "Pack" and node.attrs["axis"] == 0 and node.output() in self.stacked:
            return node.inputs
        if node.op in ("ConcatV2", "Concat") and node.output() not in self.stacked:
            axis, parts = (
                (node.inputs[-1], node.inputs[:-1]) if node.op == "ConcatV2" else (node.inputs[0], node.inputs[1:])
            )
            if self._constant(axis) in (1, -1) and all(self._width(part) for part in parts):
                return parts
        return ()

    def _width(self, tensor: str) -> int | None:
        shape = self.shapes.get(tensor)
        return shape[1] if shape and len(shape) == 2 else None

    def _cut(self, node: Node, index: int) -> tuple[str, int] | None:
        """The tensor that this output of the node is cut from, and the column at which it starts."""
        if node.op not in ("Split", "SplitV", "Slice", "StridedSlice", "Unpack"):
            return None
        source = node.inputs[node.op == "Split"]
        if not (width := self._width(node.output(index))):
            return None
        if source in self.stacked:
            part = self._part_taken(node, index)
            start = None if part is None else part * width % self.whole(source).width
        else:
            start = self._first_column(node, index, source)
        return None if start is None else (source, start)

    def _part_taken(self, node: Node, index: int) -> int | None:
        """Which part of a stacked state the output is."""
        if node.op == "Unpack" and node.attrs["axis"] == 0:
            return index
        parts = slice_index(self.graph, node) if node.op == "StridedSlice" else None
        return parts[0] if parts and isinstance(parts[0], int) and all(map(is_whole_axis, parts[1:])) else None

    def _first_column(self, node: Node, index: int, source: str) -> int | None:
        """Where the output starts, if it is every row of adjacent columns of `source`."""
        if not (total := self._width(source)):
            return None
        if node.op in ("Split", "SplitV") and self._constant(node.inputs[0 if node.op == "Split" else 2]) in (1, -1):
            return sum(self._width(node.output(earlier)) or 0 for earlier in range(index))
        if node.op == "Slice":
            begin, size = map(self._constant, node.inputs[1:])
            keeps_rows = begin and size and begin[0] == 0 and size[0] in (-1, (self.shapes[source] or [None])[0])
            return int(begin[1]) if keeps_rows else None
        match slice_index(self.graph, node) if node.op == "StridedSlice" else None:
            case (rows, slice(step=1) as columns) if is_whole_axis(rows):
                return columns.indices(total)[0]
        return None

    def extract(self, ops: Ops, span: Span, value: str, leading_axes: int = 0) -> str:
        """Add ops that take the span's columns from `value`, which is like its tensor but with `leading_axes` more."""
        before = [slice(None)] * leading_axes
        if span.tensor in self.stacked:
            size = (self.shapes[span.tensor] or [None])[-1] or 1
            if span.start % size or span.width != size:
                raise NoMatch("its state is packed in an unusual way")
            return ops.index(value, *before, span.start // size)
        if span == self.whole(span.tensor):
            return value
        return ops.index(value, *before, slice(None), slice(span.start, span.stop))


def is_whole_axis(part: object) -> bool:
    return part is ... or part in (slice(None, None, 1), slice(0, None, 1))


def merge_adjacent(spans: Sequence[Span]) -> list[Span]:
    merged: list[Span] = []
    for span in spans:
        if merged and (merged[-1].tensor, merged[-1].stop) == (span.tensor, span.start):
            span = Span(span.tensor, merged.pop().start, span.stop)
        merged.append(span)
    return merged
