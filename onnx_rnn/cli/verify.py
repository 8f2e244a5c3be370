"""`onnx-rnn verify`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from onnx_rnn.cli import flags
from onnx_rnn.cli.summaries import show_comparisons, show_notes, show_verdict
from onnx_rnn.cli.terminal import Terminal
from onnx_rnn.commands import verify as api
from onnx_rnn.core.options import SourceOptions
from onnx_rnn.gate.report import EXIT_STATUSES
from onnx_rnn.gate.settings import GateKeywords


@flags.command
def verify(
    terminal: Terminal,
    options: SourceOptions,
    gate: GateKeywords,
    model: Annotated[Path, typer.Argument(help="The ONNX file.")],
    reference: Annotated[
        Path | None, typer.Option(help="A reference, or a folder of samples. By default, the one beside it.")
    ] = None,
    source: Annotated[Path | None, typer.Option(help="Compare with this original, run now. Needs TensorFlow.")] = None,
    data: flags.Data = None,
    seed: flags.Seed = 0,
    atol: flags.Atol = None,
    rtol: flags.Rtol = None,
) -> int:
    """Check an ONNX file against a reference. Exits 1 on drift."""
    report = api.verify(
        model, reference, source=source, options=options, data=data, seed=seed, atol=atol, rtol=rtol, **gate
    )
    show_comparisons(terminal, report)
    show_notes(terminal, report.notes)
    show_verdict(terminal, report)
    terminal.document(report=report)
    if report.failure:
        terminal.fail(report.failure)
    return EXIT_STATUSES[report.status]
