"""`onnx-rnn batch`."""

from __future__ import annotations

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn
from rich.text import Text

import onnx_rnn
from onnx_rnn.cli.command import command
from onnx_rnn.cli.terminal import Cell, Terminal, plain
from onnx_rnn.commands.batch.next_steps import STEPS, by_next_step
from onnx_rnn.commands.batch.outcomes import Batch, Outcome
from onnx_rnn.commands.batch.reports import REPORT_NAME


@command(onnx_rnn.batch)
def batch(
    terminal: Terminal,
    source: Annotated[Path, typer.Argument(help="A folder to search for models, or a TOML manifest.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder for the ONNX files and the reports.")],
    workers: Annotated[int | None, typer.Option(help="Models at a time. By default, one a core, up to 8.")] = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")] = None,
    **keywords: Any,
) -> int:
    """Convert every model of a folder or a manifest. A rerun skips what is unchanged."""
    with _stopping_on_sigterm(), _progress(terminal) as progress:
        # With `verbose`, the workers write to our standard error, and the terminal decides where that goes.
        result = onnx_rnn.batch(
            source, output, workers=workers, scheduler=scheduler, verbose=True, progress=progress, **keywords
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


def _row(outcome: Outcome) -> list[Cell]:
    error = "" if outcome.max_error is None else f"{outcome.max_error:.1e}"
    warnings = sum(note.kind == "warning" for note in outcome.notes)
    summary = outcome.summary + (f" (warnings in the report: {warnings})" if warnings else "")
    return [outcome.name, _status(outcome), error, summary]


def _show(terminal: Terminal, result: Batch) -> None:
    failures_last = sorted(result.models, key=lambda outcome: outcome.failed)  # there, they stay in view
    terminal.table(("Model", "Status", "Error", "Result"), map(_row, failures_last))
    for step, models in by_next_step(result):
        if models[0].failed:
            terminal.line(plain(f"{STEPS[step].title}.", "bold"), plain(STEPS[step].advice))
            for outcome in models:
                terminal.line(plain(f"  {outcome.command}"))
    if others := sum(kind.count for kind in result.other_files):
        terminal.line(plain("Other files:", "bold"), plain(f"{others:,}, in no format of a model. See the page."))
    terminal.line(plain("Models: ", "bold"), plain(f"{result.headline}, in {result.seconds:.0f} s"))
    terminal.line(plain("Reports:", "bold"), plain(f"{result.folder / REPORT_NAME}.html, .json and .xml"))
