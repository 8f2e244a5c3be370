"""`onnx-rnn batch`."""

from __future__ import annotations

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn
from rich.table import Table
from rich.text import Text

from onnx_rnn.cli import flags
from onnx_rnn.cli.terminal import Terminal, plain
from onnx_rnn.commands.batch import command as running
from onnx_rnn.commands.batch.jobs import DEFAULT_MEMORY_LIMIT, DEFAULT_TIME_LIMIT
from onnx_rnn.commands.batch.outcomes import Batch, Outcome
from onnx_rnn.commands.batch.reports import REPORT_NAME
from onnx_rnn.commands.convert import DEFAULT_OPSET
from onnx_rnn.core.options import SourceOptions


@flags.command
def batch(
    terminal: Terminal,
    options: SourceOptions,
    source: Annotated[Path, typer.Argument(help="A folder to search for models, or a TOML manifest.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder for the ONNX files and the reports.")],
    workers: Annotated[int | None, typer.Option(help="Models at a time. By default, one a core, up to 8.")] = None,
    time_limit: Annotated[float, typer.Option(help="Seconds for each model.")] = DEFAULT_TIME_LIMIT,
    memory_limit: Annotated[float, typer.Option(help="GiB for each model.")] = DEFAULT_MEMORY_LIMIT,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")] = None,
    opset: Annotated[int, typer.Option(help="ONNX opset, 14 to 18.")] = DEFAULT_OPSET,
    require_canonical: Annotated[
        bool, typer.Option("--require-canonical", help="Refuse models that need a loop.")
    ] = False,
    streaming: flags.Streaming = False,
    data: flags.Data = None,
    seed: flags.Seed = 0,
    atol: flags.Atol = None,
    rtol: flags.Rtol = None,
    provider: flags.Providers = None,
) -> int:
    """Convert every model of a folder or a manifest. A rerun skips what is unchanged."""
    with _stopping_on_sigterm(), _progress(terminal) as progress:
        result = running.batch(
            source,
            output,
            options=options,
            opset=opset,
            require_canonical=require_canonical,
            streaming=streaming,
            data=data,
            seed=seed,
            atol=atol,
            rtol=rtol,
            providers=flags.provider_names(provider),
            workers=workers,
            time_limit=time_limit,
            memory_limit=memory_limit,
            scheduler=scheduler,
            verbose=True,  # the terminal decides where the workers' standard error goes
            progress=progress,
        )
    _show(terminal, result)
    terminal.document(batch=result)
    return result.exit_status


@contextmanager
def _stopping_on_sigterm() -> Iterator[None]:
    """`docker stop` and job schedulers get the same orderly end as Ctrl-C."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


@contextmanager
def _progress(terminal: Terminal) -> Iterator[Callable[[Outcome | None, int], None]]:
    """A bar on a terminal, and a line for each model in a log."""
    console = terminal.errors
    columns = ("Converting", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    with Progress(
        *columns,
        console=console,
        transient=True,
        disable=not console.is_terminal,
        redirect_stdout=False,
        redirect_stderr=False,
    ) as bar:
        task = bar.add_task("", total=None)

        def advance(outcome: Outcome | None, total: int) -> None:
            bar.update(task, total=total, advance=1 if outcome else 0)
            if outcome and (outcome.failed or not console.is_terminal):
                console.print(plain(f"[{bar.tasks[0].completed}/{total}]"), _status(outcome), plain(outcome.name))

        yield advance


def _status(outcome: Outcome) -> Text:
    word = "unchanged" if outcome.unchanged and outcome.status == "verified" else outcome.status
    return plain(word, "red" if outcome.failed else "green" if outcome.status == "verified" else "dim")


def _show(terminal: Terminal, result: Batch) -> None:
    table = Table(box=None, padding=(0, 2, 0, 0))
    for title in ("Model", "Status", "Error", "Result"):
        table.add_column(title, overflow="fold")
    for outcome in sorted(result.models, key=lambda outcome: outcome.failed):  # failures stay in view
        error = "" if outcome.max_error is None else f"{outcome.max_error:.1e}"
        warnings = sum(note.kind == "warning" for note in outcome.notes)
        summary = outcome.summary + (f" (warnings in the report: {warnings})" if warnings else "")
        table.add_row(plain(outcome.name), _status(outcome), error, plain(summary))
    terminal.results.print(table)
    terminal.line(plain("Models: ", "bold"), plain(f"{result.headline}, in {result.seconds:.0f} s"))
    terminal.line(plain("Reports:", "bold"), plain(f"{result.folder / REPORT_NAME}.html, .json and .xml"))
