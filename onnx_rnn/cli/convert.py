"""`onnx-rnn convert`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from onnx_rnn.cli import flags
from onnx_rnn.cli.summaries import show_conversion
from onnx_rnn.cli.terminal import Terminal
from onnx_rnn.commands import convert as api
from onnx_rnn.core.errors import VerificationError
from onnx_rnn.core.options import SourceOptions
from onnx_rnn.gate.settings import GateKeywords


@flags.command
def convert(
    terminal: Terminal,
    options: SourceOptions,
    gate: GateKeywords,
    source: Annotated[Path, typer.Argument(help="A Keras file, SavedModel, checkpoint or frozen graph.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The ONNX file. By default, SOURCE.onnx here.")
    ] = None,
    opset: Annotated[int, typer.Option(help="ONNX opset, 14 to 18.")] = api.DEFAULT_OPSET,
    require_canonical: Annotated[
        bool, typer.Option("--require-canonical", help="Refuse a model that needs a loop.")
    ] = False,
    streaming: flags.Streaming = False,
    reference: Annotated[
        Path | None, typer.Option(help="A recorded reference, or a folder of samples, that it must match as well.")
    ] = None,
    data: flags.Data = None,
    seed: flags.Seed = 0,
    atol: flags.Atol = None,
    rtol: flags.Rtol = None,
) -> int:
    """Convert a model to ONNX, verify it, and write its reference beside it."""
    try:
        conversion = api.convert(
            source,
            output,
            options=options,
            opset=opset,
            require_canonical=require_canonical,
            streaming=streaming,
            data=data,
            seed=seed,
            atol=atol,
            rtol=rtol,
            reference=reference,
            progress=terminal.progress,
            **gate,
        )
    except VerificationError as error:
        if error.conversion:
            show_conversion(terminal, error.conversion)
            terminal.document(conversion=error.conversion)
        raise
    show_conversion(terminal, conversion)
    terminal.document(conversion=conversion)
    return 0
