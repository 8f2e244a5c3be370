"""Count the steps that each part of a model has given, once its input has had some number of them.

A stride, a padding or a look-ahead puts the values after it on a `Clock` of their own.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from onnx_rnn.core.array import Array
from onnx_rnn.onnx_file.metadata import TIME
from onnx_rnn.onnx_graph.sizes import Size

_PREFIX = f"{TIME}#"


@dataclass(frozen=True)
class Window:
    """One step for each `width` steps, `stride` apart. `before` and `after` pad the ends, or crop them if negative."""

    width: int = 1
    stride: int = 1
    before: int = 0
    after: int = 0

    def count(self, steps: Array, is_flushed: bool) -> Array:
        padded = steps + self.before + (self.after if is_flushed else min(self.after, 0))
        return np.asarray(np.maximum((padded - self.width) // self.stride + 1, 0))

    @property
    def rate(self) -> Fraction:
        return Fraction(1, self.stride)

    @property
    def reach(self) -> int:
        return self.width + self.stride + abs(self.before) + abs(self.after)


@dataclass(frozen=True)
class Spread:
    """Each step becomes `stride + overlap` steps, of which the last `overlap` are added to those of later ones."""

    stride: int
    overlap: int = 0

    def count(self, steps: Array, is_flushed: bool) -> Array:
        return np.asarray(steps * self.stride + self.overlap * is_flushed)

    @property
    def rate(self) -> Fraction:
        return Fraction(self.stride)

    @property
    def reach(self) -> int:
        return self.overlap // self.stride + 1


@dataclass(frozen=True)
class Mirror:
    """Padding with copies of the first and the last steps. `mode` is NumPy's: "reflect", "symmetric" or "edge"."""

    before: int
    after: int
    mode: str
    rate = Fraction(1)

    def needs(self, is_flushed: bool) -> int:
        """The number of steps from which the start can be padded, or if flushed, both ends."""
        farthest = max(self.before, self.after * is_flushed)
        return {"reflect": farthest + 1, "symmetric": max(farthest, 1), "edge": 1}[self.mode]

    def count(self, steps: Array, is_flushed: bool) -> Array:
        return np.where(steps >= self.needs(is_flushed), steps + self.before + self.after * is_flushed, 0)

    @property
    def reach(self) -> int:
        return self.before + self.after + 1


Rule = Window | Spread | Mirror


@dataclass(frozen=True, eq=False)
class Clock:
    """A rule applied to the steps that all of `parents` have given. The inputs' clock has no parent."""

    symbol: str
    rule: Rule
    parents: tuple[Clock, ...]
    rate: Fraction
    """Its steps for each step of the input."""
    period: int
    """The number of input steps after which its pattern repeats."""
    warm_up: int
    """A number of input steps after which the start has no more effect on that pattern."""

    @property
    def size(self) -> Size:
        return Size(1, (self.symbol,))


def clock_symbols(size: Size) -> list[str]:
    return [symbol for symbol in size.symbols if symbol == TIME or symbol.startswith(_PREFIX)]


def is_clock_size(size: Size) -> bool:
    """Whether it is the number of steps of one clock, and not a multiple of that."""
    return size.declared is not None and bool(clock_symbols(size))


class Clocks:
    """The clocks of one model. Equal rules on the same parents share one."""

    def __init__(self) -> None:
        self.root = Clock(TIME, Window(), (), Fraction(1), 1, 0)
        self.by_symbol = {TIME: self.root}

    def after(self, rule: Rule, *parents: Clock) -> Clock:
        if rule == Window() and len(parents) == 1:
            return parents[0]
        if known := [one for one in self.by_symbol.values() if (one.rule, set(one.parents)) == (rule, set(parents))]:
            return known[0]
        rate = parents[0].rate * rule.rate
        period = math.lcm(rate.denominator, *(parent.period for parent in parents))
        warm_up = max(parent.warm_up for parent in parents) + math.ceil(rule.reach / parents[0].rate)
        clock = Clock(f"{_PREFIX}{len(self.by_symbol)}", rule, parents, rate, period, warm_up)
        self.by_symbol[clock.symbol] = clock
        return clock

    def counts(self, lengths: Array, is_flushed: bool) -> dict[Clock, Array]:
        """Each clock's steps after these numbers of input steps. If flushed, those are the original's lengths."""
        counts = {self.root: lengths}
        for clock in list(self.by_symbol.values())[1:]:
            counts[clock] = clock.rule.count(np.min([counts[one] for one in clock.parents], axis=0), is_flushed)
        return counts

    def _every_length(self, clock: Clock) -> Array:
        return np.arange(clock.warm_up + 2 * clock.period + 1)

    def lead(self, parent: Clock, joined: Clock) -> int:
        """The most steps that `parent` can be ahead of the clock that joins it with others."""
        counts = self.counts(self._every_length(joined), is_flushed=False)
        return int((counts[parent] - counts[joined]).max())

    def is_shorter_by(self, steps: int, clock: Clock, other: Clock) -> bool:
        """Whether a whole sequence on `clock` is that much shorter than on `other`, or else empty."""
        counts = self.counts(
            np.arange(clock.warm_up + other.warm_up + 2 * clock.period * other.period), is_flushed=True
        )
        return bool((counts[clock] == np.maximum(counts[other] - steps, 0)).all())

    def delay(self, clock: Clock) -> int:
        """The most steps that the original gives for some input, and that a stream gives only later."""
        lengths = self._every_length(clock)
        return int((self.counts(lengths, is_flushed=True)[clock] - self.counts(lengths, is_flushed=False)[clock]).max())

    def shortest(self) -> int:
        """The input length from which on no sequence is empty, and none of one step is broadcast along another."""
        shortest = 1
        for clock in list(self.by_symbol.values())[1:]:
            counts = self.counts(self._every_length(clock), is_flushed=True)
            is_broadcast = (counts[clock] == 1) & (np.max([counts[one] for one in clock.parents], axis=0) > 1)
            too_short = (counts[clock] == 0) | (is_broadcast & (len(clock.parents) > 1))
            shortest = max(shortest, 1 + int(np.flatnonzero(too_short).max(initial=0)))
        return shortest

    def first(self, clock: Clock) -> int:
        """The number of input steps that it takes to give a step."""
        return max(int(np.argmax(self.counts(self._every_length(clock), is_flushed=False)[clock] > 0)), 1)
