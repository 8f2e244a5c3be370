"""`onnx-rnn optimize`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any, cast

import typer

import onnx_rnn
from onnx_rnn.cli import flags
from onnx_rnn.cli.command import command
from onnx_rnn.cli.summaries import show_notes, show_verdict
from onnx_rnn.cli.terminal import Cell, Terminal, plain
from onnx_rnn.edge.smaller.choosing import Choice, Goal

_HELPS = {
    "data": "Real inputs to judge the drift on, as .npz, .npy or CSV.",
    "seed": "With no real inputs, also judge on new inputs generated from this seed.",
    "atol": "The budget: how far an output may move (0.01).",
    "labelled": "Inputs and their labels, as .npz or CSV. The budget is then the metric, and not drift.",
    "rtol": "The budget's relative part (0).",
}


def _row(choice: Choice) -> list[Cell]:
    form = plain(choice.form, "" if choice.form == "float32" else "green")
    return [choice.layer, choice.op_type, f"{choice.float_bytes / 1e3:,.1f} kB", form, choice.reason or ""]


@command(onnx_rnn.optimize, helps=_HELPS)
def optimize(
    terminal: Terminal,
    model: Annotated[Path, typer.Argument(help="The ONNX file, in float32.")],
    output: Annotated[str, flags.output("The optimized ONNX file.")],
    goal: Annotated[str, typer.Option(metavar="speed|size", help="What each change must improve.")] = "speed",
    reference: Annotated[
        Path | None, typer.Option(help="The model's reference. By default, the one beside it.")
    ] = None,
    **keywords: Any,
) -> int:
    """Make a model faster or smaller with int8 and float16 weights, within a drift budget."""
    result = onnx_rnn.optimize(
        model, output, goal=cast(Goal, goal), reference=reference, progress=terminal.progress, **keywords
    )
    terminal.table(("Layer", "Op", "Weights", "Became", ""), map(_row, result.layers))
    terminal.line(
        plain("Size:    ", "bold"), plain(f"{result.bytes_before / 1e3:,.1f} kB to {result.bytes_after / 1e3:,.1f} kB")
    )
    latency = (
        f"{result.seconds_before * 1e3:.3f} ms to {result.seconds_after * 1e3:.3f} ms, on one thread of this machine"
    )
    terminal.line(plain("Latency: ", "bold"), plain(latency))
    show_notes(terminal, result.report.notes)
    show_verdict(terminal, result.report)
    terminal.line(plain("Files:   ", "bold"), plain(f"{result.path}, {result.reference_path}"))
    terminal.document(optimization=result)
    return 0
