"""The `onnx-rnn` program."""

from __future__ import annotations

import os
from importlib import import_module
from importlib.util import find_spec
from typing import Annotated

import typer

from onnx_rnn.version import __version__

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
for name in ("convert", "verify", "record", "inspect", "rewrite", "weights", "compare", "optimize", "bench", "batch"):
    if find_spec(f"onnx_rnn.cli.{name}"):
        app.command(name)(getattr(import_module(f"onnx_rnn.cli.{name}"), name))


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"onnx-rnn {__version__}")
        raise typer.Exit


@app.callback()
def _program(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Convert recurrent TensorFlow and Keras models, cuDNN ones included, to verified, canonical ONNX.

    Exit statuses: 0 verified, 1 drift, 2 refused, 3 could not verify, 4 a fault of onnx-rnn.
    """


def main() -> None:
    os.environ["KERAS_BACKEND"] = "tensorflow"  # whatever the user's keras.json says
    app(prog_name="onnx-rnn")
