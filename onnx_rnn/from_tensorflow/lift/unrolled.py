"""Find cells that a graph repeats step by step, and roll each chain of them up into one recurrence."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile

import numpy as np

from onnx_rnn.from_tensorflow.graph.building import Ops
from onnx_rnn.from_tensorflow.graph.constants import static_shapes
from onnx_rnn.from_tensorflow.graph.graph import Graph
from onnx_rnn.from_tensorflow.graph.taps import StepsTap
from onnx_rnn.from_tensorflow.lift.cells.algebra import Algebra
from onnx_rnn.from_tensorflow.lift.cells.columns import Columns, NoMatch, Span, merge_adjacent
from onnx_rnn.from_tensorflow.lift.cells.matching import Match, build_cell, confirm, find_matches
from onnx_rnn.from_tensorflow.lift.cells.padding import Condition, Guarded, guarded_readings, length_test, row_condition
from onnx_rnn.from_tensorflow.lift.findings import Findings
from onnx_rnn.from_tensorflow.lift.sequences import as_mask, join_steps, rejoin_steps
from onnx_rnn.from_tensorflow.lift.stand_ins import add_recurrence
from onnx_rnn.from_tensorflow.lift.tidy import tidy
from onnx_rnn.recurrence.value import LINEAR, Cell, Padding, Recurrence, same_cell

_LAST_OPS = ("Mul", "Add", "AddV2", "Sub", "Tanh", "Relu", "Sigmoid", "Elu", "LeakyRelu", "Softsign", "Softplus")


@dataclass(frozen=True)
class _Step:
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


def lift_unrolled(graph: Graph, findings: Findings) -> None:
    rejected: set[Span] = set()
    while len(graph.with_op("MatMul")) > 1:
        columns = Columns(graph, static_shapes(graph, [node.output() for node in graph]))
        guards = _guards(columns)
        chain = next((chain for chain in _chains(columns, guards) if chain[0].match.new_h not in rejected), None)
        if chain is None:
            return
        try:
            _roll_up(columns, chain, guards, findings)
        except NoMatch as reason:
            rejected.add(chain[0].match.new_h)
            findings.notes.add(
                "warning", f"The {len(chain)} unrolled steps of '{_scope(chain)}' stay as they are: {reason}."
            )
        tidy(graph)
        rejoin_steps(graph)


def _guards(columns: Columns) -> dict[tuple[Span, Span], tuple[Span, Guarded]]:
    """For each pair of a new and an old value that a selection chooses between, the columns that hold the choice."""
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


def _chains(columns: Columns, guards: dict[tuple[Span, Span], tuple[Span, Guarded]]) -> list[list[_Step]]:
    """Runs of two or more steps with the same weights, each starting from the state that the last one left."""
    results: set[Span] = set()
    by_state: dict[tuple[Span, ...], list[list[_Step]]] = {}
    chains = []
    for node in columns.graph.with_op(*_LAST_OPS):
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


def _readings(algebra: Algebra, tensor: str) -> Iterator[_Step]:
    dtype = algebra.graph.dtype(tensor)
    with suppress(NoMatch):
        for match in find_matches(algebra, algebra.columns.whole(tensor)) if dtype.is_floating else ():
            for h in match.candidates_for_h() if match.activations != (LINEAR,) else ():
                with suppress(NoMatch):
                    yield _Step(match, *build_cell(match, h, np.dtype(dtype.as_numpy_dtype)), h)


def _scope(chain: list[_Step]) -> str:
    names = [step.match.new_h.tensor.split("/")[:-1] for step in (chain[0], chain[-1])]
    stems = ([part.rstrip("0123456789").removesuffix("_") for part in name] for name in names)
    shared = len(list(takewhile(lambda pair: pair[0] == pair[1], zip(*stems, strict=False))))
    return "/".join(names[0][:shared])


def _roll_up(
    columns: Columns, chain: list[_Step], guards: dict[tuple[Span, Span], tuple[Span, Guarded]], findings: Findings
) -> None:
    graph, first, ops = columns.graph, chain[0], Ops(columns.graph, _scope(chain) or "rnn")
    held = [[guards.get(pair) for pair in zip(step.new, step.old, strict=True)] for step in chain]
    guarded = [[entry[1] for entry in entries if entry] for entries in held]
    # The last step's choice of state may be unused, and so gone. Its choice of output then shows the condition.
    conditions = [_condition_of(step, own, guards) for step, own in zip(chain, guarded, strict=True)]
    if any(conditions) and not all(conditions):
        raise NoMatch("only some of them skip padding")
    own_results = {span.tensor for step in chain for span in step.new}
    feeding = graph.ancestors(span.tensor for step in chain for span in step.inputs)
    if any(node.output() in own_results for node in feeding):
        raise NoMatch("their input depends on what earlier steps computed")
    if any(span != columns.whole(span.tensor) for step in chain for span in step.new):
        raise NoMatch("their states are computed together with other values")
    confirm(columns, first.match, first.cell, first.inputs, first.h)
    for step, guard in zip(chain, conditions, strict=True):
        if guard:
            _require_guarded(columns, [span.tensor for span in step.new], guard.condition)

    def extract(span: Span) -> str:
        return columns.extract(ops, span, span.tensor)

    parts = zip(*([extract(span) for span in merge_adjacent(step.inputs)] for step in chain), strict=False)
    x = ops.concat([join_steps(ops, steps) for steps in parts], 2)
    padding, padding_tensor = _padding(columns, ops, [guard.condition for guard in conditions if guard])
    name = findings.new_name(ops.scope)
    recurrence = Recurrence(name, first.cell, "unrolled cell", padding=padding)
    node = add_recurrence(graph, recurrence, [x, padding_tensor, *map(extract, first.old)])
    replacements = dict(
        zip((step.match.new_h.tensor for step in chain), ops.unstack(node.output(0), len(chain)), strict=True)
    )
    for position, (new, entry) in enumerate(zip(chain[-1].new, held[-1], strict=True)):
        if entry and entry[0] == columns.whole(entry[0].tensor):
            replacements[entry[0].tensor] = node.output(1 + position)
        elif position or not entry:  # at a padded step the selection passes over this
            replacements[new.tensor] = node.output(1 + position)
    graph.redirect(replacements)
    if own_results.isdisjoint(f"{name}:0" for name in findings.conditional):
        selections = [guard.selection for guard in conditions if guard]
        findings.taps.append(StepsTap(name, [step.match.new_h.tensor for step in chain], selections))


def _condition_of(
    step: _Step, own: list[Guarded], guards: dict[tuple[Span, Span], tuple[Span, Guarded]]
) -> Guarded | None:
    found = own or [guard for (new, _), (_, guard) in guards.items() if new == step.match.new_h]
    if len({guard.condition for guard in found}) > 1:
        raise NoMatch("their states do not skip the same steps")
    return found[0] if found else None


def _require_guarded(columns: Columns, tensors: list[str], condition: Condition) -> None:
    """What a padded step computes is lost in a recurrence, so nothing may depend on it."""
    graph = columns.graph
    consumers, pending, seen = graph.consumers(), list(tensors), set(tensors)
    while pending:
        if (tensor := pending.pop()) in graph.outputs.values():
            raise NoMatch("what they compute at padded steps reaches an output")
        for node, position in consumers[tensor]:
            is_guard = (
                node.op in ("Select", "SelectV2") and position and row_condition(columns, node, position) == condition
            )
            if not is_guard and node.op not in ("Shape", "ZerosLike"):
                outputs = {node.output(index) for index in range(len(node.output_dtypes()))} - seen
                seen |= outputs
                pending += outputs


def _padding(columns: Columns, ops: Ops, conditions: list[Condition]) -> tuple[Padding, str]:
    if not conditions:
        return "none", ""
    graph = columns.graph
    tests = [test for condition in conditions if (test := length_test(graph, condition))]
    times = [value.tolist() if (value := graph.maker(time).value) is not None else None for time, _ in tests]
    if (
        times == list(range(len(conditions)))
        and len({lengths for _, lengths in tests}) == 1
        and len(columns.shapes[tests[0][1]] or ()) == 1
    ):
        return "lengths", tests[0][1]
    if len({(condition.when, len(columns.shapes[condition.tensor] or ())) for condition in conditions}) > 1:
        raise NoMatch("they test for padding in different ways")
    mask = join_steps(ops, [condition.tensor for condition in conditions])
    return "mask", as_mask(ops, mask, len(columns.shapes[conditions[0].tensor] or ()) == 2, conditions[0].when)
