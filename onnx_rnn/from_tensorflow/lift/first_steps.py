"""Find the first step of an unrolled cell, where a converter has folded its zero state away."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from onnx_rnn.from_tensorflow.graph.graph import Graph, index_of
from onnx_rnn.from_tensorflow.lift.cells.algebra import Algebra
from onnx_rnn.from_tensorflow.lift.cells.columns import NoMatch, Span
from onnx_rnn.from_tensorflow.lift.cells.gates import read_gate


def folded_state(algebra: Algebra, tensor: str) -> list[Span]:
    """The new states, if the tensor is a GRU's `(1 - update) * candidate` or an LSTM's `output * act(c)`.

    That c is `input * candidate`, with no term for an earlier state.
    """
    for position in (0, 1) if algebra.graph.maker(tensor).op == "Mul" else ():
        with suppress(NoMatch):
            h = algebra.columns.whole(tensor)
            gate, other = algebra.operand(h, position), algebra.operand(h, 1 - position)
            read_gate(algebra, gate)
            if algebra.graph.maker(other.tensor).op == "Sub":
                read_gate(algebra, algebra.operand(other, 1))
                return [h]
            if algebra.graph.maker((c := algebra.activation(other)[1]).tensor).op == "Mul":
                for factor in (0, 1):
                    read_gate(algebra, algebra.operand(c, factor))
                return [h, c]
    return []


def step_before(graph: Graph, steps: Sequence[str]) -> str | None:
    """The part of a sequence that comes before these, if they are all of it but one at its start or its end."""
    cut = graph.maker(steps[0])
    if cut.op != "Unpack" or cut.attrs["num"] != len(steps) + 1:
        return None
    return cut.output(0 if index_of(steps[0]) == 1 and steps[1] != cut.output(0) else len(steps))
