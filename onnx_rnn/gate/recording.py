"""Run a model on generated inputs and on the user's data, and keep what it computes as probes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from onnx_rnn.core.errors import RefusedError, UnverifiedError
from onnx_rnn.core.inputs import InputSpec
from onnx_rnn.core.notes import Notes
from onnx_rnn.gate.probes import plans
from onnx_rnn.gate.probes.data import Data, load_data
from onnx_rnn.gate.probes.plans import Plan
from onnx_rnn.gate.reference import Probe
from onnx_rnn.gate.runner import Rejected, Runner

_REFERENCE_BYTES = 48 << 20
_LARGEST_PROBE = 1 << 26


class NoProbeAcceptedError(UnverifiedError):
    """The model rejects every generated probe, and the user gave no data."""


class DataRejectedError(RefusedError):
    """The model rejects the user's data."""


def record_probes(runner: Runner, data: Data | None, seed: int, notes: Notes) -> list[Probe]:
    """The generated probes that the model accepts, followed by those of the user's data."""
    supplied = [] if data is None else _supplied(runner, data, notes)
    generated, rejections = _generated(runner, seed)
    if not generated and not supplied:
        raise NoProbeAcceptedError(
            f"The original accepts none of the generated probes: {next(iter(rejections.values()))} "
            "Give valid inputs with --data, or their sizes with --shape."
        )
    if not generated:
        notes.add("warning", "The original accepts none of the generated probes, so only your data was compared.")
    elif rejections:
        notes.add(
            "info", f"The original fails or gives NaN on these probes, which are left out: {', '.join(rejections)}."
        )
    return [*generated, *supplied]


def _supplied(runner: Runner, data: Data, notes: Notes) -> list[Probe]:
    feeds = load_data(data, runner.specs, runner.states, notes)
    names = ["your data"] if len(feeds) == 1 else [f"your data, part {n + 1}" for n in range(len(feeds))]
    try:
        probes = [_meaningful(runner.run(name, feed)) for name, feed in zip(names, feeds, strict=True)]
    except Rejected as rejection:
        raise DataRejectedError(
            f"The original model does not accept --data: {rejection} Check its ids and lengths."
        ) from rejection
    return [replace(probe, is_user_data=True) for probe in probes]


def _generated(runner: Runner, seed: int) -> tuple[list[Probe], dict[str, str]]:
    """One probe for each plan that the model accepts in some form, and the model's reason for each other plan."""
    made: list[Probe] = []
    rejections: dict[str, str] = {}
    learned: Plan | None = None
    for number, plan in enumerate(plans.plans(runner.specs)):
        if len(made) >= 2 and sum(map(_stored_bytes, made)) > _REFERENCE_BYTES and plan.padding == "none":
            continue
        for attempt in _attempts(plan, learned, runner.specs):
            try:
                feed = plans.make_feed(attempt, runner.specs, np.random.default_rng([seed, number]))
                made.append(_meaningful(runner.run(plan.name, feed)))
            except Rejected as rejection:
                rejections.setdefault(plan.name, str(rejection))
            else:
                rejections.pop(plan.name, None)
                learned = learned or replace(attempt, time=attempt.time // plan.time)
                break
    return made, rejections


def _attempts(plan: Plan, learned: Plan | None, specs: Sequence[InputSpec]) -> list[Plan]:
    """The forms of a plan to try. `learned` is the first form that was accepted, with its `time` as a factor."""
    attempts = [
        attempt
        for attempt in plans.variations(plan, specs)
        if attempt.time == plan.time or plans.element_count(attempt, specs) < _LARGEST_PROBE
    ]
    if learned is None:
        return attempts
    # What the model required of the first probe, it requires of the others. Only the length is tried again.
    same = ("same_times", "is_positive", "length_share", "size_is_time")
    return [
        attempt
        for attempt in attempts
        if all(getattr(attempt, field) == getattr(learned, field) for field in same)
        and learned.time <= attempt.time // plan.time <= 8 * learned.time
    ]


def _meaningful(probe: Probe) -> Probe:
    outputs, layers = probe.outputs.values(), probe.layers.values()
    if not all(array.size for array in layers) or not any(array.size for array in outputs):
        raise Rejected("the inputs are too short for it.")
    if any(a.dtype.kind == "f" and (np.isnan(a).any() or np.isposinf(a).any()) for a in (*outputs, *layers)):
        raise Rejected("its results are not finite.")
    return probe


def _stored_bytes(probe: Probe) -> int:
    return sum(array.nbytes for group in (probe.inputs, probe.outputs, probe.layers) for array in group.values())
