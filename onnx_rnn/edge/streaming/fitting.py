"""Recognise framing, cropping, padding and overlap-and-add by what they compute.

Each is a run of ops that only move values about, steered by arithmetic on sizes, which differs from one version of a
framework to the next. So the run is executed by itself. One long sequence suggests a rule, and that rule must then
give the very same values at short lengths, at long ones, and at every remainder of its stride.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, cast

import numpy as np
import onnx
import onnx_ir as ir

from onnx_rnn.core.array import Array
from onnx_rnn.edge.streaming.clocks import Clock, Mirror, Rule, Spread, Window, clock_symbols
from onnx_rnn.edge.streaming.timed_sizes import TimedSizes
from onnx_rnn.onnx_graph.builder import constant_of, standalone_proto, subgraphs
from onnx_rnn.onnx_graph.passes.constants import cpu_session
from onnx_rnn.onnx_graph.sizes import Shape, Size

_MOVING = ("Concat", "Gather", "Pad", "ReduceSum", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze")
_TO_THE_END = 10**9
"""Exporters write this number, or a larger one, for a slice with no end."""
_LONG_RUN = 1 << 21
_MOST_ELEMENTS = 1 << 24


@dataclass(frozen=True)
class Fit:
    """`result` holds what `rule` makes of the sequence, in `shape`. That has -1 for the axis that grows with time."""

    result: ir.Value
    rule: Rule
    shape: Shape
    fill: float = 0
    limit: Clock | None = None
    """A clock to whose length the sequence is cut."""


def fit_run(first: ir.Node, x: ir.Value, sizes: TimedSizes) -> Fit | None:
    """The longest run of ops, from `first` on, that does one known thing to the sequence `x`."""
    chain = [first]
    while len(readers := [node for node in chain[-1].successors() if node.op_type != "Shape"]) == 1:
        if readers[0].op_type not in _MOVING or readers[0].graph is not first.graph:
            break
        chain.append(readers[0])
    runs = (_Run.ending_with(chain[:count], x, sizes) for count in range(len(chain), 0, -1))
    return next((fit for run in runs if run and (fit := run.fit())), None)


@dataclass(frozen=True)
class _Sample:
    x: Array
    y: Array
    sizes: dict[str, int]


class _Run:
    """The nodes between `x` and `result`. Beside `x` and constants, they read only the shapes in `measured`."""

    def __init__(self, nodes: Sequence[ir.Node], x: ir.Value, measured: dict[ir.Value, Array], sizes: TimedSizes):
        self.nodes, self.x, self.result, self.measured, self.sizes = nodes, x, nodes[-1].outputs[0], measured, sizes
        timing, facts = sizes.timing(x), sizes.facts(x)
        assert timing and facts.shape and facts.dtype
        (self.axis, self.clock), self.shape, self.dtype = timing, facts.shape, facts.dtype
        read = (size for content in measured.values() for size in content.flat)
        self.symbols = sorted({symbol for size in (*self.shape, *read) for symbol in size.symbols})
        self.clocks = [sizes.clocks.by_symbol[one] for one in clock_symbols(Size(1, tuple(self.symbols)))]

    @classmethod
    def ending_with(cls, chain: Sequence[ir.Node], x: ir.Value, sizes: TimedSizes) -> _Run | None:
        nodes, measured, pending = set[ir.Node](), dict[ir.Value, Array](), [chain[-1].outputs[0]]
        while pending:
            value = pending.pop()
            if value is x or value.is_initializer() or (node := value.producer()) in nodes:
                continue
            if node is None or node.domain or subgraphs(node):
                return None
            if node.op_type != "Shape" or node.inputs[0] in [one.outputs[0] for one in chain]:
                nodes.add(node)
                pending += filter(None, node.inputs)
            elif (content := sizes.facts(value).content) is not None:
                measured[value] = content
            else:
                return None
        run = cls([node for node in sizes.graph if node in nodes], x, measured, sizes)
        if _is_read_elsewhere(chain, run.nodes):
            return None
        others = [Size(1, (symbol,)) for symbol in run.symbols if symbol not in sizes.clocks.by_symbol]
        return run if sizes.follow_from_inputs(others) and run.dtype.numpy().kind in "fi" else None

    def fit(self) -> Fit | None:
        long, longer = self._sample(self._long), self._sample(2 * self._long, spare=3)
        if not (long and longer and long.y.size) or not (shape := self._result_shape(long, longer)):
            return None
        for fit in (*self._windows(long, shape), *self._spreads(long, shape)):
            samples = list(self._samples(fit.rule.stride if isinstance(fit.rule, Window) else 1))
            fit = _with_padding(fit, samples, self.axis)
            if all(self._agrees(fit, sample) for sample in (long, longer, *samples)):
                # A limit may also be a product of two numbers, such as seconds and a sample rate.
                longest = self._sample(self._long * max(_LONG_RUN // max(long.x.size, long.y.size), 1))
                return fit if longest is None or self._agrees(fit, longest) else None
        return None

    @cached_property
    def _long(self) -> int:
        """A length of the input at which `x` is longer than any number in the run, such as a limit on its length."""
        arrays = (constant_of(value) for node in self.nodes for value in node.inputs)
        numbers = [abs(float(n)) for array in arrays if array is not None for n in array.flat]
        rows = [size.factor for size in self.shape]
        steps = 4 * max(*rows, *(number for number in numbers if number < _TO_THE_END), 8)
        return max(clock.warm_up for clock in self.clocks) + math.ceil(steps / self.clock.rate)

    def _samples(self, stride: int) -> Iterator[_Sample]:
        period = math.lcm(*(clock.period for clock in self.clocks)) * stride
        short = np.unique(np.geomspace(1, self._long, 48).astype(np.int64))
        start = max(clock.warm_up for clock in self.clocks) + math.ceil(4 * stride / self.clock.rate)
        lengths = np.concatenate([short, start + np.arange(period + 1)])
        counts = self.sizes.clocks.counts(lengths, is_flushed=True)
        _, distinct = np.unique([counts[clock] for clock in self.clocks], axis=1, return_index=True)
        return filter(None, (self._sample(int(length)) for length in lengths[distinct]))

    def _sample(self, length: int, spare: int = 2) -> _Sample | None:
        """Run on distinct values, for a model input of `length` steps. Other free sizes count up from `spare`."""
        counts = self.sizes.clocks.counts(np.array(length), is_flushed=True)
        sizes = {symbol: spare + index for index, symbol in enumerate(self.symbols)}
        sizes |= {clock.symbol: int(counts[clock]) for clock in self.clocks}
        shape = [_number(size, sizes) for size in self.shape]
        if not 0 < math.prod(shape) <= _MOST_ELEMENTS:
            return None
        x = np.arange(1, 1 + math.prod(shape)).reshape(shape).astype(self.dtype.numpy())
        shapes = (np.array([_number(size, sizes) for size in one], np.int64) for one in self.measured.values())
        y = self._execute([x, *shapes])
        return None if y is None else _Sample(x, y, sizes)

    @cached_property
    def _execute(self) -> Callable[[Sequence[Array]], Array | None]:
        names = {value: f"given{index}" for index, value in enumerate((self.x, *self.measured))}
        types = [self.dtype, *[ir.DataType.INT64] * len(self.measured)]
        inputs = [onnx.helper.make_tensor_value_info(*pair, None) for pair in zip(names.values(), types, strict=True)]
        protos = list(map(standalone_proto, self.nodes))
        for node, proto in zip(self.nodes, protos, strict=True):
            proto.input[:] = [names.setdefault(value, f"value{len(names)}") if value else "" for value in node.inputs]
            proto.output[:] = [names.setdefault(value, f"value{len(names)}") for value in node.outputs]
        stored = [
            onnx.numpy_helper.from_array(np.asarray(constant_of(v)), names[v]) for v in names if v.is_initializer()
        ]
        graph = onnx.helper.make_graph(protos, "run", inputs, [onnx.ValueInfoProto(name=names[self.result])], stored)
        return cpu_session(graph, self.sizes.opset)

    def _result_shape(self, one: _Sample, other: _Sample) -> Shape | None:
        """Each size as a number or as one of the input's. The one that is neither grows with time, and is -1."""
        steady = [size for size in self.shape if size.symbols and not clock_symbols(size)]
        known = {(_number(size, one.sizes), _number(size, other.sizes)): size for size in steady}
        pairs = zip(one.y.shape, other.y.shape, strict=False)
        shape = tuple(Size(a) if a == b else known.get((a, b), Size(-1)) for a, b in pairs)
        return shape if shape.count(Size(-1)) == 1 else None

    def _windows(self, long: _Sample, shape: Shape) -> Iterator[Fit]:
        inner, outer = math.prod(long.x.shape[self.axis + 1 :]), math.prod(long.x.shape[: self.axis])
        width = max(math.prod(long.y.shape[shape.index(Size(-1)) + 1 :]) // inner, 1)
        if long.y.size % (outer * width * inner) or long.y.size < 3 * outer * width * inner:
            return
        starts = (long.y.reshape(outer, -1, width * inner)[0, :, 0].astype(np.float64) - 1) // inner
        middle = len(starts) // 2
        if 1 <= (stride := starts[middle + 1] - starts[middle]) < long.x.shape[self.axis]:
            yield Fit(self.result, Window(width, int(stride), int(middle * stride - starts[middle])), shape)
        before, added = int(middle - starts[middle]), len(starts) - long.x.shape[self.axis]
        if width == stride == 1 and added and 0 <= before <= added:
            for mode in ("edge", "symmetric", "reflect"):
                yield Fit(self.result, Mirror(before, added - before, mode), shape)
        alike = (clock for clock in self.clocks if clock is not self.clock and clock.rate == self.clock.rate)
        yield from (Fit(self.result, Window(), shape, limit=clock) for clock in alike)

    def _spreads(self, long: _Sample, shape: Shape) -> Iterator[Fit]:
        if self.axis == len(self.shape) - 2 and (width := self.shape[-1].fixed):
            stride = (long.y.size // math.prod(long.x.shape[:-2]) - width) // (long.x.shape[-2] - 1)
            if 0 < stride <= width:
                yield Fit(self.result, Spread(stride, width - stride), shape)

    def _agrees(self, fit: Fit, sample: _Sample) -> bool:
        if isinstance(fit.rule, Spread):  # sums may round in another order
            expected, is_same = _overlapped(sample.x, fit.rule), partial(np.allclose, rtol=1e-6, atol=0)
        elif isinstance(fit.rule, Mirror):
            if sample.x.shape[self.axis] < fit.rule.needs(is_flushed=True):  # the summary rules such a length out
                return True
            expected, is_same = _mirrored(sample.x, self.axis, fit.rule), partial(np.array_equal)
        else:
            x = sample.x[(slice(None),) * self.axis + (slice(fit.limit and sample.sizes[fit.limit.symbol]),)]
            expected, is_same = _framed(x, self.axis, fit.rule, fit.fill), partial(np.array_equal)
        if expected.size != sample.y.size or not expected.size:
            return expected.size == sample.y.size
        return bool(is_same(expected.ravel(), sample.y.ravel())) and all(
            size == Size(-1) or _number(size, sample.sizes) == found
            for size, found in zip(fit.shape, sample.y.shape, strict=False)
        )


def _is_read_elsewhere(chain: Sequence[ir.Node], nodes: Sequence[ir.Node]) -> bool:
    """Whether anything outside the nodes needs a value from within the chain, or a size of one."""
    inner = set(chain[:-1])
    for node in nodes[:-1]:
        if inner.intersection(node.predecessors()):
            inner.add(node)
    is_output = any(value.is_graph_output() for node in inner for value in node.outputs)
    return is_output or not {reader for node in inner for reader in node.successors()} <= set(nodes)


def _number(size: Size, sizes: dict[str, int]) -> int:
    return size.factor * math.prod(sizes[symbol] for symbol in size.symbols)


def _with_padding(fit: Fit, samples: Sequence[_Sample], axis: int) -> Fit:
    """The fit, with the least padding at the end that the samples need, and the value that they pad with."""
    if not isinstance(window := fit.rule, Window) or fit.limit or not (full := [s for s in samples if s.y.size]):
        return fit
    lengths = [(s.x.shape[axis], s.y.size * s.x.shape[axis] // (s.x.size * window.width)) for s in full]
    after = max((frames - 1) * window.stride + window.width - window.before - steps for steps, frames in lengths)
    window = replace(window, after=after)
    padding = ((s.y.ravel(), _framed(s.x, axis, window, 0).ravel() == 0) for s in full)
    fill = next((float(y[where][0]) for y, where in padding if y.size == where.size and where.any()), 0)
    return replace(fit, rule=window, fill=fill)


def _framed(x: Array, axis: int, window: Window, fill: float) -> Array:
    count = int(window.count(np.array(x.shape[axis]), is_flushed=True))
    steps = np.arange(count)[:, None] * window.stride + np.arange(window.width) - window.before
    is_real = ((steps >= 0) & (steps < x.shape[axis])).reshape(*steps.shape, *[1] * (x.ndim - axis - 1))
    return np.where(is_real, x.take(steps, axis, mode="clip"), np.asarray(fill, x.dtype))


def _mirrored(x: Array, axis: int, mirror: Mirror) -> Array:
    steps = np.pad(np.arange(x.shape[axis]), (mirror.before, mirror.after), cast(Any, mirror.mode))
    return x.take(steps, axis)


def _overlapped(frames: Array, spread: Spread) -> Array:
    count, width = frames.shape[-2:]
    total = np.zeros((*frames.shape[:-2], count * spread.stride + spread.overlap))
    for place in range(width):
        total[..., place :: spread.stride][..., :count] += frames[..., place]
    return total
