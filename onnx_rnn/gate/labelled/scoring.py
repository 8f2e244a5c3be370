"""Run one model, or two side by side, over the labelled data, and keep only sums."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from onnx_rnn.core.array import Array
from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.inputs import Feed
from onnx_rnn.core.notes import Notes
from onnx_rnn.gate.labelled.padding import is_at_one_end, real_steps
from onnx_rnn.gate.labelled.reading import Labelled
from onnx_rnn.gate.labelled.tasks import Task, are_probabilities, find_task
from onnx_rnn.gate.measures import Metric, Score
from onnx_rnn.gate.probes.data import fitted_feeds
from onnx_rnn.onnx_file.file import OnnxFile
from onnx_rnn.onnx_file.runtimes.runtime import Runtime, RuntimeFailure, Session

DEFAULT_METRIC_DROP = 0.01
_Z_95 = 1.96
_UNSEEN_ROWS = 3
"""What happens in none of N rows may still happen in 3 of N, at a confidence of 95%."""


@dataclass
class _Sums:
    """For one metric. A row is a vector of the old model's sum, the new model's, and the number of predictions."""

    rows: int = 0
    totals: Array = field(default_factory=lambda: np.zeros(3))
    products: Array = field(default_factory=lambda: np.zeros((3, 3)))

    def add(self, old: Array, new: Array, counted: Array) -> None:
        parts = (np.where(counted, part, 0).reshape(len(counted), -1) for part in (old, new, counted))
        rows = np.stack([part.sum(axis=1, dtype=np.float64) for part in parts], axis=1)
        self.rows += int(np.count_nonzero(rows[:, 2]))
        self.totals, self.products = self.totals + rows.sum(axis=0), self.products + rows.T @ rows

    def margin(self, metric: Metric) -> float:
        """By the delta method over rows, since the steps of one row are not independent."""
        old, new, count = self.totals
        slopes = np.array([1, -1, (new - old) / count]) / count
        if metric != "accuracy":
            slopes = np.array([-new / old, 1, 0]) / old if old else np.zeros(3)
        spread = math.sqrt(max(float(slopes @ self.products @ slopes), 0))
        return max(_Z_95 * spread, _UNSEEN_ROWS / self.rows) if math.isfinite(spread) else math.inf


@dataclass
class _Tally:
    task: Task
    sums: dict[Metric, _Sums] = field(default_factory=dict)
    changed: int = 0
    padded: int = 0
    broken: int = 0
    """The class predictions that are NaN for the new model alone."""
    leave_probabilities: tuple[bool, bool] = False, False
    """Whether the old model, and the new one, gave a score outside 0 to 1."""
    classes: Counter[object] = field(default_factory=Counter)
    moments: Array = field(default_factory=lambda: np.zeros(2))
    """The sum of labels that are numbers, and of their squares."""

    def add(self, old: Array, new: Array, truth: Array, counted: Array) -> None:
        self.padded += int((~counted).sum())
        if self.task.kind not in ("numbers", "equal"):
            was, now = self.leave_probabilities
            self.leave_probabilities = was or not are_probabilities(old), now or not are_probabilities(new)
        old, new = self.task.predicted(old), self.task.predicted(new)
        parts: dict[Metric, list[Array]]
        if self.task.kind == "numbers":
            errors = [np.where(np.isnan(one), np.inf, np.abs(one.astype(np.float64) - truth)) for one in (old, new)]
            parts = {"mean absolute error": errors, "mean squared error": [error**2 for error in errors]}
            real = truth[counted].astype(np.float64)
            self.moments += real.sum(), (real**2).sum()
        else:
            parts = {"accuracy": [~self.task.differ(one, truth) for one in (old, new)]}
            self.changed += int((self.task.differ(old, new) & counted).sum())
            self.broken += int((self.task.is_nan(new) & ~self.task.is_nan(old) & counted).sum())
            if truth.size == counted.size:
                self.classes.update(truth.reshape(counted.shape)[counted].tolist())
            else:  # of the sets of answers, only the likeliest to be common is counted
                self.classes["all no"] += int((~truth.any(-1) & counted).sum())
        for metric, (before, after) in parts.items():
            self.sums.setdefault(metric, _Sums()).add(before, after, counted)

    def would_pass_a_fixed_answer(self, limit: float) -> bool:
        """Whether the commonest class, or the mean, is within `limit` of the old model."""
        if self.task.kind != "numbers":
            right, _, count = self.sums["accuracy"].totals
            return bool(self.classes and right - limit * count <= max(self.classes.values()))
        squared_errors, _, count = self.sums["mean squared error"].totals
        return bool(squared_errors * (1 + limit) >= self.moments[1] - self.moments[0] ** 2 / count)

    def scores(self, limit: float | None) -> list[Score]:
        """With no limit, those of one model."""
        scores = []
        for metric, sums in self.sums.items():
            old, new, count = sums.totals.tolist()
            if not count:
                raise RefusedError(f"Every label of '{self.task.output}' is at a padded step. Give real ones.")
            score = Score(self.task.output, metric, new / count, int(count))
            if limit is not None:
                changed = self.changed / count if metric == "accuracy" else None
                score = replace(score, previous=old / count, changed=changed, margin=sums.margin(metric), limit=limit)
            scores.append(score)
        return scores


class Scorer:
    """Scores `file`, and others against it. It alone decides what the labels mean, so all are judged alike."""

    def __init__(self, file: OnnxFile, data: Labelled, runtime: Runtime, notes: Notes) -> None:
        self._file, self._data, self._notes, self._session = file, data, notes, runtime.load(file)
        first = next(data.pieces())
        self.first_feed = self._feeds(data.read_inputs(first))[0]
        outputs = self._run(self._session, first)
        self._tasks = [
            find_task(data.outputs[name], one, partial(self._labels, name), partial(self._outputs, name, one.shape[1:]))
            for name, one in outputs.items()
        ]
        if others := [name for name in data.outputs if name not in data.labels]:
            notes.add("warning", f"--labelled has no labels for '{others[0]}', so that output was not scored.")

    def score(self) -> list[Score]:
        return self._scores(None, None)

    def compare(self, new: Session, limit: float) -> list[Score]:
        """The scores of `new`, with those of our own model as the previous ones."""
        return self._scores(new, limit)

    def _scores(self, new: Session | None, limit: float | None) -> list[Score]:
        tallies = [_Tally(task) for task in self._tasks]
        with np.errstate(all="ignore"):  # a ruined model may give infinities, which then show in its score
            for rows in self._data.pieces():
                before, inputs = self._run(self._session, rows), self._data.read_inputs(rows)
                after = self._run(new, rows) if new else before
                for tally in tallies:
                    outputs = (_with_shape(tally.task.output, tally.task.shape, one) for one in (before, after))
                    tally.add(next(outputs), next(outputs), *self._truth(tally.task, rows, inputs))
            scores = [score for tally in tallies for score in tally.scores(limit)]
        for tally in tallies:
            self._describe(tally, limit)
        return scores

    def _truth(self, task: Task, rows: slice, inputs: Feed) -> tuple[Array, Array]:
        output = self._data.outputs[task.output]
        real = real_steps(self._data.specs, inputs, output, task.positions[0]) if task.positions else None
        if real is not None and not is_at_one_end(real):
            self._notes.add(
                "warning",
                f"Steps in the middle of rows were not scored for '{task.output}', since an input seems to mask them. "
                "If that input is a feature and no mask, errors at those steps go unnoticed.",
            )
        try:
            return task.truth(self._data.read_labels(task.output, rows), real)
        except RefusedError as error:
            raise RefusedError(f"In rows {rows.start + 1} to {rows.stop} of --labelled: {error}") from None

    def _describe(self, tally: _Tally, limit: float | None) -> None:
        task, padded = tally.task, f" {tally.padded:,} padded positions were left out." if tally.padded else ""
        read = f"The labels of '{task.output}' were read as {task.description}, from {self._data.description}."
        self._notes.add("info", read + padded)
        own = next(iter(tally.sums.values())).totals[0]
        if limit is not None and not math.isfinite(own):
            raise RuntimeFailure(f"'{self._file.path}' gives NaN or infinity on --labelled, so it sets no standard.")
        if tally.would_pass_a_fixed_answer(0):
            self._notes.add(
                "warning",
                f"'{self._file.path.name}' does no better on '{task.output}' than one fixed answer would, "
                "so it sets no standard. Check that the labels belong to these inputs.",
            )
        elif limit and tally.would_pass_a_fixed_answer(limit):
            self._notes.add(
                "warning",
                f"A model that gives one fixed answer for '{task.output}' would pass. Lower --max-metric-drop, or "
                "give more rows with other answers.",
            )
        if tally.broken:
            self._notes.add(
                "warning",
                f"The new model gives NaN for {tally.broken:,} of the predictions of '{task.output}', and the previous "
                "one does not. They count only as wrong answers. Check that its callers can cope with a NaN.",
            )
        if len(set(tally.leave_probabilities)) > 1:
            self._notes.add(
                "warning",
                f"Only the {'previous' if tally.leave_probabilities[0] else 'new'} model gives scores outside 0 to 1 "
                f"for '{task.output}'. Check that its callers expect that, and that no softmax or sigmoid is missing.",
            )

    def _labels(self, name: str) -> Iterator[Array]:
        return map(partial(self._data.read_labels, name), self._data.pieces())

    def _outputs(self, name: str, shape: tuple[int, ...]) -> Iterator[Array]:
        return (_with_shape(name, shape, self._run(self._session, rows)) for rows in self._data.pieces())

    def _feeds(self, inputs: Feed) -> list[Feed]:
        return list(map(self._file.as_whole_run, fitted_feeds(inputs, self._data.specs, "--labelled")))

    def _run(self, session: Session, rows: slice) -> dict[str, Array]:
        """The labelled outputs, with the rows first, and without those that filled up a fixed batch."""
        names, feeds = list(self._data.labels), self._feeds(self._data.read_inputs(rows))
        try:
            results = [session.run(feed, names) for feed in feeds]
        except RuntimeFailure as failure:
            which = f"'{self._file.path}'" if session is self._session else "the new model"
            raise RuntimeFailure(
                f"Rows {rows.start + 1} to {rows.stop} of --labelled stopped {which}. {failure}"
            ) from failure
        batched = next(
            spec for spec in self._data.specs if spec.name in self._data.inputs and spec.batch_axis is not None
        )
        batch, outputs = feeds[0][batched.name].shape[batched.batch_axis or 0], {}
        for name in names:
            axis = self._data.outputs[name].batch_axis
            if any(result[name].shape[axis : axis + 1] != (batch,) for result in results):
                raise RefusedError(f"The output '{name}' has no result for each row. Give labels for another output.")
            joined = np.concatenate([result[name].swapaxes(0, axis) for result in results])
            outputs[name] = joined[: rows.stop - rows.start]
        return outputs


def _with_shape(name: str, shape: tuple[int, ...], outputs: dict[str, Array]) -> Array:
    if (found := outputs[name].shape[1:]) != shape:
        raise RuntimeFailure(f"A row of '{name}' has the shape {list(found)}, and its labels are for {list(shape)}.")
    return outputs[name]


def note_doubts(scores: Sequence[Score], rows: int, notes: Notes) -> None:
    """Say for which metrics other data might have given another verdict."""
    for score in (score for score in scores if not score.is_conclusive):
        notes.add(
            "warning",
            f"{rows:,} rows are too few to tell whether the {score.metric} of '{score.output}' is within its limit: "
            f"the change is known only to within {score.shown_change(score.margin or 0)}. Give more labelled data.",
        )
