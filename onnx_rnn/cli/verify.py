"""`onnx-rnn verify`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

import onnx_rnn
from onnx_rnn.cli.command import command
from onnx_rnn.cli.summaries import show_comparisons, show_notes, show_table, show_verdict
from onnx_rnn.cli.terminal import Terminal, plain
from onnx_rnn.gate.report import EXIT_STATUSES, Report
from onnx_rnn.gate.reports.changes import measures_table, models_table
from onnx_rnn.gate.reports.tables import problems
from onnx_rnn.gate.verdict import Verdict


@command(onnx_rnn.verify)
def verify(
    terminal: Terminal,
    models: Annotated[
        list[Path] | None, typer.Argument(help="ONNX files or folders. By default, those that pyproject.toml lists.")
    ] = None,
    reference: Annotated[
        Path | None, typer.Option(help="A reference, or a folder of samples. By default, the one beside it.")
    ] = None,
    source: Annotated[Path | None, typer.Option(help="Compare with this original, run now. Needs TensorFlow.")] = None,
    **keywords: Any,
) -> int:
    """Check ONNX files against their references and the models that they replace. Exits 1 on drift or a worse one."""
    given: Any = models[0] if models and len(models) == 1 else models or None
    result: Report | Verdict = onnx_rnn.verify(given, reference, source=source, progress=terminal.progress, **keywords)
    return _show_many(terminal, result) if isinstance(result, Verdict) else _show_one(terminal, result)


def _show_one(terminal: Terminal, report: Report) -> int:
    show_comparisons(terminal, report)
    show_table(terminal, measures_table(report))
    show_notes(terminal, report.notes)
    show_verdict(terminal, report)
    terminal.document(report=report)
    if report.failure:
        terminal.fail(" ".join(problems(report)) if report.replacement else report.failure)
    return EXIT_STATUSES[report.status]


def _show_many(terminal: Terminal, verdict: Verdict) -> int:
    show_table(terminal, models_table(verdict))
    for result in verdict.models:
        for text in result.warnings:
            terminal.line(plain("Warning: ", "yellow"), plain(f"{result.model}: {text}"))
    style = "bold green" if verdict.passed else "bold red"
    terminal.line(plain(f"{verdict.verdict}:".ljust(9), style), plain(verdict.headline))
    for result in verdict.models:
        for problem in result.problems:
            terminal.fail(f"{result.model}: {problem}")
    terminal.document(verdict=verdict, **({"error": verdict.failure} if verdict.failure else {}))
    return verdict.exit_status
