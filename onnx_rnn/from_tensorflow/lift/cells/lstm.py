"""Recognise one step of an LSTM."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from itertools import permutations, product

from onnx_rnn.from_tensorflow.lift.cells.algebra import Algebra
from onnx_rnn.from_tensorflow.lift.cells.columns import NoMatch, Span
from onnx_rnn.from_tensorflow.lift.cells.gates import Match, is_affine, read_gate
from onnx_rnn.recurrence.value import Activation


def match_lstm(algebra: Algebra, new_h: Span) -> Iterator[Match]:
    """Each way to read the ops as `h' = output * act(c')`, where `c' = forget * c + input * candidate`."""
    if algebra.graph.maker(new_h.tensor).op != "Mul":
        return
    for output, squashed in permutations(algebra.operand(new_h, position) for position in (0, 1)):
        with suppress(NoMatch):
            last, new_c = algebra.activation(squashed)
            terms = algebra.read(new_c).signs()
            if sorted((len(factors), sign) for factors, sign in terms.items()) != [(2, 1), (2, 1)]:
                continue
            for kept, added in permutations(terms):
                for (forget, c), (admit, candidate) in product(permutations(kept), permutations(added)):
                    spans = {"input": admit, "forget": forget, "candidate": candidate, "output": output}
                    with suppress(NoMatch):
                        yield _lstm_with_roles(algebra, spans, last, new_h, c, new_c)


def _lstm_with_roles(
    algebra: Algebra, spans: dict[str, Span], last: Activation, new_h: Span, c: Span, new_c: Span
) -> Match:
    activations, gates, peepholes = {}, {}, {}
    for name, span in spans.items():
        seen = new_c if name == "output" else c
        activations[name], gates[name] = read_gate(algebra, span, seen)
        if name != "candidate" and (seen,) in gates[name].products:
            peepholes[name] = gates[name].products.pop((seen,))
    is_uniform = activations["input"] == activations["forget"] == activations["output"]
    if not is_uniform or not all(map(is_affine, gates.values())):
        raise NoMatch
    return Match(
        "LSTM", gates, (activations["input"], activations["candidate"], last), new_h, None, c, new_c, peepholes
    )
