"""The `onnx-rnn` program."""

from __future__ import annotations

import atexit
import gc
import os
import signal
import sys
from typing import Annotated

import typer

from onnx_rnn.cli import batch, bench, compare, convert, inspect, optimize, record, rewrite, setup, verify, weights
from onnx_rnn.core.version import __version__
from onnx_rnn.from_tensorflow import give_up_the_gpu

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
for command in (
    *(convert.convert, verify.verify, record.record),
    *(inspect.inspect, rewrite.rewrite, weights.weights, compare.compare),
    *(optimize.optimize, bench.bench, batch.batch, setup.setup),
):
    app.command()(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"onnx-rnn {__version__}")
        raise typer.Exit


@app.callback()
def _program(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Convert recurrent TensorFlow and Keras models, cuDNN ones included, to verified, canonical ONNX.

    A source may also be a TFLite, TensorFlow.js or ONNX file.

    Exit statuses: 0 verified, 1 drift, 2 refused, 3 could not verify, 4 a fault of onnx-rnn.
    """


def main() -> None:
    os.environ["KERAS_BACKEND"] = "tensorflow"  # whatever the user's keras.json says
    if sys.argv[1:2] != ["record"]:
        give_up_the_gpu()
    # Importing TensorFlow makes a million objects. Searching them for cycles, then and at exit, takes over a second.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that scratch files are deleted
    app(prog_name="onnx-rnn")
