"""Find the cells in a loop's step: those whose new state is what the loop carries on."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from onnx_rnn.from_tensorflow.graph.constants import is_filled_with, static_shapes
from onnx_rnn.from_tensorflow.graph.folding import fold_constants
from onnx_rnn.from_tensorflow.graph.graph import Graph
from onnx_rnn.from_tensorflow.lift.cells.algebra import Algebra
from onnx_rnn.from_tensorflow.lift.cells.columns import Columns, NoMatch, Span
from onnx_rnn.from_tensorflow.lift.cells.confirming import confirm
from onnx_rnn.from_tensorflow.lift.cells.matching import find_matches
from onnx_rnn.from_tensorflow.lift.cells.padding import Guarded, guarded_readings
from onnx_rnn.from_tensorflow.lift.cells.weights import build_cell
from onnx_rnn.from_tensorflow.lift.frames import Loop
from onnx_rnn.from_tensorflow.lift.tidy import tidy
from onnx_rnn.recurrence.value import Cell

_NORMALISING_OPS = ("Rsqrt", "SquaredDifference", "FusedBatchNorm", "FusedBatchNormV3")


_Updates = dict[Span, tuple[Span, Guarded | None]]
"""For each span of carried columns: its value after a real step, and the Select that keeps it at a padded step."""


@dataclass(frozen=True, eq=False)
class LoopCell:
    cell: Cell
    inputs: list[Span]
    states: list[Span]
    """h and c, as columns of the carried values."""
    new_h: Span
    guard: Guarded | None


def simplify_step(graph: Graph, loop: Loop) -> None:
    """Fold the weights, and drop the masks of ones that Keras multiplies by when dropout is off."""
    step = loop.step
    fold_constants(step)
    shapes = static_shapes(step, step.outputs.values())
    ones = {inner for inner, outer in loop.captured.items() if is_filled_with(graph, outer, 1)}
    factors = {tensor for node in step.with_op("Mul") for tensor in node.inputs}
    ones |= {tensor for tensor in factors if is_filled_with(step, tensor, 1)}
    for node in step.with_op("Mul"):
        for value, mask in (node.inputs, node.inputs[::-1]):
            if (
                mask in ones
                and node.op == "Mul"
                and step.maker(value).op != "Const"
                and shapes[value] == shapes[node.output()]
            ):
                node.become("Identity", [value], T=node.attrs["T"])
    tidy(step)


def state_columns(loop: Loop) -> Columns:
    step = loop.step
    shapes = static_shapes(step, [*step.inputs.values(), *step.outputs.values()])
    stacked = [one for one in loop.carried if (shape := shapes[one.current]) and len(shape) == 3 and shape[0]]
    return Columns(step, shapes, {tensor for one in stacked for tensor in (one.current, step.outputs[one.next])})


def find_cells(loop: Loop, columns: Columns) -> list[LoopCell]:
    """Raises NoMatch, with the reason, if the step reads a carried float that is not the state of a cell."""
    updates, reasons = _updates(loop, columns), list[str]()
    cells = [cell for state in updates if (cell := _cell_with_state(columns, updates, state, reasons))]
    found = {span for cell in cells for span in cell.states}
    unexplained = {state: new for state, (new, _) in updates.items() if state not in found}
    read = {tensor for node in loop.step if not node.op.startswith("Select") for tensor in node.inputs}
    if (updates and not cells) or any(state.tensor in read for state in unexplained):
        raise NoMatch((reasons and reasons[-1]) or _why_no_cell(loop, list(unexplained.values())))
    return cells


def _cell_with_state(columns: Columns, updates: _Updates, h: Span, reasons: list[str]) -> LoopCell | None:
    """The cell whose h these carried columns are. Why any near miss failed is appended to `reasons`."""
    new, guard = updates[h]
    dtype = np.dtype(columns.graph.dtype(h.tensor).as_numpy_dtype)
    for match in find_matches(Algebra(columns), new):
        new_c, c_guard = updates.get(match.c or h, (None, None))
        if h not in match.candidates_for_h() or new_c != (match.new_c or new):
            continue
        try:
            if (guard and guard.condition) != (c_guard and c_guard.condition):
                raise NoMatch("its two states do not skip the same steps")
            cell, inputs = build_cell(match, h, dtype)
            confirm(columns, match, cell, inputs, h)
        except NoMatch as failure:
            reasons.append(str(failure))
        else:
            return LoopCell(cell, inputs, [h, *filter(None, [match.c])], new, guard)
    return None


def _updates(loop: Loop, columns: Columns) -> _Updates:
    updates: _Updates = {}
    for one in loop.carried:
        following = loop.step.outputs[one.next]
        if not loop.step.dtype(one.current).is_floating or following == one.current:
            continue
        with suppress(NoMatch):
            offset = 0
            for piece in columns.sources(Span(following, 0, columns.whole(one.current).width)):
                own = Span(one.current, offset, offset + piece.width)
                keeping = (
                    guards for guards in guarded_readings(columns, piece) if _tiles(own, [g.old for g in guards])
                )
                guards = next(keeping, None)
                updates |= {guard.old: (guard.new, guard) for guard in guards} if guards else {own: (piece, None)}
                offset += piece.width
    return updates


def _tiles(whole: Span, parts: list[Span]) -> bool:
    """Whether the parts follow one another from the start of `whole`, without gaps."""
    edges = [whole.start, *(part.stop for part in parts)]
    return all(part == Span(whole.tensor, start, start + part.width) for part, start in zip(parts, edges, strict=False))


def _why_no_cell(loop: Loop, unexplained: list[Span]) -> str:
    step = loop.step
    makers = [step.maker(span.tensor) for span in unexplained]
    is_gated = bool(step.with_op("Sigmoid"))
    reasons = {
        "clip the cell state": is_gated and any(node.op in ("Maximum", "Minimum", "ClipByValue") for node in makers),
        "project the output": is_gated and any(node.op == "MatMul" for node in makers),
        "normalise inside the cell": bool(step.with_op(*_NORMALISING_OPS)),
        "apply this activation": bool(step.with_op("Selu", "Erf", "Erfc")),
        "attend to another sequence": bool(step.with_op("Softmax")),
        "convolve": bool(step.with_op("Conv2D", "Conv3D")) and not step.with_op("MatMul"),
    }
    if applying := [what for what, applies in reasons.items() if applies]:
        return f"ONNX's recurrent nodes cannot {' or '.join(applying)}"
    return "its step is not that of an LSTM, a GRU or a simple RNN"
