"""Recognise one step of a GRU."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from itertools import permutations

from onnx_rnn.from_tensorflow.lift.cells.algebra import Algebra, Sum
from onnx_rnn.from_tensorflow.lift.cells.columns import NoMatch, Span
from onnx_rnn.from_tensorflow.lift.cells.gates import Match, complement, is_affine, mixtures, operands_of, read_gate


def match_gru(algebra: Algebra, new_h: Span) -> Iterator[Match]:
    """Each way to read the ops as `h' = update * a + (1 - update) * b`, where a and b are h and the candidate."""
    for update, a, b in mixtures(algebra.read(new_h).signs()):
        for h, candidate in ((a, b), (b, a)):
            with suppress(NoMatch):
                yield _gru_with_roles(algebra, new_h, update, h, candidate, weights_candidate=candidate == a)


def _gru_with_roles(
    algebra: Algebra, new_h: Span, update: Span, h: Span, candidate: Span, weights_candidate: bool
) -> Match:
    gate_activation, update_gate = read_gate(algebra, update)
    activation, inner = read_gate(algebra, candidate)
    if weights_candidate:
        update_gate = complement(gate_activation, update_gate)
    if h in operands_of(inner):
        raise NoMatch
    reset, reset_side = _take_reset(algebra, inner, h)
    reset_activation, reset_gate = read_gate(algebra, reset)
    gates = {"update": update_gate, "reset": reset_gate, "candidate": inner}
    if reset_activation != gate_activation or not all(map(is_affine, gates.values())):
        raise NoMatch
    return Match("GRU", gates, (gate_activation, activation), new_h, h, reset_side=reset_side)


def _take_reset(algebra: Algebra, inner: Sum, h: Span) -> tuple[Span, Sum | None]:
    """Find `reset * (h @ R + b)` or `(reset * h) @ R` in the candidate's sum, and take the reset gate out of it."""
    for factors, scale in inner.products.items():
        for reset, side in permutations(factors, 2) if len(factors) == 2 and (scale == 1).all() else ():
            if operands_of(value := algebra.read(side)) == [h] and is_affine(value):
                del inner.products[factors]
                return reset, value
    for span in inner.matrices:
        with suppress(NoMatch):
            for factors, sign in (terms := algebra.read(span, h).signs()).items():
                if len(terms) == 1 and sign == 1 and len(factors) == 2 and h in factors:
                    inner.matrices[h] = inner.matrices.pop(span)
                    return factors[factors[0] == h], None
    raise NoMatch
