"""`onnx-rnn bench`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer
from rich.table import Table

from onnx_rnn.cli import flags
from onnx_rnn.cli.terminal import Terminal, plain
from onnx_rnn.commands import bench as api
from onnx_rnn.core.errors import RefusedError, UnverifiedError

_COLUMNS = ("Provider", "Threads", "Runs", "Median ms", "p90 ms", "p99 ms", "Rows/s", "Load ms", "Memory MB")


@flags.command
def bench(
    terminal: Terminal,
    model: Annotated[Path, typer.Argument(help="The ONNX file.")],
    threads: Annotated[str, typer.Option(metavar="1,2,4", help="The thread counts to time.")] = "1",
    provider: Annotated[str, typer.Option(metavar="cpu,cuda,...", help="The providers to time.")] = "cpu",
    shape: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=1,100,40", help="An input's sizes. By default, 1 row of 100 steps."),
    ] = None,
    data: Annotated[Path | None, typer.Option(help="Your own inputs, as .npz, .npy or .csv, run as one batch.")] = None,
    seconds: Annotated[float, typer.Option(help="How long to time each setting.")] = 2.0,
) -> int:
    """Measure latency, throughput, load time and memory. Exits 3 if a provider is missing or falls back."""
    if not all(word.strip().isdecimal() for word in threads.split(",")):
        raise RefusedError(f"--threads got '{threads}'. Write it as 1,2,4.")
    result = api.bench(
        model,
        threads=[int(word) for word in threads.split(",")],
        providers=provider.split(","),
        shape=flags.source_options(shapes=shape).shape,
        data=data,
        seconds=seconds,
        progress=terminal.progress,
    )
    terminal.line(plain("Model: ", "bold"), plain(f"{result.path}, {result.file_bytes / 1e3:,.1f} kB"))
    terminal.line(
        plain("Inputs:", "bold"), plain("; ".join(f"{name} {sizes}" for name, sizes in result.shapes.items()))
    )
    table = Table(box=None, padding=(0, 2, 0, 0))
    for title in _COLUMNS:
        table.add_column(title, justify="left" if title == "Provider" else "right", overflow="fold")
    for timing in result.timings:
        table.add_row(
            plain(timing.provider),
            str(timing.threads),
            str(timing.runs),
            *(f"{value * 1e3:.3f}" for value in (timing.median_seconds, timing.p90_seconds, timing.p99_seconds)),
            f"{timing.rows_per_second:,.0f}",
            f"{timing.load_seconds * 1e3:.1f}",
            "?" if timing.memory_bytes is None else f"{timing.memory_bytes / 1e6:.1f}",
        )
    terminal.results.print(table)
    terminal.document(benchmark=result)
    if mixed := next((timing for timing in result.timings if timing.fallback), None):
        raise UnverifiedError(f"With {mixed.provider}, {mixed.fallback}, so its figures are partly those of the CPU.")
    return 0
