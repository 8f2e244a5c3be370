"""Recognise one step of an LSTM."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import permutations

from onnx_rnn.core.array import Array
from onnx_rnn.from_tensorflow.lift.cells.algebra import Algebra, Factors
from onnx_rnn.from_tensorflow.lift.cells.columns import NoMatch, Span
from onnx_rnn.from_tensorflow.lift.cells.gates import Match, complement, is_affine, mixtures, read_gate
from onnx_rnn.recurrence.value import Activation

_Roles = dict[str, Span | None]
"""The span of each gate. A gate that is 1 minus the other has none."""
_OPPOSITES = {"input": "forget", "forget": "input"}


def match_lstm(algebra: Algebra, new_h: Span) -> Iterator[Match]:
    """Each way to read the ops as `h' = output * act(c')`, where `c' = forget * c + input * candidate`.

    h' may be projected, c' may be clipped, and either of its two gates may be 1 minus the other.
    """
    gated, projection = _unprojected(algebra, new_h)
    if algebra.graph.maker(gated.tensor).op != "Mul":
        return
    for output, squashed in permutations(algebra.operand(gated, position) for position in (0, 1)):
        with suppress(NoMatch):
            last, new_c = algebra.activation(squashed)
            low, high, total = algebra.unclipped(new_c)
            for c, roles in _state_updates(algebra.read(total).signs()) if low == -high else ():
                with suppress(NoMatch):
                    match = _lstm_with_roles(algebra, roles | {"output": output}, last, new_h, c, new_c)
                    yield replace(match, projection=projection, cell_clip=None if math.isinf(high) else high)


def _unprojected(algebra: Algebra, new_h: Span) -> tuple[Span, Array | None]:
    if algebra.graph.maker(new_h.tensor).op == "MatMul" and len(matrices := algebra.read(new_h).matrices) == 1:
        return next(iter(matrices.items()))
    return new_h, None


def _state_updates(terms: dict[Factors, int]) -> Iterator[tuple[Span, _Roles]]:
    """Each choice of the old cell state and the gates that these terms of the new one allow."""
    if sorted((len(factors), sign) for factors, sign in terms.items()) == [(2, 1), (2, 1)]:
        for kept, added in permutations(terms):
            for (forget, c), (admit, candidate) in itertools.product(permutations(kept), permutations(added)):
                yield c, {"input": admit, "forget": forget, "candidate": candidate}
    for gate, a, b in mixtures(terms):
        yield a, {"input": None, "forget": gate, "candidate": b}
        yield b, {"input": gate, "forget": None, "candidate": a}


def _lstm_with_roles(algebra: Algebra, roles: _Roles, last: Activation, new_h: Span, c: Span, new_c: Span) -> Match:
    activations, gates, peepholes = {}, {}, {}
    for name, span in roles.items():
        seen = new_c if name == "output" else c
        activations[name], gates[name] = read_gate(algebra, span or roles[_OPPOSITES[name]] or c, seen)
        if span is None:
            gates[name] = complement(activations[name], gates[name])
        if name != "candidate" and (seen,) in gates[name].products:
            peepholes[name] = gates[name].products.pop((seen,))
    is_uniform = activations["input"] == activations["forget"] == activations["output"]
    if not is_uniform or not all(map(is_affine, gates.values())):
        raise NoMatch
    return Match(
        "LSTM", gates, (activations["input"], activations["candidate"], last), new_h, None, c, new_c, peepholes
    )
