"""`onnx-rnn bench`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

import onnx_rnn
from onnx_rnn.cli.command import command
from onnx_rnn.cli.summaries import show_notes
from onnx_rnn.cli.terminal import Cell, Terminal, plain
from onnx_rnn.commands.bench import Timing
from onnx_rnn.core.errors import RefusedError, UnverifiedError
from onnx_rnn.core.notes import Note
from onnx_rnn.core.option_table import TARGET_NAMES

_COLUMNS = ("Provider", "Threads", "Runs", "Median ms", "p90 ms", "p99 ms", "Rows/s", "Load ms", "Memory MB")

_HELPS = {
    "providers": "The ONNX Runtime providers to time (cpu).",
    "targets": f"The targets to time: {', '.join(TARGET_NAMES)}.",
    "shape": "An input's sizes. By default, 1 row of 100 steps, or one frame of a streaming file.",
    "data": "Your own inputs, as .npz, .npy or CSV, run as one batch.",
}


def _row(timing: Timing) -> list[Cell]:
    return [
        timing.provider + ", emulated" * timing.is_emulated,
        str(timing.threads),
        str(timing.runs),
        *(f"{value * 1e3:.3f}" for value in (timing.median_seconds, timing.p90_seconds, timing.p99_seconds)),
        f"{timing.rows_per_second:,.0f}",
        f"{timing.load_seconds * 1e3:.1f}",
        "?" if timing.memory_bytes is None else f"{timing.memory_bytes / 1e6:.1f}",
        *([] if timing.real_time_factor is None else [f"{timing.real_time_factor:.3g}"]),
    ]


@command(onnx_rnn.bench, helps=_HELPS)
def bench(
    terminal: Terminal,
    model: Annotated[Path, typer.Argument(help="The ONNX file.")],
    threads: Annotated[str, typer.Option(metavar="1,2,4", help="The thread counts to time.")] = "1",
    seconds: Annotated[float, typer.Option(help="How long to time each setting.")] = 2.0,
    rate: Annotated[
        float | None, typer.Option(metavar="HZ", help="The input's steps per second, for the real-time factor.")
    ] = None,
    **keywords: Any,
) -> int:
    """Measure latency, throughput, load time and memory. Exits 3 if a provider is missing or falls back."""
    if not all(word.strip().isdecimal() for word in threads.split(",")):
        raise RefusedError(f"--threads got '{threads}'. Write it as 1,2,4.")
    counts = [int(word) for word in threads.split(",")]
    result = onnx_rnn.bench(model, threads=counts, seconds=seconds, rate=rate, progress=terminal.progress, **keywords)
    terminal.line(plain("Model: ", "bold"), plain(f"{result.path}, {result.file_bytes / 1e3:,.1f} kB"))
    terminal.line(
        plain("Inputs:", "bold"), plain("; ".join(f"{name} {sizes}" for name, sizes in result.shapes.items()))
    )
    columns = _COLUMNS if rate is None else (*_COLUMNS, "Real-time factor")
    terminal.table(columns, map(_row, result.timings), right=columns[1:])
    show_notes(terminal, result.notes)
    if any(timing.is_emulated for timing in result.timings):
        show_notes(terminal, [Note("warning", "Times under emulation say nothing about real hardware.")])
    terminal.document(benchmark=result)
    if mixed := next((timing for timing in result.timings if timing.fallback), None):
        raise UnverifiedError(f"With {mixed.provider}, {mixed.fallback}, so its figures are partly those of the CPU.")
    return 0
