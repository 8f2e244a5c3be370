"""Find a form of each plan that a model accepts, by running the model."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from onnx_rnn.core.inputs import Feed
from onnx_rnn.gate.probes import plans
from onnx_rnn.gate.probes.feeds import element_count, make_feed
from onnx_rnn.gate.probes.plans import Plan
from onnx_rnn.gate.reference import Probe
from onnx_rnn.gate.runner import Rejected, Runner

_PROBE_BYTES = 2 << 20
"""A probe is made smaller if it would store more. The longest probe may store four times as much."""
_REFERENCE_BYTES = 48 << 20
_LARGEST_PROBE = 1 << 26
_LEAST_STEPS = 4
_HUGE = 1e6
_EXPLOSION = 100
"""A layer has exploded if it grows to this multiple of its first step, and of 1."""


class _Overflow(Rejected):
    """A layer grew until it was no longer finite. Other NaNs come from invalid inputs, as in log(-1)."""


class Generator:
    """Makes the probes for one model, and keeps what it had to change or leave out."""

    def __init__(self, runner: Runner, seed: int) -> None:
        self._runner, self._specs, self._seed = runner, runner.specs, seed
        self._first: Plan | None = None
        """The first form that the model accepted. What it required of that one, it requires of the others."""
        self._time_factor, self._bytes_per_step = 1, 0.0
        self.made: list[tuple[Plan, Probe]] = []
        self.rejected: list[tuple[Plan, str]] = []
        self.calmed: list[str] = []
        self.skipped: list[str] = []
        self.shortened: list[Plan] = []

    def generate(self) -> None:
        for number, plan in enumerate(plans.plans(self._specs)):
            is_full = len(self.made) > 1 and sum(probe.nbytes for _, probe in self.made) > _REFERENCE_BYTES
            if is_full and plan.padding == "none":
                self.skipped.append(plan.name)
            else:
                self._add(plan, number)
        if self._first:
            lengths = [plan.time for plan, _ in self.made if plan.padding == "none"]
            for plan in plans.stride_plans(self._first, self._specs, lengths):
                self._add_first_of(plan, [plan], plan.time)

    def _add(self, plan: Plan, number: int) -> None:
        accepted = self._add_first_of(plan, list(self._attempts(plan)), number)
        if accepted and not self._first:
            self._first = replace(accepted, extra_steps=self._independent_axes(accepted))
            self._time_factor = max(accepted.time // plan.time, 1)
            self._bytes_per_step = self.made[-1][1].nbytes / (accepted.batch * accepted.time)
            if self._affordable(accepted) != accepted:  # only now is its size known
                self.made.pop()
                self._add_first_of(plan, [accepted, replace(accepted, batch=1)], number)

    def _add_first_of(self, plan: Plan, attempts: list[Plan], number: int) -> Plan | None:
        reasons = []
        for attempt in attempts:
            affordable = self._affordable(attempt)
            try:
                self.made.append(self._well_behaved(affordable, number))
            except Rejected as rejection:
                reasons.append(str(rejection))
                continue
            if affordable.time < attempt.time:
                self.shortened.append(affordable)
            return self.made[-1][0]
        self.rejected.append((plan, next(iter(reasons), "the inputs are too short for it.")))
        return None

    def _attempts(self, plan: Plan) -> Iterator[Plan]:
        first = self._first
        for attempt in plans.variations(plan, self._specs):
            factor = attempt.time // plan.time
            if factor > 1 and element_count(attempt, self._specs) >= _LARGEST_PROBE:
                continue
            if first is None:
                yield attempt
            elif _habits(attempt) == _habits(first) and self._time_factor <= factor <= 8 * self._time_factor:
                yield replace(attempt, extra_steps=first.extra_steps)

    def _affordable(self, plan: Plan) -> Plan:
        """The plan, with fewer steps and then fewer rows if its results would be too large to store."""
        if not self._bytes_per_step:
            return plan
        steps = int(_PROBE_BYTES * (4 if plan.batch == 1 else 1) / self._bytes_per_step)
        least = self._first.time if self._first and self._time_factor > 1 else _LEAST_STEPS
        if not plans.free_axes(self._specs):  # `time` is then only a unit
            return replace(plan, batch=min(plan.batch, max(steps // (self._first or plan).time, 1)))
        time = min(plan.time, max(steps // plan.batch // least, 1) * least)
        return replace(plan, time=time, batch=min(plan.batch, max(steps // time, 1)))

    def _well_behaved(self, plan: Plan, number: int) -> tuple[Plan, Probe]:
        """The plan and its probe or, if the model explodes on it, the first calmer form on which it does not."""
        exploded, failure = None, Rejected()
        for attempt in (plan, *plans.calmer(plan, self._specs)):
            try:
                probe = self._run(attempt, number)
            except _Overflow as rejection:
                failure = rejection
            except Rejected as rejection:
                failure = rejection
                break
            else:
                if not _explodes(probe):
                    self.calmed += [plan.name] if attempt is not plan else []
                    return attempt, replace(probe, is_extreme=plan.is_extreme)
                exploded = attempt, replace(probe, is_extreme=True)
        if exploded is None:
            raise failure
        return exploded

    def _run(self, plan: Plan, number: int) -> Probe:
        feed = make_feed(plan, self._specs, np.random.default_rng([self._seed, number]))
        return run_meaningfully(self._runner, plan.name, feed)

    def _independent_axes(self, accepted: Plan) -> dict[str, int]:
        """Extra steps that give another length to each group of free axes, such as an input's and its mask's.

        A group stands alone if the model accepts it both longer and shorter than the rest. One way is not enough,
        since a loop may just ignore the end of a longer mask.
        """
        rest, extra = plans.free_axes(self._specs)[1:], dict[str, int]()
        unit = max(accepted.time // 6, 1)
        for size in (1, 2, 3):
            for group in itertools.combinations(rest, size):
                if not extra.keys() & set(group) and all(
                    self._accepts(replace(accepted, extra_steps=dict.fromkeys(group, steps))) for steps in (unit, -unit)
                ):
                    extra |= dict.fromkeys(group, max(extra.values(), default=0) + unit)
        return extra

    def _accepts(self, plan: Plan) -> bool:
        try:
            self._run(plan, 0)
        except Rejected:
            return False
        return True


def run_meaningfully(runner: Runner, name: str, feed: Feed) -> Probe:
    """Run the model. Raises Rejected as well if its results are empty or not finite."""
    probe = runner.run(name, feed)
    outputs, layers = probe.outputs.values(), probe.layers.values()
    if not all(array.size for array in layers) or not any(array.size for array in outputs):
        raise Rejected("the inputs are too short for it.")
    if any(a.dtype.kind == "f" and (np.isnan(a).any() or np.isposinf(a).any()) for a in (*outputs, *layers)):
        has_grown = any(np.abs(y).max(initial=0, where=np.isfinite(y)) > _HUGE for y in layers)
        raise (_Overflow if has_grown else Rejected)("its results are not finite.")
    return probe


def _habits(plan: Plan) -> tuple[bool, float, bool]:
    return plan.is_positive, plan.length_share, plan.size_is_time


def _explodes(probe: Probe) -> bool:
    """Whether a layer outgrows both its own first step and the inputs, as a relu LSTM can."""
    floats = (np.abs(array).max(initial=0) for array in probe.inputs.values() if array.dtype.kind == "f")
    usual = max([1.0, *map(float, floats)])
    return any(np.abs(y).max() > _EXPLOSION * max(usual, np.abs(y[0]).max()) for y in probe.layers.values())
