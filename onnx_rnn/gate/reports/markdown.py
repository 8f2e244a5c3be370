"""Markdown for a pull request."""

from __future__ import annotations

import html
import re

from onnx_rnn.core.text import printable
from onnx_rnn.gate.reference import describe_kernels
from onnx_rnn.gate.report import EVIDENCE, Report
from onnx_rnn.gate.reports.changes import Table, measures_table, models_table
from onnx_rnn.gate.reports.tables import COLUMNS, problems, worst_rows
from onnx_rnn.gate.verdict import Verdict


def _text(text: str) -> str:
    """Escape a user's text, so that it cannot become markup, a link, a mention or the end of a table's cell."""
    escaped = re.sub(r"([\\`*_\[\]<>|&~$!]|:(?=//)|(?<=www)\.)", r"\\\1", printable(text))
    return re.sub(r"([@#])", r"\1&#8203;", escaped)


def _table(table: Table) -> list[str]:
    rows = [[f"**{_text(c.text)}**" if c.is_bad and c.text else _text(c.text) for c in row] for row in table.rows]
    lines = [f"| {' | '.join(cells)} |" for cells in (table.columns, ["---"] * len(table.columns), *rows)]
    return [*lines, ""] if rows else []


def to_markdown(report: Report | Verdict) -> str:
    return "\n".join(_many(report) if isinstance(report, Verdict) else _one(report)) + "\n"


def _many(verdict: Verdict) -> list[str]:
    lines = [f"### {verdict.verdict}: {verdict.headline}", "", *_table(models_table(verdict))]
    for result in verdict.models:
        said = [*result.problems, *(f"Warning: {text}" for text in result.warnings)]
        lines += [f"- **{_text(result.model)}:** {_text(text)}" for text in said]
    for report in (result.report for result in verdict.models if result.report):
        summary = f"<details><summary>{html.escape(printable(report.model))}</summary>"
        lines += ["", summary, "", *_one(report), "", "</details>"]
    return lines


def _one(report: Report) -> list[str]:
    lines = [f"### {report.verdict}: {_text(report.model)}", "", *_table(measures_table(report))]
    lines += [f"{_text(report.headline)}.", ""]
    for problem in problems(report):
        lines += [f"> {_text(problem)}", ""]
    lines.append(f"- **Evidence:** {report.evidence} ({EVIDENCE[report.evidence]})")
    lines += [f"- **Kernels:** {_text(describe_kernels(report.reference_kernels))}"] if report.reference_kernels else []
    lines += [f"- **Weights:** {report.power.summary}"] if report.power else []
    lines += [f"- **{_text(run.name)}** {_text(run.summary)}" for run in report.providers]
    lines += [f"- **{_text(note.kind.capitalize())}:** {_text(note.text)}" for note in report.notes]
    if rows := worst_rows(report):
        lines += ["", "The worst probe for each layer and output:", ""]
        table = [COLUMNS, ["---"] * len(COLUMNS)]
        table += [
            [*map(_text, row[:-1]), _text(row[-1]) if agrees else f"**{_text(row[-1])}**"] for agrees, row in rows
        ]
        lines += [f"| {' | '.join(cells)} |" for cells in table]
    return lines
