"""Print results on standard output, and progress and errors on standard error. Hide the frameworks' logs."""

from __future__ import annotations

import json
import os
import sys
import traceback
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO

from rich.console import Console
from rich.table import Table
from rich.text import Text

from onnx_rnn.core.errors import OnnxRnnError, RefusedError, brief
from onnx_rnn.core.jsonable import jsonable
from onnx_rnn.core.text import printable

JSON_VERSION = 1
INTERRUPTED = 130
Cell = str | Text


def plain(text: object, style: str = "") -> Text:
    """Text to print as it is. Markup and terminal escapes in a user's names have no effect."""
    return Text(printable(text), style)


class Terminal:
    def __init__(self, out: TextIO, err: TextIO, as_json: bool) -> None:
        self.as_json = as_json
        self._out, self._document = out, dict[str, Any]()
        self.errors = Console(file=err, soft_wrap=True)
        self.results = Console(file=out, quiet=as_json, width=None if out.isatty() else 160)

    def progress(self, step: str) -> None:
        self.errors.print(plain(f"{step} ...", "dim"))

    def line(self, *parts: Text) -> None:
        self.results.print(*parts, soft_wrap=True)

    def table(self, titles: Sequence[str], rows: Iterable[Sequence[Cell]], right: Collection[str] = ()) -> None:
        """Print a table, unless it has no rows. The columns whose titles are in `right` are aligned to the right."""
        table = Table(box=None, padding=(0, 2, 0, 0))
        for title in titles:
            table.add_column(title, justify="right" if title in right else "left", overflow="fold")
        for row in rows:
            table.add_row(*(cell if isinstance(cell, Text) else plain(cell) for cell in row))
        if table.row_count:
            self.results.print(table)

    def document(self, **parts: Any) -> None:
        """Add to what --json prints."""
        self._document |= jsonable(parts)

    def fail(self, message: str) -> None:
        self.errors.print(plain("error:", "bold red"), plain(message))
        self.document(error=message)

    def finish(self, exit_status: int) -> None:
        if self.as_json:
            print(
                json.dumps({"version": JSON_VERSION, "exit_status": exit_status, **self._document}, indent=2),
                file=self._out,
            )


def guarded(work: Callable[[Terminal], int], *, as_json: bool, verbose: bool) -> int:
    """Run a command, and turn whatever happens into a message and an exit status."""
    with _own_streams(verbose) as (out, err):
        terminal = Terminal(out, err, as_json)
        try:
            status = work(terminal)
        except KeyboardInterrupt:
            terminal.fail("Interrupted. Files that were already there are unchanged.")
            status = INTERRUPTED
        except Exception as error:
            if verbose:
                traceback.print_exc(file=err)
            status = _explain(terminal, error)
        terminal.finish(status)
    return status


def _explain(terminal: Terminal, error: Exception) -> int:
    if isinstance(error, MemoryError):
        error = RefusedError(
            "There is not enough memory for this model. Use a machine with more, or a smaller --shape."
        )
    if isinstance(error, OnnxRnnError) and error.exit_status != OnnxRnnError.exit_status:
        terminal.fail(str(error))
        return error.exit_status
    terminal.fail(
        f"This is a fault in onnx-rnn. {type(error).__name__}: "
        f"{brief(error)} Please report it, with the output of --verbose."
    )
    return OnnxRnnError.exit_status


@contextmanager
def _own_streams(verbose: bool) -> Iterator[tuple[TextIO, TextIO]]:
    """The real streams. Whatever else writes, in Python or in C++, goes to standard error if verbose, or nowhere."""
    out, err = sys.stdout, sys.stderr
    with ExitStack() as stack:
        sink = stack.enter_context(open(os.devnull, "w", encoding="utf-8", errors="replace"))
        if out is sys.__stdout__ and err is sys.__stderr__:  # otherwise a caller is capturing them
            out, err = (stack.enter_context(_duplicate(stream)) for stream in (sys.stdout, sys.stderr))
            for number, original in ((1, out), (2, err)):
                stack.callback(os.dup2, original.fileno(), number)
                os.dup2((err if verbose else sink).fileno(), number)
        stack.enter_context(redirect_stdout(err if verbose else sink))
        stack.enter_context(redirect_stderr(err if verbose else sink))
        yield out, err


def _duplicate(stream: TextIO) -> TextIO:
    stream.flush()
    return os.fdopen(os.dup(stream.fileno()), "w", buffering=1, encoding=stream.encoding, errors="backslashreplace")
