"""`onnx-rnn verify`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

import onnx_rnn
from onnx_rnn.cli.command import command
from onnx_rnn.cli.summaries import show_comparisons, show_notes, show_verdict
from onnx_rnn.cli.terminal import Terminal
from onnx_rnn.gate.report import EXIT_STATUSES


@command(onnx_rnn.verify)
def verify(
    terminal: Terminal,
    model: Annotated[Path, typer.Argument(help="The ONNX file.")],
    reference: Annotated[
        Path | None, typer.Option(help="A reference, or a folder of samples. By default, the one beside it.")
    ] = None,
    source: Annotated[Path | None, typer.Option(help="Compare with this original, run now. Needs TensorFlow.")] = None,
    **keywords: Any,
) -> int:
    """Check an ONNX file against a reference. Exits 1 on drift."""
    report = onnx_rnn.verify(model, reference, source=source, **keywords)
    show_comparisons(terminal, report)
    show_notes(terminal, report.notes)
    show_verdict(terminal, report)
    terminal.document(report=report)
    if report.failure:
        terminal.fail(report.failure)
    return EXIT_STATUSES[report.status]
