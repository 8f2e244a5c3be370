"""`onnx-rnn convert`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

import onnx_rnn
from onnx_rnn.cli import flags
from onnx_rnn.cli.command import command
from onnx_rnn.cli.summaries import show_conversion
from onnx_rnn.cli.terminal import Terminal
from onnx_rnn.core.errors import VerificationError


@command(onnx_rnn.convert)
def convert(
    terminal: Terminal,
    source: Annotated[Path, typer.Argument(help="A Keras, TensorFlow, TFLite, TensorFlow.js or ONNX model.")],
    output: Annotated[str | None, flags.output("The ONNX file. By default, SOURCE.onnx here.")] = None,
    reference: Annotated[
        Path | None, typer.Option(help="A recorded reference, or a folder of samples, that it must match as well.")
    ] = None,
    **keywords: Any,
) -> int:
    """Convert a model to ONNX, verify it, and write its reference beside it."""
    try:
        conversion = onnx_rnn.convert(source, output, reference=reference, progress=terminal.progress, **keywords)
    except VerificationError as error:
        if error.conversion:
            show_conversion(terminal, error.conversion)
            terminal.document(conversion=error.conversion)
        raise
    show_conversion(terminal, conversion)
    terminal.document(conversion=conversion)
    return 0
