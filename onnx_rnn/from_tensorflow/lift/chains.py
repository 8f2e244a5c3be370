"""Find the steps of a cell that an unrolled graph repeats, and link them into chains."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from onnx_rnn.from_tensorflow.lift.cells.algebra import Algebra
from onnx_rnn.from_tensorflow.lift.cells.columns import Columns, NoMatch, Span
from onnx_rnn.from_tensorflow.lift.cells.gates import Match
from onnx_rnn.from_tensorflow.lift.cells.matching import find_matches
from onnx_rnn.from_tensorflow.lift.cells.padding import Guarded, guarded_readings
from onnx_rnn.from_tensorflow.lift.cells.weights import build_cell
from onnx_rnn.from_tensorflow.lift.first_steps import folded_state
from onnx_rnn.recurrence.value import LINEAR, Cell, same_cell

_LAST_OPS = ("Mul", "Add", "AddV2", "Sub", "Tanh", "Relu", "Sigmoid", "Elu", "LeakyRelu", "Softsign", "Softplus")
Guards = dict[tuple[Span, Span], tuple[Span, Guarded]]
"""For each new and old value that a Select chooses between: the columns of its result, and its condition."""


@dataclass(frozen=True)
class Step:
    """One step of a cell. `old` is the state that it reads, and `new` the state that it computes."""

    match: Match
    cell: Cell
    inputs: list[Span]
    h: Span

    @property
    def old(self) -> list[Span]:
        return [self.h, *filter(None, [self.match.c])]

    @property
    def new(self) -> list[Span]:
        return [self.match.new_h, *filter(None, [self.match.new_c])]


def find_guards(columns: Columns) -> Guards:
    found = {}
    for select in columns.graph.with_op("Select", "SelectV2"):
        with suppress(NoMatch):
            whole = columns.whole(select.output())
            for pieces in guarded_readings(columns, whole):
                offset = 0
                for guard in pieces:
                    found[guard.new, guard.old] = (whole.part(offset, offset + guard.new.width), guard)
                    offset += guard.new.width
    return found


def find_chains(columns: Columns, guards: Guards) -> list[list[Step]]:
    """Runs of two or more steps with the same weights, each starting from the state that the last one left."""
    results: set[Span] = set()
    by_state: dict[tuple[Span, ...], list[list[Step]]] = {}
    chains = []
    multiplied = {node.inputs[0] for node in columns.graph.with_op("MatMul")}
    for node in columns.graph.with_op(*_LAST_OPS):
        if node.output() in multiplied:
            results.update(folded_state(Algebra(columns, results), node.output()))
        for step in list(_readings(Algebra(columns, results), node.output())):
            earlier = (chain for chain in by_state.get(tuple(step.old), ()) if same_cell(chain[-1].cell, step.cell))
            if chain := next(earlier, None):
                by_state[tuple(step.old)].remove(chain)
                chain.append(step)
            else:
                chains.append(chain := [step])
            pairs = list(zip(step.new, step.old, strict=True))
            left = [guards[pair][0] for pair in pairs] if all(pair in guards for pair in pairs) else step.new
            by_state.setdefault(tuple(left), []).append(chain)
            if step.match.kind != "RNN":  # a gate looks like a simple cell, and must stay readable
                results.update(step.new)
    # Whatever feeds a chain ends before it does, so this puts the lower layers of a stack first.
    position = {node.output(): index for index, node in enumerate(columns.graph)}
    return sorted(
        (chain for chain in chains if len(chain) > 1), key=lambda chain: position[chain[-1].match.new_h.tensor]
    )


def _readings(algebra: Algebra, tensor: str) -> Iterator[Step]:
    dtype = algebra.graph.dtype(tensor)
    with suppress(NoMatch):
        for match in find_matches(algebra, algebra.columns.whole(tensor)) if dtype.is_floating else ():
            for h in match.candidates_for_h() if match.activations != (LINEAR,) else ():
                with suppress(NoMatch):
                    yield Step(match, *build_cell(match, h, np.dtype(dtype.as_numpy_dtype)), h)
