"""Recognise how a step skips padding: it selects, row by row, between a new value and an old one."""

from __future__ import annotations

from dataclasses import dataclass

from onnx_rnn.from_tensorflow.graph.constants import slice_index
from onnx_rnn.from_tensorflow.graph.graph import CHOICE, Graph, Node
from onnx_rnn.from_tensorflow.graph.taps import Selection
from onnx_rnn.from_tensorflow.lift.cells.columns import Columns, Span, is_whole_axis

_SPREADING_OPS = ("Tile", "ExpandDims", "Reshape", "Squeeze", "BroadcastTo", "Identity")


@dataclass(frozen=True)
class Condition:
    """A step is real in the rows where `tensor`, which has one value for each row, equals `when`."""

    tensor: str
    when: bool


@dataclass(frozen=True)
class Guarded:
    """Columns that take `new` at a real step, and `old` otherwise."""

    new: Span
    old: Span
    condition: Condition
    selection: Selection


def row_condition(columns: Columns, select: Node, real_side: int) -> Condition | None:
    """Which rows take input `real_side` (1 or 2) of a Select. None if it does not choose whole rows."""
    graph, tensor, when = columns.graph, select.inputs[0], real_side == 1
    while (node := graph.maker(tensor)).op == "LogicalNot" or _spreads(graph, node):
        tensor, when = node.inputs[0], when != (node.op == "LogicalNot")
    shape = columns.shapes.get(tensor)
    is_per_row = shape is not None and (len(shape) == 1 or shape[1:] == (1,))
    # SelectV2 broadcasts a vector along the columns, where the old Select does along the rows.
    is_by_column = select.op == "SelectV2" and len(columns.shapes.get(select.inputs[0]) or ()) == 1
    return Condition(tensor, when) if is_per_row and not is_by_column else None


def _spreads(graph: Graph, node: Node) -> bool:
    """Whether the op only repeats its boolean input, or gives it more axes."""
    if node.op == "StridedSlice":
        parts = slice_index(graph, node)
        return parts is not None and all(part is None or is_whole_axis(part) for part in parts)
    return node.op in _SPREADING_OPS


def guarded_readings(columns: Columns, span: Span) -> list[list[Guarded]]:
    """The ways to read a Select as "new at a real step, else old": one with each of its sides as the new value.

    Each reading has a piece for every span that its new side is joined from.
    """
    select = columns.graph.maker(span.tensor)
    readings = []
    for side in (1, 2) if select.op in ("Select", "SelectV2") else ():
        if condition := row_condition(columns, select, side):
            new, old = (Span(select.inputs[position], span.start, span.stop) for position in (side, 3 - side))
            pieces, offset = [], 0
            for piece in columns.sources(new):
                kept = columns.source(old.part(offset, offset + piece.width))
                pieces.append(Guarded(piece, kept, condition, Selection(select.name, side == 1)))
                offset += piece.width
            readings.append(pieces)
    return readings


def length_test(graph: Graph, condition: Condition) -> tuple[str, str] | None:
    """The tensors `time` and `lengths`, if the condition for a real step is `time < lengths`."""
    node = graph.maker(condition.tensor)
    is_test = node.op == ("Less" if condition.when else "GreaterEqual") and node.attrs["T"].is_integer
    return (node.inputs[0], node.inputs[1]) if is_test else None


def drop_shortcuts(graph: Graph) -> None:
    """Drop the branches by which `static_rnn` skips its Select when all rows or none have ended."""
    for choice in graph.with_op(CHOICE):
        test, _, select = (graph.maker(graph.origin(tensor)) for tensor in choice.inputs)
        if select.op not in ("Select", "SelectV2") or test.op not in ("GreaterEqual", "Less"):
            continue
        has_ended, extreme = graph.maker(graph.origin(select.inputs[0], _SPREADING_OPS)), graph.maker(test.inputs[1])
        is_all = (test.op, extreme.op) == ("GreaterEqual", "Max")
        if has_ended.op == "GreaterEqual" and (is_all or (test.op, extreme.op) == ("Less", "Min")):
            is_same_test = has_ended.inputs == [test.inputs[0], extreme.inputs[0]]
            if is_same_test and graph.origin(select.inputs[1 if is_all else 2]) == graph.origin(choice.inputs[1]):
                choice.become("Identity", [select.output()], T=choice.attrs["T"])
