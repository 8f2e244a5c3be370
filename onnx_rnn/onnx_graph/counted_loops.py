"""Describe a Loop or a Scan of any exporter in one form, if its number of iterations is known before it starts."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from onnx_rnn.onnx_graph.builder import Builder, constant_of, is_used, replace, upstream_nodes
from onnx_rnn.onnx_graph.passes.reshapes import VIEWS
from onnx_rnn.onnx_graph.passes.rules import is_filled_with, made_by, operand, optional
from onnx_rnn.onnx_graph.sizes import ONE, Size, Sizes, product

_NO_LIMIT = 2**31 - 1
_EXACT_TYPES = (ir.DataType.INT32, ir.DataType.INT64, ir.DataType.FLOAT, ir.DataType.DOUBLE)
"""A cast to one of these keeps any count of steps as it is."""


class NotCounted(Exception):
    """The loop has no such form. The message says why."""


@dataclass(frozen=True)
class Along:
    """A tensor outside the loop that has one element for each iteration along `axis`."""

    value: ir.Value
    axis: int = 0
    is_reversed: bool = False


@dataclass(frozen=True)
class State:
    """A carried value. `current` and `following` are inside the body, and `initial` and `final` outside."""

    initial: ir.Value
    current: ir.Value
    following: ir.Value
    final: ir.Value


@dataclass
class CountedLoop:
    node: ir.Node
    body: ir.Graph
    limits: list[ir.Value] = field(default_factory=list)
    """Positive int32 scalars. The least of them is the number of iterations."""
    counters: dict[ir.Value, int] = field(default_factory=dict)
    """The body's inputs that gain 1 in each iteration, with their first values."""
    invariants: dict[ir.Value, ir.Value] = field(default_factory=dict)
    """The body's inputs that never change, with their values outside."""
    states: list[State] = field(default_factory=list)
    read: dict[ir.Value, Along] = field(default_factory=dict)
    """The body's inputs that are the elements of a sequence."""
    written: list[tuple[ir.Value, Along]] = field(default_factory=list)
    """The body's values that are the elements of a result."""


def counted_loop(node: ir.Node, builder: Builder, sizes: Sizes) -> CountedLoop:
    """Raises NotCounted. Either way, the builder may have added nodes that nothing reads."""
    loop = CountedLoop(node, node.attributes["body"].as_graph())
    (_read_scan if node.op_type == "Scan" else _read_loop)(loop, builder, sizes)
    return loop


def _read_scan(loop: CountedLoop, builder: Builder, sizes: Sizes) -> None:
    node, body = loop.node, loop.body
    carried = len(node.inputs) - node.attributes.get_int("num_scan_inputs", 0)

    def along(side: str, values: tuple[ir.Value | None, ...]) -> Iterator[Along]:
        axes, ways = (
            node.attributes.get_ints(f"scan_{side}_{key}", [0] * len(values)) for key in ("axes", "directions")
        )
        return (Along(value, axis, bool(way)) for value, axis, way in zip(values, axes, ways, strict=True) if value)

    loop.read = dict(zip(body.inputs[carried:], along("input", tuple(node.inputs[carried:])), strict=True))
    loop.written = list(zip(body.outputs[carried:], along("output", tuple(node.outputs[carried:])), strict=True))
    first = next(iter(loop.read.values()))
    loop.limits = [builder.cast(builder.size(first.value, first.axis), ir.DataType.INT32)]
    for place in range(carried):
        _add_carried(loop, State(operand(node, place), body.inputs[place], body.outputs[place], node.outputs[place]))


def _read_loop(loop: CountedLoop, builder: Builder, sizes: Sizes) -> None:
    node, body = loop.node, loop.body
    carried, loop.counters = len(body.inputs) - 2, {body.inputs[0]: 0}
    for place in range(carried):
        state = State(operand(node, 2 + place), body.inputs[2 + place], body.outputs[1 + place], node.outputs[place])
        _add_carried(loop, state)
    loop.written += zip(body.outputs[1 + carried :], map(Along, node.outputs[carried:]), strict=False)
    limits = [(most, 0)] if (most := optional(node, 0)) else []
    # Without a first condition, the specification ignores the body's, and ONNX Runtime does not. That is followed here.
    limits += _limits(loop, body.outputs[0], sizes)
    loop.limits = _least(limits, builder, sizes)
    # With no step, a node gives zeros where the loop gives its initial state.
    has_start = not all(is_filled_with(state.initial, 0) for state in loop.states)
    may_be_empty = has_start and any(_is_cut(limit, sizes) for limit in loop.limits)
    if may_be_empty or not _is_true(optional(node, 1), sizes):
        raise NotCounted("it may run for no step at all, which a recurrent node cannot")


def _is_cut(count: ir.Value, sizes: Sizes) -> bool:
    """Whether it is the length of a part of a sequence, such as `x[1:]`, which is empty for some valid inputs."""
    # Not every node, since `sizes` would remember a later one as it is before the loop is replaced.
    earlier = upstream_nodes(maker) if (maker := count.producer()) else set()
    return any(
        symbol in product(sizes.shape(node.outputs[0]) or ()).symbols
        and symbol not in product(sizes.shape(node.inputs[0]) or ()).symbols
        for symbol in (_size(count, sizes) or ONE).symbols
        for node in earlier
        if node.op_type in ("Slice", "Compress", "NonZero")
    )


def _add_carried(loop: CountedLoop, state: State) -> None:
    following = _plain(state.following)
    if following is state.current:
        loop.invariants[state.current] = state.initial
        if not state.final.is_graph_output():
            replace(state.final, state.initial)
    elif _plus(following) == (state.current, 1) and (start := _whole_number(state.initial)) is not None:
        loop.counters[state.current] = start
    elif appended := _as_written(state):
        loop.written.append(appended)
        return
    else:
        loop.states.append(state)
        return
    if is_used(state.final):
        raise NotCounted("its count of steps, or a value that it only passes on, is used afterwards")


def _as_written(state: State) -> tuple[ir.Value, Along] | None:
    """A list that starts empty, gains an element in each iteration and is then joined, as PyTorch writes it."""
    append, readers = made_by(_plain(state.following), "SequenceInsert"), state.final.consumers()
    if not append or not made_by(state.initial, "SequenceEmpty") or len(readers) != 1 or state.final.is_graph_output():
        return None
    join = readers[0]
    if join.op_type != "ConcatFromSequence" or append.inputs[0] is not state.current or optional(append, 2):
        return None
    element, along = operand(append, 1), Along(join.outputs[0], join.attributes.get_int("axis", 0))
    if join.attributes.get_int("new_axis"):
        return element, along
    widening = made_by(element, "Unsqueeze")  # `cat` of `h.unsqueeze(axis)`
    axes = constant_of(widening.inputs[1]) if widening else None
    return (operand(widening), along) if widening and axes is not None and axes.tolist() == [along.axis] else None


def _limits(loop: CountedLoop, going_on: ir.Value, sizes: Sizes) -> list[tuple[ir.Value, int]]:
    """For a condition such as `counter + 1 < n and iteration < m`: n and m, each with how many more steps it allows."""
    going_on = _plain(going_on)
    if node := made_by(going_on, "And"):
        return [limit for part in node.inputs if part for limit in _limits(loop, part, sizes)]
    if going_on is loop.body.inputs[1] or _number(going_on) == 1:
        return []
    if test := made_by(going_on, "Less"):
        counter, added = _plus(_uncast(operand(test))[-1])
        if counter in loop.counters and (limit := _outside(loop, operand(test, 1), sizes)):
            return [(limit, 1 - added - loop.counters[counter])]
    raise NotCounted("the number of its steps depends on what it computes")


def _outside(loop: CountedLoop, limit: ir.Value, sizes: Sizes) -> ir.Value | None:
    """The whole number outside the loop that a limit is a cast of. tf2onnx compares integers as floats."""
    for value in _uncast(limit):
        if (number := _number(value)) is not None:
            return value if number.is_integer() else None
        outer = loop.invariants.get(value, value)
        dtype = sizes.facts(outer).dtype if outer.graph is not loop.body else None
        if dtype and dtype.is_integer():
            return outer
    return None


def _least(limits: list[tuple[ir.Value, int]], builder: Builder, sizes: Sizes) -> list[ir.Value]:
    """Those of the limits that may be the least."""
    tightest: dict[object, tuple[ir.Value, int]] = {}
    numbers = []
    for value, more in sorted(limits, key=lambda limit: limit[1]):
        if (number := _number(value)) is not None:
            numbers += [int(number) + more] if number + more < _NO_LIMIT else []
        elif more < 0 or not _is_positive(value, sizes):
            raise NotCounted("it may run for no step at all, which a recurrent node cannot")
        else:
            tightest.setdefault(_size(value, sizes) or value, (value, more))
    if (numbers and min(numbers) < 1) or not (numbers or tightest):
        raise NotCounted("it has no positive limit on its steps")
    constants = [builder.constant(np.asarray(min(numbers), np.int32))] if numbers else []
    return constants + [_as_count(value, more, builder, sizes) for value, more in tightest.values()]


def _as_count(value: ir.Value, more: int, builder: Builder, sizes: Sizes) -> ir.Value:
    count = builder.op("Cast", value, to=ir.DataType.INT32)
    count = builder.op("Squeeze", count) if sizes.rank(value) != 0 else count
    return builder.op("Add", count, np.asarray(more, np.int32)) if more else count


def _is_true(condition: ir.Value | None, sizes: Sizes) -> bool:
    """Whether the first iteration always takes place. Sequences are never empty."""
    if condition is None or _number(condition) == 1:
        return True
    if node := made_by(condition, "And", "Identity"):
        return all(_is_true(part, sizes) for part in node.inputs)
    test = made_by(condition, "Less")
    return test is not None and _number(operand(test)) == 0 and _is_positive(operand(test, 1), sizes)


def _is_positive(value: ir.Value, sizes: Sizes) -> bool:
    """Whether it is at least 1."""
    for earlier in _uncast(value):
        if (number := _number(earlier)) is not None:
            return number >= 1
        if size := _size(earlier, sizes):
            return size.factor > 0
    if node := made_by(earlier, "Min", "Max"):
        return (all if node.op_type == "Min" else any)(_is_positive(part, sizes) for part in node.inputs if part)
    if line := _as_line(earlier, sizes):
        return line[0] >= 0 and sum(line) >= 1
    view = made_by(earlier, *VIEWS)
    return view is not None and _is_positive(operand(view), sizes)


def _as_line(value: ir.Value, sizes: Sizes) -> tuple[int, int] | None:
    """a and b, if the value is `a * size + b` for a size of an input. PyTorch counts `range(n - 1, -1, -1)` so."""
    value = _uncast(value)[-1]
    if (number := _number(value)) is not None:
        return (0, int(number)) if number.is_integer() else None
    if size := _size(value, sizes):
        return (size.factor, 0) if size.symbols and set(size.symbols) <= sizes.input_symbols else None
    node = made_by(value, "Ceil", "Add", "Sub", "Div")
    lines = [line for part in (node.inputs if node else ()) if part and (line := _as_line(part, sizes))]
    if node is None or len(lines) < len(node.inputs):
        return None
    if node.op_type == "Ceil":
        return lines[0]
    (a, b), (c, d) = lines
    if node.op_type == "Div":
        return (a * d, b * d) if c == 0 and abs(d) == 1 else None
    sign = 1 if node.op_type == "Add" else -1
    return None if a and c else (a + sign * c, b + sign * d)


def _size(value: ir.Value, sizes: Sizes) -> Size | None:
    content = sizes.facts(value).content
    return content.item() if content is not None and content.size == 1 else None


def _plain(value: ir.Value) -> ir.Value:
    while node := made_by(value, "Identity"):
        value = operand(node)
    return value


def _uncast(value: ir.Value) -> list[ir.Value]:
    """The value, and each earlier one that it is only a cast of."""
    chain = [value]
    while (node := made_by(chain[-1], "Cast", "Identity")) and node.attributes.get_int("to", 1) in _EXACT_TYPES:
        chain.append(operand(node))
    return chain


def _plus(value: ir.Value) -> tuple[ir.Value, int]:
    """x and n, if the value is `x + n` for a whole constant n. Otherwise itself and 0."""
    if add := made_by(value, "Add"):
        for position in (0, 1):
            if (added := _whole_number(operand(add, 1 - position))) is not None:
                return _plain(operand(add, position)), added
    return value, 0


def _number(value: ir.Value) -> float | None:
    array = constant_of(_plain(value))
    return float(array.item()) if array is not None and array.size == 1 and array.dtype.kind in "biuf" else None


def _whole_number(value: ir.Value) -> int | None:
    array = constant_of(_plain(value))
    return int(array.item()) if array is not None and array.size == 1 and array.dtype.kind == "i" else None
