"""Try each kind of cell on the ops that make a new state. Gates are told apart by their roles, not by their order."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from onnx_rnn.from_tensorflow.lift.cells.algebra import Algebra
from onnx_rnn.from_tensorflow.lift.cells.columns import NoMatch, Span
from onnx_rnn.from_tensorflow.lift.cells.gates import Match, is_affine, read_gate
from onnx_rnn.from_tensorflow.lift.cells.gru import match_gru
from onnx_rnn.from_tensorflow.lift.cells.lstm import match_lstm

Matcher = Callable[[Algebra, Span], Iterator[Match]]
"""Yields each way to read the given span as the new h of its cell. It may raise NoMatch instead of yielding nothing."""


def match_simple(algebra: Algebra, new_h: Span) -> Iterator[Match]:
    """Read the ops as `h' = act(x @ W + h @ R + b)`."""
    activation, value = read_gate(algebra, new_h)
    if is_affine(value):
        yield Match("RNN", {"candidate": value}, (activation,), new_h)


# The simple cell comes last, since any one gate of the others looks like it.
_MATCHERS: Sequence[Matcher] = (match_lstm, match_gru, match_simple)


def find_matches(algebra: Algebra, new_h: Span) -> Iterator[Match]:
    for matcher in _MATCHERS:
        with suppress(NoMatch):
            yield from matcher(algebra, new_h)
