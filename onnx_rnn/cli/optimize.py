"""`onnx-rnn optimize`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer
from rich.table import Table

from onnx_rnn.cli import flags
from onnx_rnn.cli.summaries import show_notes, show_verdict
from onnx_rnn.cli.terminal import Terminal, plain
from onnx_rnn.commands import optimize as api


@flags.command
def optimize(
    terminal: Terminal,
    model: Annotated[Path, typer.Argument(help="The ONNX file, in float32.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The optimized ONNX file.")],
    goal: Annotated[str, typer.Option(metavar="speed|size", help="What each change must improve.")] = "speed",
    data: Annotated[Path | None, typer.Option(help="Real inputs to judge the drift on, as .npz, .npy or .csv.")] = None,
    reference: Annotated[
        Path | None, typer.Option(help="The model's reference. By default, the one beside it.")
    ] = None,
    atol: Annotated[float | None, typer.Option(help="The budget: how far an output may move (0.01).")] = None,
    rtol: Annotated[float | None, typer.Option(help="The budget's relative part (0).")] = None,
    provider: flags.Providers = None,
    seed: Annotated[int, typer.Option(help="Has no effect: the inputs are the reference's, or yours.")] = 0,
) -> int:
    """Make a model faster or smaller with int8 and float16 weights, within a drift budget."""
    chosen: Any = goal
    result = api.optimize(
        model,
        output,
        goal=chosen,
        data=data,
        reference=reference,
        atol=atol,
        rtol=rtol,
        providers=flags.provider_names(provider),
        progress=terminal.progress,
    )
    table = Table(box=None, padding=(0, 2, 0, 0))
    for title in ("Layer", "Op", "Weights", "Became", ""):
        table.add_column(title, overflow="fold")
    for choice in result.layers:
        form = plain(choice.form, "" if choice.form == "float32" else "green")
        size = f"{choice.float_bytes / 1e3:,.1f} kB"
        table.add_row(plain(choice.layer), plain(choice.op_type), size, form, plain(choice.reason or ""))
    terminal.results.print(table)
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
