"""Say when each output of a streaming file gives its steps: in its metadata, in its shapes, and to the user."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import onnx_ir as ir

from onnx_rnn.core.notes import Notes
from onnx_rnn.edge.streaming.clocks import Clock, Clocks
from onnx_rnn.edge.streaming.timed_sizes import TimedSizes
from onnx_rnn.onnx_file.metadata import FLUSH, Pace, Timing
from onnx_rnn.onnx_graph.sizes import Shape

_KEY = "timing"


@dataclass(frozen=True)
class _Kept:
    timing: Timing | None
    shapes: Sequence[Sequence[int | str | None]]
    """Those of the model's own outputs, with None for a size that is not known."""


def pace_of(clocks: Clocks, clock: Clock, axis: int | None) -> Pace:
    return Pace(axis, clock.rate.numerator, clock.rate.denominator, clocks.first(clock), clocks.delay(clock))


def keep_timing(
    sizes: TimedSizes, shapes: Sequence[Shape | None], paces: dict[str, Pace], has_flush: bool, buffers: list[str]
) -> None:
    """Keep with a marked graph what `declare_timing` needs. `shapes` are those of the model's own outputs."""
    clocks, known = sizes.clocks, sizes.input_symbols
    period = math.lcm(*(clock.period for clock in clocks.by_symbol.values()))
    timing = Timing(paces, period, clocks.shortest(), has_flush, buffers) if len(clocks.by_symbol) > 1 else None
    declared = [[size.declared if set(size.symbols) <= known else None for size in shape or ()] for shape in shapes]
    sizes.graph.meta[_KEY] = _Kept(timing, declared)


def declare_timing(graph: ir.Graph, notes: Notes) -> Timing | None:
    """For a finished graph. None unless it streams, and has layers that do not go step for step with its input."""
    kept: _Kept = graph.meta.get(_KEY, _Kept(None, []))
    for value, sizes in zip(graph.outputs, kept.shapes, strict=False):
        pace = kept.timing.outputs.get(value.name or "") if kept.timing else None
        if sizes and value.shape:
            merged = [ours or theirs for ours, theirs in zip(sizes, value.shape, strict=True)]
            if pace and pace.axis is not None and sizes[pace.axis] is None:  # the inputs' name would promise as many
                merged[pace.axis] = f"{value.name}_steps"
            value.shape = ir.Shape(merged)
    if kept.timing:
        _tell(kept.timing, notes)
    return kept.timing


def _tell(timing: Timing, notes: Notes) -> None:
    for name, pace in timing.outputs.items():
        notes.add("info", _in_words(name, pace))
    if timing.shortest > 1:
        notes.add(
            "precondition", f"A whole sequence has at least {timing.shortest} steps, though a chunk may have one."
        )
    if timing.flush:
        notes.add("info", f"To get what is delayed, end each stream with Stream.flush(), or set '{FLUSH}_in' to 1.")


def _in_words(name: str, pace: Pace) -> str:
    what = "is updated once" if pace.axis is None else f"gives {_steps(pace.steps)}"
    per = _steps(pace.per if pace.axis is not None else pace.per / pace.steps)
    lag = pace.delay * pace.per / pace.steps
    delay = f"Its delay is {_steps(pace.delay)}, or {lag:g} of the input's." if pace.delay else "It has no delay."
    return f"'{name}' {what} for every {per} of input, starting once it has {pace.first}. {delay}"


def _steps(count: float) -> str:
    return f"{count:g} step{'s' * (count != 1)}"
