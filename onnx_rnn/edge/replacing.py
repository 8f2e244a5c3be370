"""Judge whether a model may replace another: by its inputs and outputs, its metric, its speed and its size."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

from onnx_rnn.core.inputs import Feed
from onnx_rnn.core.notes import Notes
from onnx_rnn.edge.feeds import timed_feed
from onnx_rnn.edge.timing import latency_of_each
from onnx_rnn.gate.labelled.reading import Labelled
from onnx_rnn.gate.labelled.scoring import DEFAULT_METRIC_DROP, Scorer, note_doubts
from onnx_rnn.gate.measures import Ratio, Replacement, Score
from onnx_rnn.gate.reports.changes import kilobytes, milliseconds
from onnx_rnn.onnx_file.file import OnnxFile
from onnx_rnn.onnx_file.inputs import declared
from onnx_rnn.onnx_file.runtimes.runtime import Runtime, Session
from onnx_rnn.onnx_file.vetting import external_files

_TIMING_NOISE = 1.15
"""Two loads of one small model differ by this much, so a slowdown must exceed its limit by more."""
_TIMING_SECONDS = (0.3, 0.6, 1.2)
"""A model is too slow only if each of these measurements finds it so."""


@dataclass(frozen=True)
class Limits:
    max_metric_drop: float = DEFAULT_METRIC_DROP
    max_slowdown: float | None = None
    max_growth: float | None = None


def compare_at_rest(old: OnnxFile, new: OnnxFile, limits: Limits) -> Replacement:
    """What the two files show without being run."""
    changes = _signature_changes(old, new)
    failures = [f"The model does not fit its callers any more: {'; '.join(changes)}."] if changes else []
    size = Ratio(_bytes(old), _bytes(new), limits.max_growth)
    if size.limit is not None and size.ratio > size.limit:
        size = replace(size, is_worse=True)
        failures.append(
            f"The model is {size.ratio:.2f} times as large as the previous one ({kilobytes(size.value)} against "
            f"{kilobytes(size.previous)}), and --max-growth is {size.limit:g}."
        )
    return Replacement(old.path.as_posix(), size, None, changes, failures)


def compare_running(
    found: Replacement, old: OnnxFile, new: OnnxFile, data: Labelled | None, limits: Limits, cpu: Runtime, notes: Notes
) -> tuple[Replacement, list[Score]]:
    """Add the metric and the latency. The two models must have the same inputs and outputs."""
    scores, feed = [], None
    if data:
        scorer = Scorer(old, data, cpu, notes)
        scores, feed = scorer.compare(cpu.load(new), limits.max_metric_drop), scorer.first_feed
        note_doubts(scores, data.rows, notes)
    else:
        notes.add("warning", "The two models' predictions were not compared, so a ruined one passes. Give --labelled.")
    failures = [
        f"The model is worse than the previous one: {score.movement}, and --max-metric-drop is {score.limit:g}."
        for score in scores
        if score.is_worse
    ]
    latency = _latency(old, new, timed_feed(old, feed, cpu), limits.max_slowdown, cpu, notes)
    if latency.is_worse:
        failures.append(
            f"The model takes {latency.ratio:.2f} times as long as the previous one ({milliseconds(latency.value)} "
            f"against {milliseconds(latency.previous)}), and --max-slowdown is {latency.limit:g}."
        )
    return replace(found, latency=latency, failures=[*failures, *found.failures]), scores


def _bytes(file: OnnxFile) -> int:
    return sum(path.stat().st_size for path in {file.path, *external_files(file.proto, file.path)})


def _signature_changes(old: OnnxFile, new: OnnxFile) -> list[str]:
    before, after, changes = _signature(old), _signature(new), []
    for name in before | after:
        if name not in after:
            changes.append(f"{name} is gone")
        elif name not in before:
            changes.append(f"{name} is new")
        elif before[name] != after[name]:
            changes.append(f"{name} was {before[name]} and is {after[name]}")
    if not changes and old.output_names != new.output_names:
        changes.append(f"the outputs have another order, {', '.join(new.output_names)}")
    return changes


def _signature(file: OnnxFile) -> dict[str, str]:
    """The type and shape of each input and output. The name of a free size does not matter to a caller."""
    signature = {}
    for kind, values in (("input", file.inputs), ("output", file.proto.graph.output)):
        for name, dtype, shape in map(declared, values):
            sizes = "..." if shape is None else ", ".join(str(n) if isinstance(n, int) else "?" for n in shape)
            signature[f"the {kind} '{name}'"] = f"{dtype}[{sizes}]"
    return signature


def _latency(old: OnnxFile, new: OnnxFile, feed: Feed, limit: float | None, cpu: Runtime, notes: Notes) -> Ratio:
    loaders = [partial(cpu.load, file, threads=1) for file in (old, new)]
    turn = partial(Session.timed_turn, feed=feed)
    for seconds in _TIMING_SECONDS:
        before, after = latency_of_each(loaders, seconds, copies=3, turn=turn)
        latency = Ratio(before, after, limit)
        if limit is None or latency.ratio <= limit:
            return latency
        if latency.ratio <= limit * _TIMING_NOISE:
            notes.add(
                "warning",
                f"The model took {latency.ratio:.2f} times as long as the previous one. That is above "
                f"--max-slowdown {limit:g}, but by too little to tell from timing noise.",
            )
            return latency
    return replace(latency, is_worse=True)
