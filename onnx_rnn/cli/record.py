"""`onnx-rnn record`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

import onnx_rnn
from onnx_rnn.cli import flags
from onnx_rnn.cli.command import command
from onnx_rnn.cli.summaries import show_kernels, show_notes
from onnx_rnn.cli.terminal import Terminal, plain
from onnx_rnn.commands.record import write_standalone_recorder
from onnx_rnn.core.errors import RefusedError
from onnx_rnn.gate.report import EVIDENCE


@command(onnx_rnn.record)
def record(
    terminal: Terminal,
    output: Annotated[str, flags.output("The reference to write, such as M.reference.npz.")],
    source: Annotated[Path | None, typer.Argument(help="Any source that convert takes.")] = None,
    require_gpu: Annotated[
        bool, typer.Option("--require-gpu", help="Exit 3 and write nothing unless a GPU ran the recurrent ops.")
    ] = False,
    no_cudnn: Annotated[
        bool, typer.Option("--no-cudnn", help="Run plain Keras layers as loops, even where Keras would choose cuDNN.")
    ] = False,
    standalone: Annotated[
        bool, typer.Option("--standalone", help="In place of recording, write the recorder for old stacks to -o.")
    ] = False,
    **keywords: Any,
) -> int:
    """Run the original, on the GPU if there is one, and store what it computes as a reference."""
    if standalone:
        if source or not output.endswith(".py"):
            raise RefusedError("--standalone takes no source. Write: onnx-rnn record --standalone -o recorder.py")
        write_standalone_recorder(Path(output))
        terminal.line(plain(f"Copy {output} to the GPU machine, and run it there with --help."))
        terminal.document(recorder=output)
        return 0
    if source is None:
        raise RefusedError("There is no model to record. Write: onnx-rnn record SOURCE -o M.reference.npz")
    terminal.progress("Running the original")
    recording = onnx_rnn.record(source, output, require_gpu=require_gpu, cudnn=not no_cudnn, **keywords)
    show_notes(terminal, recording.notes)
    counts = f"{len(recording.probes)} probes and {len(recording.layers)} layers, on {recording.device}"
    terminal.line(plain("Recorded:", "bold green"), plain(counts))
    terminal.line(plain("Evidence:", "bold"), plain(f"{recording.evidence} ({EVIDENCE[recording.evidence]})"))
    show_kernels(terminal, recording.kernels)
    terminal.line(plain("File:    ", "bold"), plain(recording.path))
    terminal.document(recording=recording)
    return 0
