"""Run a graph on probes with TensorFlow, and keep what it computes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import tensorflow as tf

from onnx_rnn.core.array import Array
from onnx_rnn.core.errors import RefusedError, UnverifiedError, brief
from onnx_rnn.core.inputs import Feed, InputSpec
from onnx_rnn.core.notes import Notes
from onnx_rnn.from_tensorflow.graph.graph import Graph
from onnx_rnn.from_tensorflow.graph.session import Session
from onnx_rnn.from_tensorflow.graph.taps import HIDDEN, REAL
from onnx_rnn.gate.judgement.noise import PERTURBED_RUNS, is_weight, perturbed, with_distance
from onnx_rnn.gate.layers.reading import pack
from onnx_rnn.gate.probes import plans as probes
from onnx_rnn.gate.probes.plans import Plan
from onnx_rnn.gate.reference import Probe

_REFERENCE_BYTES = 48 << 20
_LARGEST_PROBE = 1 << 26


class Rejected(Exception):
    """The original does not accept these inputs, or makes nothing of them that could be compared."""


class Recorder:
    def __init__(self, graph: Graph, session: Session) -> None:
        self.graph, self.session = graph, session

    def run(self, name: str, feed: Feed, weights: dict[str, Array] | None = None) -> Probe:
        graph = self.graph
        tensors = {graph.inputs[input_name]: array for input_name, array in feed.items()} | (weights or {})
        try:
            results = self.session.run([*graph.outputs.values(), *graph.marks.values()], tensors)
        except (tf.errors.OpError, ValueError) as error:
            raise Rejected(brief(error)) from error
        outputs = dict(zip(graph.outputs, results, strict=False))
        marks = dict(zip(graph.marks, results[len(outputs) :], strict=True))
        layers = {}
        for mark, sequence in marks.items():
            if mark.startswith(HIDDEN):
                real = marks.get(REAL + (layer := mark.removeprefix(HIDDEN)))
                layers[layer] = sequence if real is None else pack(sequence, real)
        return Probe(name, feed, outputs, layers)

    def generated(self, specs: Sequence[InputSpec], seed: int, notes: Notes) -> list[Probe]:
        """One probe for each plan that the model accepts in some form, as far as the budget of bytes goes."""
        made: list[Probe] = []
        rejections: dict[str, str] = {}
        learned: Plan | None = None
        for number, plan in enumerate(probes.plans(specs)):
            if len(made) >= 2 and sum(map(_stored_bytes, made)) > _REFERENCE_BYTES and plan.padding == "none":
                continue
            for attempt in self._attempts(plan, learned, specs):
                try:
                    feed = probes.make_feed(attempt, specs, np.random.default_rng([seed, number]))
                    made.append(_meaningful(self.run(plan.name, feed)))
                except Rejected as rejection:
                    rejections.setdefault(plan.name, str(rejection))
                else:
                    rejections.pop(plan.name, None)
                    learned = learned or replace(attempt, time=attempt.time // plan.time)
                    break
        if not made:
            raise UnverifiedError(
                f"The original accepts none of the generated probes: {next(iter(rejections.values()))} "
                "Give valid inputs with --data, or their sizes with --shape."
            )
        if rejections:
            notes.add(
                "info", f"The original fails or gives NaN on these probes, which are left out: {', '.join(rejections)}."
            )
        return made

    def _attempts(self, plan: Plan, learned: Plan | None, specs: Sequence[InputSpec]) -> Iterator[Plan]:
        attempts = [
            a
            for a in probes.variations(plan, specs)
            if a.time == plan.time or probes.element_count(a, specs) < _LARGEST_PROBE
        ]
        if learned is None:
            return iter(attempts)
        # What the model required of the first probe, it requires of the others. Only the length is tried again.
        same = ("same_times", "is_positive", "length_share", "size_is_time")
        return (
            attempt
            for attempt in attempts
            if all(getattr(attempt, field) == getattr(learned, field) for field in same)
            and learned.time <= attempt.time // plan.time <= 8 * learned.time
        )

    def supplied(self, feeds: Sequence[Feed]) -> list[Probe]:
        names = ["your data"] if len(feeds) == 1 else [f"your data, part {n + 1}" for n in range(len(feeds))]
        try:
            return [
                replace(_meaningful(self.run(name, feed)), is_user_data=True)
                for name, feed in zip(names, feeds, strict=True)
            ]
        except Rejected as rejection:
            raise RefusedError(
                f"The original model does not accept --data: {rejection} Check its ids and lengths."
            ) from rejection

    def with_noise(self, recorded: Sequence[Probe], seed: int) -> list[Probe]:
        """Add how far each result moves when the weights are off by a rounding error."""
        random = np.random.default_rng([seed, len(recorded)])
        result = list(recorded)
        for _ in range(PERTURBED_RUNS):
            weights = {
                node.output(): perturbed(node.value, random)
                for node in self.graph.with_op("Const")
                if is_weight(node.value) and not node.controls
            }
            for index, probe in enumerate(result):
                try:
                    moved = self.run(probe.name, probe.inputs, weights)
                except Rejected:
                    continue
                result[index] = with_distance(probe, probe, moved)
            del weights  # before the next ones are made
        return result


def _meaningful(probe: Probe) -> Probe:
    arrays = [*probe.outputs.values(), *probe.layers.values()]
    if not all(array.size for array in probe.layers.values()) or not any(
        array.size for array in probe.outputs.values()
    ):
        raise Rejected("the inputs are too short for it.")
    if any(array.dtype.kind == "f" and (np.isnan(array).any() or np.isposinf(array).any()) for array in arrays):
        raise Rejected("its results are not finite.")
    return probe


def _stored_bytes(probe: Probe) -> int:
    return sum(array.nbytes for group in (probe.inputs, probe.outputs, probe.layers) for array in group.values())
