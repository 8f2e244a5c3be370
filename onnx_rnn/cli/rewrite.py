"""`onnx-rnn rewrite`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from onnx_rnn.cli import flags
from onnx_rnn.cli.summaries import show_notes, show_verdict
from onnx_rnn.cli.terminal import Terminal, plain
from onnx_rnn.commands.rewrite import command as api
from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.options import SourceOptions

_WRITTEN = {
    "saved-model": "a SavedModel with the signature serving_default",
    "keras3": "a model for Keras 3",
    "tf-keras": "a model for tf-keras",
    "weights": "weights for standard Keras layers",
}


@flags.command
def rewrite(
    terminal: Terminal,
    options: SourceOptions,
    source: Annotated[Path, typer.Argument(help="A source, or an HDF5 file of cuDNN layers' weights.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="NAME.keras, NAME.h5, or a SavedModel's folder.")],
    to: Annotated[
        str | None, typer.Option(help="saved-model, keras3 or tf-keras. By default, the name decides.")
    ] = None,
    data: flags.Data = None,
    seed: flags.Seed = 0,
    atol: flags.Atol = None,
    rtol: flags.Rtol = None,
    provider: Annotated[
        list[str] | None, typer.Option(metavar="cpu", help="The result is verified on the CPU.")
    ] = None,
) -> int:
    """Write a model in standard ops that run on any CPU, as a Keras file or a SavedModel, and verify it."""
    if any(name.lower() != "cpu" for name in flags.provider_names(provider)):
        raise RefusedError(
            "`rewrite` verifies with TensorFlow on the CPU. For other providers, use `onnx-rnn convert`."
        )
    result = api.rewrite(
        source, output, to=to, options=options, data=data, seed=seed, atol=atol, rtol=rtol, progress=terminal.progress
    )
    show_notes(terminal, result.report.notes)
    show_verdict(terminal, result.report)
    terminal.line(plain("Written: ", "bold"), plain(f"{result.path}, {_WRITTEN[result.target]}"))
    terminal.document(rewrite=result)
    return 0
