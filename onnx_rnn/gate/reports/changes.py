"""The tables of old against new, with which a report starts."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from onnx_rnn.gate.measures import Ratio, Score
from onnx_rnn.gate.report import Report
from onnx_rnn.gate.verdict import ModelResult, Verdict


@dataclass(frozen=True)
class Cell:
    text: str
    is_bad: bool = False


@dataclass(frozen=True)
class Table:
    columns: list[str]
    rows: list[list[Cell]]


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:.3f} ms"


def kilobytes(size: float) -> str:
    return f"{size / 1e3:,.1f} kB"


def measures_table(report: Report) -> Table:
    """A row for each metric and cost of one model. It has none without --labelled or --previous."""
    if not (replacement := report.replacement):
        rows = [[_name(score), score.shown(score.value), f"{score.count:,}"] for score in report.scores]
        return Table(["Measure", "Value", "Predictions"], [list(map(Cell, row)) for row in rows])
    cells = [row for score in report.scores for row in _score_rows(score)]
    if replacement.latency:
        cells.append(_ratio_row("Latency", replacement.latency, milliseconds))
    cells.append(_ratio_row("Size", replacement.size, kilobytes))
    has_changed = bool(replacement.signature_changes)
    change = "changed" if has_changed else "none"
    cells.append(_row(has_changed, "Inputs and outputs", "", "", change, "no change", "worse" if has_changed else "ok"))
    return Table(["Measure", "Previous", "New", "Change", "Limit", "Result"], cells)


def _name(score: Score) -> str:
    return f"{score.metric.capitalize()} of {score.output}"


def _row(is_bad: bool, *texts: str) -> list[Cell]:
    return [Cell(text, is_bad) for text in texts]


def _score_rows(score: Score) -> list[list[Cell]]:
    sign = -1 if score.metric == "accuracy" else 1
    result = ("worse" if score.is_worse else "ok") + ("" if score.is_conclusive else ", but too little data to tell")
    values = score.shown(score.previous or 0), score.shown(score.value)
    changes = (score.shown_change(sign * (amount or 0) + 0.0, "+") for amount in (score.drop, score.limit))
    rows = [_row(score.is_worse, _name(score), *values, *changes, result)]
    if score.changed is not None:
        rows.append(_row(False, f"Changed predictions of {score.output}", "", "", f"{score.changed:.1%}", "", ""))
    return rows


def _ratio_row(name: str, cost: Ratio, shown: Callable[[float], str]) -> list[Cell]:
    limit, result = ("none", "") if cost.limit is None else (f"{cost.limit:g}x", "worse" if cost.is_worse else "ok")
    return _row(cost.is_worse, name, shown(cost.previous), shown(cost.value), f"{cost.ratio:.2f}x", limit, result)


def models_table(verdict: Verdict) -> Table:
    """A row for each model. A column that no model has a figure for is left out."""
    columns = ["Model", "Result", "Metric", "Latency", "Size", "Drift"]
    rows = [_model_cells(result) for result in verdict.models]
    columns = [column for column in columns if any(column in row for row in rows)]
    return Table(columns, [[row.get(column, Cell("")) for column in columns] for row in rows])


def _model_cells(result: ModelResult) -> dict[str, Cell]:
    cells = {"Model": Cell(result.model), "Result": Cell(result.verdict, not result.passed)}
    if not (report := result.report):
        return cells
    if any(one.comparisons for one in report.results):
        cells["Drift"] = Cell(f"{report.max_error:.1e}", report.has_drifted)
    if report.scores:
        score = max(report.scores, key=lambda score: score.is_worse)
        before = "" if score.previous is None else f"{score.shown(score.previous)} -> "
        cells["Metric"] = Cell(f"{score.metric} {before}{score.shown(score.value)}", score.is_worse)
    if replacement := report.replacement:
        for name, cost, shown in (
            ("Latency", replacement.latency, milliseconds),
            ("Size", replacement.size, kilobytes),
        ):
            if cost:
                cells[name] = Cell(f"{shown(cost.previous)} -> {shown(cost.value)}", cost.is_worse)
    return cells
