"""`onnx-rnn rewrite`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

import onnx_rnn
from onnx_rnn.cli.command import command
from onnx_rnn.cli.summaries import show_notes, show_verdict
from onnx_rnn.cli.terminal import Terminal, plain

_WRITTEN = {
    "saved-model": "a SavedModel with the signature serving_default",
    "keras3": "a model for Keras 3",
    "tf-keras": "a model for tf-keras",
    "weights": "weights for standard Keras layers",
}


@command(
    onnx_rnn.rewrite, helps={"providers": "Also verify the result on these ONNX Runtime providers, converted to ONNX."}
)
def rewrite(
    terminal: Terminal,
    source: Annotated[Path, typer.Argument(help="A source, or an HDF5 file of cuDNN layers' weights.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="NAME.keras, NAME.h5, or a SavedModel's folder.")],
    to: Annotated[
        str | None, typer.Option(help="saved-model, keras3 or tf-keras. By default, the name decides.")
    ] = None,
    **keywords: Any,
) -> int:
    """Write a model in standard ops that run on any CPU, as a Keras file or a SavedModel, and verify it."""
    result = onnx_rnn.rewrite(source, output, to=to, progress=terminal.progress, **keywords)
    show_notes(terminal, result.report.notes)
    show_verdict(terminal, result.report)
    terminal.line(plain("Written: ", "bold"), plain(f"{result.path}, {_WRITTEN[result.target]}"))
    terminal.document(rewrite=result)
    return 0
