"""Mark each node at which the steps change their number or their timing, and put it in one of a few plain forms.

The marked graph no longer computes the model: `queues.py` completes it. What is left unmarked is for `Causality` to
accept or refuse.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import onnx_ir as ir

from onnx_rnn.edge.streaming.blame import refusal
from onnx_rnn.edge.streaming.clocks import Clock, Clocks, Mirror, Rule, Spread, Window, clock_symbols
from onnx_rnn.edge.streaming.fitting import fit_run
from onnx_rnn.edge.streaming.loops import mark_loop
from onnx_rnn.edge.streaming.timed_sizes import FRAMES, OVERLAP, REDUCTIONS, Timed, TimedSizes
from onnx_rnn.onnx_graph.builder import Builder, constant_of, remove_unused, replace
from onnx_rnn.onnx_graph.masks import move
from onnx_rnn.onnx_graph.passes.rules import (
    ELEMENTWISE,
    again,
    axes_of,
    index_of,
    is_filled_with,
    made_by,
    operand,
    optional,
)
from onnx_rnn.onnx_graph.passes.slices import cuts_of
from onnx_rnn.onnx_graph.sizes import Size, convolution_windows, product, windows_of

_REST = Size(-1)


def mark_clocks(graph: ir.Graph) -> TimedSizes:
    """Mark the graph, and return its sizes."""
    sizes = TimedSizes(graph, Clocks())
    graph.sort()
    for node in list(graph):
        if node.graph is graph and _Marker(node, sizes).mark():
            remove_unused(graph)
            sizes = TimedSizes(graph, sizes.clocks)
    return sizes


class _Marker:
    """Looks at one node. Each rule returns a value to replace its output, or None if it does not apply."""

    def __init__(self, node: ir.Node, sizes: TimedSizes) -> None:
        self.node, self.sizes, self.clocks = node, sizes, sizes.clocks
        self.builder = Builder.beside(sizes.graph, node)

    def mark(self) -> bool:
        """Whether the graph has changed."""
        node, op = self.node, self.node.op_type
        if op == "Loop":
            mark_loop(node, self.sizes)
            return True
        if self._join() or self._fit():
            return True
        rules: dict[str, Callable[[ir.Value, int, Clock], ir.Value | None]] = {
            **dict.fromkeys(("Conv", "MaxPool", "AveragePool"), self._window),
            "ConvTranspose": self._transposed_convolution,
            "Pad": self._padding,
            **dict.fromkeys(REDUCTIONS, self._reduction),
            "Reshape": self._regrouping,
        }
        timing = self.sizes.timing(node.inputs[0]) if op in rules else None
        others = {"Shape": self._steady_shape, "Concat": self._after_first_steps}
        result = rules[op](operand(node), *timing) if timing else others[op]() if op in others else None
        if result is not None:
            replace(node.outputs[0], result)
        return result is not None

    def _timed(self, value: ir.Value, clock: Clock, axis: int, fill: float = 0, to: int | None = None) -> ir.Value:
        node = value.producer()
        assert node
        node.name, node.meta["timed"] = self.node.name, Timed(clock, axis, axis if to is None else to, fill)
        return value

    def _shifted(self, x: ir.Value, axis: int, clock: Clock, rule: Rule, fill: float = 0) -> ir.Value:
        """`x`, padded or cropped."""
        if rule == Window():
            return x
        return self._timed(self.builder.op("Identity", x), self.clocks.after(rule, clock), axis, fill)

    def _reshaped(self, x: ir.Value, shape: Sequence[Size]) -> ir.Value:
        result = self.builder.op("Reshape", x, self.sizes.as_vector(self.builder, shape))
        (result.producer() or self.node).name = self.node.name
        return result

    def _join(self) -> bool:
        """Make the inputs of an op that pairs their steps wait for each other."""
        if self.node.op_type not in (*ELEMENTWISE, "Concat"):
            return False
        timings = {i: timing for i, value in enumerate(self.node.inputs) if (timing := self.sizes.timing(value))}
        clocks = list(dict.fromkeys(clock for _, clock in timings.values()))
        if len(clocks) < 2 or len({clock.rate for clock in clocks}) > 1:
            return False
        joined = self.clocks.after(Window(), *clocks)
        for position, (axis, _) in timings.items():
            waiting = self.builder.op("Identity", self.node.inputs[position])
            self.node.replace_input_with(position, self._timed(waiting, joined, axis))
        return True

    def _fit(self) -> bool:
        """Replace a run of ops that starts here, if it loses track of time and does something that can stream."""
        node = self.node
        if node.op_type not in ("Concat", "Gather", "Pad", "Slice") or index_of(node, self.sizes):
            return False
        x = next((value for value in node.inputs if value and self.sizes.timing(value)), None)
        if x is None or any(map(clock_symbols, self.sizes.shape(node.outputs[0]) or ())):
            return False
        timing, fit = self.sizes.timing(x), fit_run(node, x, TimedSizes(self.sizes.graph, self.clocks))
        if not (timing and fit):
            return False
        (axis, clock), rule = timing, fit.rule
        after = self.clocks.after(rule, clock, *filter(None, [fit.limit]))
        if isinstance(rule, Spread):
            x = self._timed(move(self.builder, OVERLAP, x), after, axis)
        elif isinstance(rule, Window) and (rule.width, rule.stride) != (1, 1):
            x = self._timed(move(self.builder, FRAMES, x, width=rule.width), after, axis, fit.fill)
        elif after is not clock:
            x = self._timed(self.builder.op("Identity", x), after, axis, fit.fill)
        shape = tuple(_REST if clock_symbols(size) else size for size in self.sizes.shape(x) or ())
        replace(fit.result, x if shape == fit.shape else self._reshaped(x, fit.shape))
        return True

    def _window(self, x: ir.Value, axis: int, clock: Clock) -> ir.Value | None:
        node = self.node
        windows = windows_of(node, [self.sizes.facts(value) for value in node.inputs])
        if axis < 2 or not windows or len(node.outputs) > 1 or node.attributes.get_int("ceil_mode"):
            return None
        pads = [self._padding_of(*pair) for pair in enumerate(windows, 2)]
        (before, after), (_, _, reach, stride) = pads[axis - 2], windows[axis - 2]
        if (before, after, stride) == (reach, 0, 1) and (node.op_type == "Conv" or not reach):
            return None  # one step out for each step in, which needs no more than a history
        pads[axis - 2] = (0, 0)
        result_clock = self.clocks.after(Window(reach + 1, stride, before, after), clock)

        def unpadded(value: ir.Value, fill: float = 0) -> ir.Value:
            amounts = [pair[side] for side in (0, 1) for pair in pads]
            result = again(self.builder, node, [value, *node.inputs[1:]], pads=amounts, auto_pad="NOTSET")
            return self._timed(result, result_clock, axis, fill)

        if node.op_type == "AveragePool" and (before or after) and not node.attributes.get_int("count_include_pad"):
            one = np.ones((), (self.sizes.facts(x).dtype or ir.DataType.FLOAT).numpy())
            ones = self.builder.op("Expand", one, self.builder.op("Shape", x))
            return self.builder.op("Div", unpadded(x), unpadded(ones))  # by the share of real steps in each window
        return unpadded(x, -np.inf if node.op_type == "MaxPool" else 0)

    def _padding_of(self, axis: int, window: tuple[int, int, int, int]) -> tuple[int, int]:
        """The padding of an axis as two numbers. With a stride, "SAME" makes it depend on the length."""
        (before, after, reach, stride), mode = window, self.node.attributes.get_string("auto_pad", "NOTSET")
        if not mode.startswith("SAME"):
            return before, after
        length = (self.sizes.shape(self.node.inputs[0]) or ())[axis].fixed
        totals = [max(reach - rest, 0) for rest in ([(length - 1) % stride] if length else range(stride))]
        befores = {total // 2 if mode == "SAME_UPPER" else total - total // 2 for total in totals}
        if len(befores) > 1:
            raise refusal(
                self.node,
                'has "same" padding and a stride that make it pad the start by an amount that depends on the length of '
                'the whole sequence, which "valid" or "causal" padding would not',
            )
        return min(befores), totals[0] - min(befores)

    def _transposed_convolution(self, x: ir.Value, axis: int, clock: Clock) -> ir.Value | None:
        node, op = self.node, self.builder.op
        windows = convolution_windows(node, self.sizes.shape(node.inputs[1]))
        is_explicit = node.attributes.get_string("auto_pad", "NOTSET") in ("NOTSET", "VALID")
        if axis < 2 or not windows or not is_explicit or "output_shape" in node.attributes:
            return None
        before, after, reach, stride = windows[axis - 2]
        extras = list(node.attributes.get_ints("output_padding", [0] * len(windows)))
        gap = max(stride - reach - 1, 0)  # zeros that fill each stride
        cropping, extras[axis - 2] = Window(before=-before, after=extras[axis - 2] - after - gap), gap
        pads = [0 if other == axis else window[side] for side in (0, 1) for other, window in enumerate(windows, 2)]
        whole = again(self.builder, node, node.inputs[:2], pads=pads, output_padding=extras, auto_pad="NOTSET")
        spread = self.clocks.after(Spread(stride, reach + 1 + gap - stride), clock)
        result = self._shifted(self._timed(whole, spread, axis), axis, spread, cropping)
        bias = optional(node, 2)
        return op("Add", result, op("Reshape", bias, [-1, *[1] * len(windows)])) if bias else result

    def _padding(self, x: ir.Value, axis: int, clock: Clock) -> ir.Value | None:
        node, mode = self.node, self.node.attributes.get_string("mode", "constant")
        given, fill = constant_of(node.inputs[1]), constant_of(optional(node, 2)) if optional(node, 2) else np.zeros(())
        if given is None or fill is None or optional(node, 3) or not given.reshape(2, -1)[:, axis].any():
            return None
        amounts = given.reshape(2, -1).copy()
        before, after = amounts[:, axis].tolist()
        if mode != "constant" and (mode not in ("reflect", "edge") or min(before, after) < 0):
            return None
        amounts[:, axis] = 0
        if amounts.any():
            x = again(self.builder, node, [x, self.builder.constant(amounts.ravel()), *node.inputs[2:]])
        rule = Window(before=before, after=after) if mode == "constant" else Mirror(before, after, mode)
        return self._shifted(x, axis, clock, rule, fill.item())

    def _regrouping(self, x: ir.Value, axis: int, clock: Clock) -> ir.Value | None:
        """A Reshape that splits each step into several, or makes one of several."""
        old, given = self.sizes.shape(x) or (), self.sizes.facts(self.node.inputs[1]).content
        if given is None or self.node.attributes.get_int("allowzero"):
            return None
        stated = [old[place] if size == Size(0) and place < len(old) else size for place, size in enumerate(given)]
        new = [_REST if clock_symbols(size) else size for size in stated]
        if new.count(_REST) != 1 or not self.sizes.follow_from_inputs(new):
            return None
        to = new.index(_REST)
        inner, new_inner = product(old[axis + 1 :]), product(new[to + 1 :])
        if product(old[:axis]) != product(new[:to]) or inner == new_inner:
            is_own = set(clock_symbols(stated[to])) <= {clock.symbol}
            return None if is_own else self._reshaped(x, new)  # it counts the steps of another branch
        if (parts := inner.over(new_inner)) and parts.fixed and not self._is_flattening(to == len(new) - 1):
            return self._timed(self._reshaped(x, new), self.clocks.after(Spread(parts.fixed), clock), axis, to=to)
        if (group := new_inner.over(inner)) and group.fixed:
            grouped = self.clocks.after(Window(group.fixed, group.fixed), clock)
            return self._timed(self._reshaped(x, new), grouped, axis, to=to)
        return None

    def _is_flattening(self, is_last_axis: bool) -> bool:
        """Whether it is a Flatten before a Dense layer, which is left to be refused by that name."""
        return is_last_axis and any(reader.op_type in ("MatMul", "Gemm") for reader in self.node.successors())

    def _reduction(self, x: ir.Value, axis: int, clock: Clock) -> ir.Value | None:
        shape, dtype = self.sizes.shape(self.node.outputs[0]), self.sizes.facts(x).dtype
        is_pooling, rank = self.node.op_type.startswith("Global"), self.sizes.rank(x) or 0
        is_over_time = axis in (range(2, rank) if is_pooling else axes_of(self.node, rank) or ())
        if not (is_over_time and shape and dtype and self.sizes.follow_from_inputs(shape)):
            return None
        if is_filled_with(x, 0):  # how Keras makes a cell's first state
            return self.builder.op("Expand", np.zeros((), dtype.numpy()), self.sizes.as_vector(self.builder, shape))
        if dtype.is_floating_point():
            self.node.meta["running"] = True
        return None

    def _after_first_steps(self) -> ir.Value | None:
        """`concat([x[:k], rest])`, as in a pre-emphasis filter, takes its first k steps from `x`, and then `rest`."""
        node, op, (head, *others) = self.node, self.builder.op, self.node.inputs
        cut, timing = made_by(head, "Slice"), self.sizes.timing(others[0]) if len(others) == 1 else None
        if not (cut and timing and (source := self.sizes.timing(cut.inputs[0]))):
            return None
        (axis, clock), rest, cuts = timing, operand(node, 1), cuts_of(cut, self.sizes) or []
        is_along_time = axis == source[0] == node.attributes["axis"].as_int() % (self.sizes.rank(rest) or 1)
        if not is_along_time or len(cuts) != 1 or (count := cuts[0][1]) <= 0 or cuts[0] != (0, count, axis, 1):
            return None
        if source[1].rate != clock.rate or not self.clocks.is_shorter_by(count, clock, source[1]):
            return None
        padding, zeros = Window(before=count), op("Expand", np.zeros((), np.float32), op("Shape", rest))
        joined = self.clocks.after(Window(), self.clocks.after(padding, clock), source[1])
        parts = (self._shifted(zeros, axis, clock, padding, 1), operand(cut), self._shifted(rest, axis, clock, padding))
        is_first, first, later = (self._timed(op("Identity", part), joined, axis) for part in parts)
        return op("Where", op("Greater", is_first, np.zeros((), np.float32)), first, later)

    def _steady_shape(self) -> ir.Value | None:
        """Keras runs a cell on the first step, only to learn the shape of its result. That run is then not needed."""
        content = self.sizes.facts(self.node.outputs[0]).content
        if content is None or not content.size or not self.sizes.follow_from_inputs(list(content)):
            return None
        return self.sizes.as_vector(self.builder, list(content))
