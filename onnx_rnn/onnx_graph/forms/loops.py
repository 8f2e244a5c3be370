"""The forms of a Scan or a Loop."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

import numpy as np
import onnx_ir as ir

from onnx_rnn.onnx_graph.builder import (
    Builder,
    constant_of,
    inner_nodes,
    outer_values,
    remove_unused,
    replace,
    subgraphs,
    upstream_nodes,
)
from onnx_rnn.onnx_graph.forms.plain_ops import facts_of
from onnx_rnn.onnx_graph.forms.rewritten import Rewritten, Written
from onnx_rnn.onnx_graph.forms.rows import flipped
from onnx_rnn.onnx_graph.passes.rules import made_by, operand, optional

_ZERO, _ONE = np.asarray(0, np.int64), np.asarray(1, np.int64)
_DIRECTIONS = ("scan_input_directions", "scan_output_directions")


def as_forward_scan(scan: ir.Node, builder: Builder) -> Rewritten | None:
    """Reverse the sequences that a Scan reads or writes backwards, and let it run forwards."""
    if any(scan.attributes.get_ints("scan_input_axes", ())) or any(scan.attributes.get_ints("scan_output_axes", ())):
        return None

    def turned(values: list[ir.Value | None], key: str) -> list[ir.Value | None]:
        backward = scan.attributes.get_ints(key, ())
        ways = [0] * (len(values) - len(backward)) + list(backward)
        return [flipped(builder, value) if value and way else value for value, way in zip(values, ways, strict=True)]

    new = _successor(scan, builder, turned(list(scan.inputs), _DIRECTIONS[0]), len(scan.outputs), without=_DIRECTIONS)
    return Rewritten(turned(list(new.outputs), _DIRECTIONS[1]), [Written(new)])


def with_carried_values(scan: ir.Node, builder: Builder) -> Rewritten:
    """Pass each value that the body reads from outside as one more state, which no step changes."""
    body: ir.Graph = scan.attributes["body"].as_graph()
    states, outer = len(scan.inputs) - scan.attributes.get_int("num_scan_inputs", 0), outer_values(scan)
    _declare_result_types(upstream_nodes(scan))
    carried = {value: _as_state(builder, value) for value in outer}
    for node in inner_nodes(scan):
        for position, value in enumerate(node.inputs):
            if value in carried:
                node.replace_input_with(position, carried[value])
    for place, state in enumerate(carried.values(), states):
        unchanged = Builder(body, scan.name or "").op("Identity", state)
        unchanged.type = state.type
        body.inputs.insert(place, state)
        body.outputs.insert(place, unchanged)
    inputs = [*scan.inputs[:states], *outer, *scan.inputs[states:]]
    new = _successor(scan, builder, inputs, len(scan.outputs) + len(outer))
    return Rewritten([*new.outputs[:states], *new.outputs[states + len(outer) :]], [Written(new)])


def _successor(
    scan: ir.Node, builder: Builder, inputs: Sequence[ir.Value | None], outputs: int, without: Sequence[str] = ()
) -> ir.Node:
    """A new Scan that takes over the old one's body, its metadata and its attributes, but for those in `without`."""
    kept = {name: value for name, value in scan.attributes.items() if name not in without}
    new = builder.node("Scan", inputs, outputs, **kept)
    del scan.attributes["body"]
    new.meta.update(scan.meta)
    return new


def _declare_result_types(nodes: Iterable[ir.Node]) -> None:
    """Copy the types of a body's results to its node. Without them, no type is inferred for anything after it."""
    for node in nodes:
        for body in subgraphs(node):
            for value, result in zip(reversed(node.outputs), reversed(body.outputs), strict=False):
                value.type = value.type or result.type


def _as_state(builder: Builder, value: ir.Value) -> ir.Value:
    """An input of a body that is like `value`. Its free sizes have no names, which tract would reject there."""
    facts = facts_of(builder, value)
    kind = value.type if facts.dtype is None else ir.TensorType(facts.dtype)
    shape = None if facts.shape is None else ir.Shape([size.fixed for size in facts.shape])
    return ir.Value(name=f"{value.name}/carried", type=kind, shape=shape)


def as_scan(loop: ir.Node, builder: Builder) -> Rewritten | None:
    """Scan over the iterations' numbers, if the Loop only counts up to limits that are known before it starts."""
    body: ir.Graph = loop.attributes["body"].as_graph()
    if not (limits := counted_limits(loop, body)) or any(map(_grows, body.inputs[2:], body.outputs[1:])):
        return None
    first, *others = (_as_int64(builder, limit) for limit in dict.fromkeys(limits))
    count = builder.op("Min", first, *others) if others else first
    number, going, *carried = body.inputs
    # The Scan's own input takes the place of the counters: tract drops a Scan that does not read what it scans.
    counters = counters_of(loop, body)
    for output, element in zip(loop.outputs[len(carried) :], body.outputs[1 + len(carried) :], strict=True):
        if (copy := made_by(element, "Identity")) and copy.inputs[0] in counters.values():
            keep_array_sizes(output, limits)
    inside, kept = Builder(body, loop.name or ""), [i for i in range(len(loop.outputs)) if i not in counters]
    replace(going, inside.constant(np.asarray(True)))
    for counter in counters.values():
        replace(counter, inside.op("Cast", number, to=counter.dtype))
    states, results = [i for i in kept if i < len(carried)], [body.outputs[1 + i] for i in kept]
    body.inputs.clear()
    body.inputs.extend([*(carried[i] for i in states), number])
    body.outputs.clear()
    body.outputs.extend(results)
    remove_unused(body)
    del loop.attributes["body"]
    inputs = [*(loop.inputs[2 + i] for i in states), builder.op("Range", _ZERO, count, _ONE)]
    scan = builder.node("Scan", inputs, len(kept), body=body, num_scan_inputs=1)
    outputs = dict(zip(kept, scan.outputs, strict=True))
    outputs |= {i: builder.op("Cast", builder.op("Max", count, _ZERO), to=now.dtype) for i, now in counters.items()}
    return Rewritten([outputs[i] for i in range(len(loop.outputs))], [Written(scan)])


def counted_limits(loop: ir.Node, body: ir.Graph) -> list[ir.Value]:
    """The loop runs as many times as the least of these says. There are none if anything else can stop it."""
    next_counts = [body.outputs[1 + i] for i in counters_of(loop, body)]
    limits = _limits(body.outputs[0], next_counts.__contains__)
    at_start = _limits(optional(loop, 1), lambda value: _is_constant(value, 0))
    if limits is None or at_start is None or optional(loop, 0) or _unknown(limits) != _unknown(at_start):
        return []
    return [] if any(limit.graph is body and not limit.is_initializer() for limit in limits) else limits


def keep_array_sizes(numbers: ir.Value, limits: list[ir.Value]) -> None:
    """An array that the loop fills grows to `max(size, max(numbers) + 1)`. If `size` is a limit, it never grows."""
    for largest in (node for node in numbers.consumers() if node.op_type == "ReduceMax"):
        for add in (node for node in largest.outputs[0].consumers() if node.op_type == "Add"):
            for grown in (node for node in add.outputs[0].consumers() if node.op_type == "Max"):
                if _is_constant(add.inputs[1], 1) and len(grown.inputs) == 2 and grown.inputs[0] in limits:
                    replace(grown.outputs[0], operand(grown))


def _limits(condition: ir.Value | None, is_count: Callable[[ir.Value], bool]) -> list[ir.Value] | None:
    """n and m, for a condition such as `count < n and other_count < m`. None if it tests anything else."""
    if node := made_by(condition, "And", "Identity"):
        parts = [_limits(part, is_count) for part in node.inputs]
        return None if None in parts else [limit for part in parts for limit in part or ()]
    if (test := made_by(condition, "Less")) and is_count(operand(test)):
        return [operand(test, 1)]
    return [] if _is_constant(condition, True) else None


def _unknown(limits: list[ir.Value]) -> set[ir.Value]:
    """The limits that may stop a loop before its first iteration."""
    return {limit for limit in limits if (array := constant_of(limit)) is None or not (array > 0).all()}


def _as_int64(builder: Builder, limit: ir.Value) -> ir.Value:
    array = constant_of(limit)  # it may be stored in the body, where the graph outside cannot see it
    return builder.cast(limit, ir.DataType.INT64) if array is None else builder.constant(array.astype(np.int64))


def counters_of(loop: ir.Node, body: ir.Graph) -> dict[int, ir.Value]:
    """The carried integers that start at 0 and gain 1 in each iteration, by their place among the carried values."""
    carried = zip(loop.inputs[2:], body.inputs[2:], body.outputs[1:], strict=False)
    return {
        place: now
        for place, (start, now, after) in enumerate(carried)
        if (step := made_by(after, "Add")) and step.inputs[0] is now and _is_constant(step.inputs[1], 1)
        if _is_constant(start, 0) and now.dtype in (ir.DataType.INT32, ir.DataType.INT64)
    }


def _grows(now: ir.Value, after: ir.Value | None) -> bool:
    """Whether each iteration joins more to this carried value. A Scan's states keep their shapes."""
    node = made_by(after, "Concat", "Identity")
    if node is None or node.graph is not now.graph:
        return False
    return any(_grows(now, part) or (part is now and len(node.inputs) > 1) for part in node.inputs)


def _is_constant(value: ir.Value | None, number: int) -> bool:
    return (array := constant_of(value)) is not None and array.shape == () and bool(array == number)
