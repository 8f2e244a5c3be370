"""Replace each chain of unrolled steps by one recurrence."""

from __future__ import annotations

from itertools import takewhile

from onnx_rnn.from_tensorflow.graph.building import Ops
from onnx_rnn.from_tensorflow.graph.constants import static_shapes
from onnx_rnn.from_tensorflow.graph.graph import Graph, Node
from onnx_rnn.from_tensorflow.graph.taps import StepsTap
from onnx_rnn.from_tensorflow.lift.cells.columns import Columns, NoMatch, Span, merge_adjacent
from onnx_rnn.from_tensorflow.lift.cells.confirming import confirm, confirm_step
from onnx_rnn.from_tensorflow.lift.cells.padding import Condition, Guarded, length_test, row_condition
from onnx_rnn.from_tensorflow.lift.chains import Guards, Step, find_chains, find_guards
from onnx_rnn.from_tensorflow.lift.findings import Findings
from onnx_rnn.from_tensorflow.lift.first_steps import step_before
from onnx_rnn.from_tensorflow.lift.sequences import as_mask, join_steps, rejoin_steps
from onnx_rnn.from_tensorflow.lift.stand_ins import add_recurrence
from onnx_rnn.from_tensorflow.lift.tidy import tidy
from onnx_rnn.recurrence.value import Padding, Recurrence


def lift_unrolled(graph: Graph, findings: Findings) -> None:
    rejected: set[Span] = set()
    while len(graph.with_op("MatMul")) > 1:
        columns = Columns(graph, static_shapes(graph, [node.output() for node in graph]))
        guards = find_guards(columns)
        chain = next((chain for chain in find_chains(columns, guards) if chain[0].match.new_h not in rejected), None)
        if chain is None:
            return
        try:
            _roll_up(columns, chain, guards, findings)
        except NoMatch as reason:
            rejected.add(chain[0].match.new_h)
            findings.notes.add(
                "warning",
                f"The {len(chain)} unrolled steps of '{_scope(chain)}' stay separate ops, not one node: {reason}.",
            )
        tidy(graph)
        rejoin_steps(graph)


def _scope(chain: list[Step]) -> str:
    """The name scope that the first and the last step share, ignoring their numbers."""
    names = [step.match.new_h.tensor.split("/")[:-1] for step in (chain[0], chain[-1])]
    stems = ([part.rstrip("0123456789").removesuffix("_") for part in name] for name in names)
    shared = len(list(takewhile(lambda pair: pair[0] == pair[1], zip(*stems, strict=False))))
    return "/".join(names[0][:shared])


def _roll_up(columns: Columns, chain: list[Step], guards: Guards, findings: Findings) -> None:
    """Replace the chain by a stand-in. Raises NoMatch, with the reason, if that would change the results."""
    graph, first, ops = columns.graph, chain[0], Ops(columns.graph, _scope(chain) or "rnn")
    step_guards = _guard_of_each_step(chain, guards)
    _check_chain(columns, chain, step_guards)

    def extract(span: Span) -> str:
        return columns.extract(ops, span, span.tensor)

    inputs, outputs = [step.inputs for step in chain], [step.match.new_h.tensor for step in chain]
    initial = first.old
    if not step_guards and (earlier := _folded_input(columns, chain)):
        inputs, outputs, initial = [earlier, *inputs], [first.h.tensor, *outputs], []
    parts = zip(*([extract(span) for span in merge_adjacent(spans)] for spans in inputs), strict=False)
    x = ops.concat([join_steps(ops, steps) for steps in parts], 2)
    padding, padding_tensor = _padding(columns, ops, [guard.condition for guard in step_guards])
    name = findings.new_name(ops.scope)
    recurrence = Recurrence(name, first.cell, "unrolled cell", padding=padding)
    node = add_recurrence(graph, recurrence, [x, padding_tensor, *map(extract, initial)])
    replacements = dict(zip(outputs, ops.unstack(node.output(0), len(outputs)), strict=True))
    graph.redirect(replacements | _final_states(columns, chain[-1], guards, node))
    if _results(chain).isdisjoint(f"{name}:0" for name in findings.conditional):
        findings.taps.append(StepsTap(name, outputs, [guard.selection for guard in step_guards]))


def _folded_input(columns: Columns, chain: list[Step]) -> list[Span]:
    """The input of one more step before the chain, if the chain starts from what that step makes of zeros."""
    first, spans = chain[0], []
    for column in zip(*(step.inputs for step in chain), strict=False):
        if (tensor := step_before(columns.graph, [span.tensor for span in column])) is None:
            return []
        spans.append(Span(tensor, column[0].start, column[0].stop))
    try:
        confirm_step(columns, first.cell, spans, [], first.old)
        return spans if first.h == columns.whole(first.h.tensor) else []
    except NoMatch:
        return []


def _results(chain: list[Step]) -> set[str]:
    return {span.tensor for step in chain for span in step.new}


def _guard_of_each_step(chain: list[Step], guards: Guards) -> list[Guarded]:
    """How each step skips padding. The list is empty if none does."""
    found = [guard for step in chain if (guard := _guard_of(step, guards))]
    if found and len(found) < len(chain):
        raise NoMatch("only some of them skip padding")
    return found


def _check_chain(columns: Columns, chain: list[Step], step_guards: list[Guarded]) -> None:
    first, results = chain[0], _results(chain)
    feeding = columns.graph.ancestors(span.tensor for step in chain for span in step.inputs)
    if any(node.output() in results for node in feeding):
        raise NoMatch("their input depends on what earlier steps computed")
    if any(span != columns.whole(span.tensor) for step in chain for span in step.new):
        raise NoMatch("their states are computed together with other values")
    confirm(columns, first.match, first.cell, first.inputs, first.h)
    for step, guard in zip(chain, step_guards, strict=False):
        _require_guarded(columns, [span.tensor for span in step.new], guard.condition)


def _final_states(columns: Columns, last: Step, guards: Guards, stand_in: Node) -> dict[str, str]:
    """The tensors that hold the state after the last step, each with the stand-in's output that replaces it."""
    replacements = {}
    for position, (new, old) in enumerate(zip(last.new, last.old, strict=True)):
        selected, _ = guards.get((new, old), (None, None))
        if selected and selected == columns.whole(selected.tensor):
            replacements[selected.tensor] = stand_in.output(1 + position)
        elif position or not selected:  # at a padded step, the Select ignores this value
            replacements[new.tensor] = stand_in.output(1 + position)
    return replacements


def _guard_of(step: Step, guards: Guards) -> Guarded | None:
    of_state = [guards[pair][1] for pair in zip(step.new, step.old, strict=True) if pair in guards]
    # If nothing reads the last step's state, its Select is gone. The Select of its output has the same condition.
    found = of_state or [guard for (new, _), (_, guard) in guards.items() if new == step.match.new_h]
    if len({guard.condition for guard in found}) > 1:
        raise NoMatch("their states do not skip the same steps")
    return found[0] if found else None


def _require_guarded(columns: Columns, tensors: list[str], condition: Condition) -> None:
    """Raise NoMatch if an output can see what a padded step computes. A recurrence skips such steps."""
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
                outputs = set(node.outputs()) - seen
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
