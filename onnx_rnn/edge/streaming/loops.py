"""Find the loops that are recurrences along time, such as custom cells, so that their states can be carried."""

from __future__ import annotations

from collections.abc import Collection

import onnx_ir as ir

from onnx_rnn.edge.streaming.clocks import Clock, is_clock_size
from onnx_rnn.edge.streaming.timed_sizes import Stepping, TimedSizes
from onnx_rnn.onnx_graph.builder import is_used, outer_values, remove_unused, replace
from onnx_rnn.onnx_graph.forms.loops import counted_limits, counters_of, keep_array_sizes
from onnx_rnn.onnx_graph.passes.reshapes import VIEWS
from onnx_rnn.onnx_graph.passes.rules import is_filled_with, made_by, operand
from onnx_rnn.onnx_graph.sizes import Size


def mark_loop(loop: ir.Node, sizes: TimedSizes) -> None:
    """Mark the loop if it runs once for each step, and uses its count only to read and to write that step."""
    body = loop.attributes["body"].as_graph()
    counters = counters_of(loop, body)
    ended = _run_past_lengths(loop, body, counters, sizes)
    limits = counted_limits(loop, body)
    counts = {_count_of(limit, sizes) for limit in limits}
    if len(counts) != 1 or (count := counts.pop()) is None or not is_clock_size(count):
        return
    clock, carried = sizes.clocks.by_symbol[count.symbols[0]], len(loop.inputs) - 2
    states = [place for place in range(carried) if place not in counters]
    numbers = [
        stack
        for stack, element in zip(loop.outputs[carried:], body.outputs[1 + carried :], strict=True)
        if (copy := made_by(element, "Identity")) and copy.inputs[0] in counters.values()
    ]
    results = [
        body.outputs[1 + place]
        for place, output in enumerate(loop.outputs)
        if place not in counters and output not in numbers
    ]
    if (constants := _constants(body, results, list(counters.values()), ended, clock, sizes)) is None:
        return
    loop.meta["stepping"] = Stepping(clock, states, constants)
    for stack in numbers:
        keep_array_sizes(stack, limits)
    sizes = TimedSizes(sizes.graph, sizes.clocks)
    _skip_placing(loop, numbers, clock, sizes)
    keeps_shapes = all(sizes.shape(loop.outputs[i]) == sizes.shape(body.outputs[1 + i]) for i in states)
    has_time = all(sizes.timing(stack) == (0, clock) for stack in loop.outputs[carried:] if is_used(stack))
    if not (keeps_shapes and has_time) or any(map(is_used, [*numbers, *(loop.outputs[place] for place in counters)])):
        del loop.meta["stepping"]


def _run_past_lengths(
    loop: ir.Node, body: ir.Graph, counters: dict[int, ir.Value], sizes: TimedSizes
) -> list[ir.Value]:
    """TensorFlow 1 stops at the longest of the caller's lengths. Make the loop go on, if that changes nothing.

    Returns the body's tests of whether a row has ended. Those are as right for a chunk, with the lengths within it.
    """
    for limit in counted_limits(loop, body):
        least = made_by(limit, "Min")
        positive = least and made_by(least.inputs[-1], "Max")
        longest = positive and made_by(positive.inputs[-1], "ReduceMax")
        if not (least and positive and longest and _is_input(lengths := operand(longest))):
            continue
        steps, tests = operand(least), (node for node in body if node.op_type == "GreaterOrEqual")
        ended = [test.outputs[0] for test in tests if test.inputs[0] in counters.values() and test.inputs[1] is lengths]
        is_plain = _count_of(steps, sizes) == sizes.clocks.root.size and len(least.inputs) == 2
        if is_plain and _rests_when(ended, body, len(loop.inputs) - 2, counters):
            for test, position in list(limit.uses()):
                if test.op_type == "Less" and (test.graph is body or _starts(test, loop)):
                    test.replace_input_with(position, steps)
            return ended
    return []


def _count_of(limit: ir.Value, sizes: TimedSizes) -> Size | None:
    content = sizes.facts(limit).content
    return None if content is None else content.item()


def _starts(test: ir.Node, loop: ir.Node) -> bool:
    return all(reader is loop or (reader.op_type == "And" and _starts(reader, loop)) for reader in test.successors())


def _is_input(value: ir.Value) -> bool:
    while view := made_by(value, "Cast", *VIEWS):
        value = operand(view)
    return value.is_graph_input()


def _rests_when(ended: list[ir.Value], body: ir.Graph, carried: int, counters: dict[int, ir.Value]) -> bool:
    """Whether a row that has ended keeps its states, and gives zeros."""
    for place, result in enumerate(body.outputs[1:]):
        while copy := made_by(result, "Identity"):
            result = operand(copy)
        if place in counters or result in counters.values():
            continue
        choice = made_by(result, "Where")
        test = choice and made_by(choice.inputs[0], *VIEWS)
        if not (choice and test and test.inputs[0] in ended):
            return False
        at_rest = operand(choice, 1)
        if not (at_rest is body.inputs[2 + place] if place < carried else is_filled_with(at_rest, 0)):
            return False
    return True


def _constants(
    body: ir.Graph,
    results: list[ir.Value],
    counters: list[ir.Value],
    ended: list[ir.Value],
    clock: Clock,
    sizes: TimedSizes,
) -> list[ir.Value] | None:
    """What the results need from outside the body, beside their own step. None if they depend on the step's number."""
    pending, seen = list(results), dict.fromkeys(ended)
    while pending:
        if (value := pending.pop()) in seen:
            continue
        seen[value] = None
        if value in (body.inputs[0], *counters):
            return None
        if (node := value.producer()) and node.graph is body and not _reads_its_step(node, counters, clock, sizes):
            pending += [*filter(None, node.inputs), *outer_values(node)]
    return [value for value in seen if value.graph is not body]


def _reads_its_step(node: ir.Node, counters: Collection[ir.Value], clock: Clock, sizes: TimedSizes) -> bool:
    if node.op_type != "Gather" or node.inputs[1] not in counters or operand(node).graph is node.graph:
        return False
    return sizes.timing(node.inputs[0]) == (node.attributes.get_int("axis", 0), clock)


def _skip_placing(loop: ir.Node, numbers: list[ir.Value], clock: Clock, sizes: TimedSizes) -> None:
    """To put each iteration's result at its own number, in an array of as many places, changes nothing."""
    for node in [node for node in loop.successors() if node.op_type == "ScatterND"]:
        places = operand(node, 1)
        while view := made_by(places, "Cast", "Unsqueeze"):
            places = operand(view)
        is_plain = node.attributes.get_string("reduction", "none") == "none"
        if is_plain and places in numbers and sizes.timing(node.inputs[0]) == (0, clock):
            replace(node.outputs[0], operand(node, 2))
    remove_unused(sizes.graph)
