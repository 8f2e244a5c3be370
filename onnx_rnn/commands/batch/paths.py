"""Show paths relative to the folder where the batch was started, so that they hold in any copy of that folder."""

from __future__ import annotations

import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from onnx_rnn.commands.batch.jobs import Job
from onnx_rnn.core.options import PathLike


def relative(path: PathLike) -> str:
    """The path from the current folder, in a form that no command takes for a flag."""
    shown = os.path.join(os.path.realpath(Path(path).parent), Path(path).name)  # ".." after a link cannot be cancelled
    with suppress(ValueError):  # on Windows, no relative path leads to another drive
        shown = os.path.relpath(shown)
    return os.path.join(os.curdir, shown) if shown.startswith("-") else shown


def shortener(paths: Iterable[Path], jobs: Iterable[Job]) -> Callable[[str], str]:
    """A function that makes the absolute paths in a message relative, if they share a folder with a known one.

    Those are `paths`, the jobs' files, and the places that frameworks name in their errors.
    """
    known = {Path.cwd(), Path(tempfile.gettempdir()), Path(sys.prefix), *paths}
    for job in jobs:
        options = job.settings.options
        given = (job.source, job.settings.data, options.weights, options.custom_objects, options.script)
        known |= {Path(path).parent for path in given if isinstance(path, str | os.PathLike)}
    known = {form for path in known for form in (path.absolute(), Path(os.path.realpath(path)))}
    starts = {}
    for folder in {folder for path in known for folder in (path, *path.parents) if folder != folder.parent}:
        long, short = f"{folder}{os.sep}", os.path.join(relative(os.path.realpath(folder)), "")
        starts[long] = short
        if "'" in long:  # a message may hold a command, in which the path is quoted
            starts[long.replace("'", "'\"'\"'")] = short.replace("'", "'\"'\"'")
    longest_first = "|".join(map(re.escape, sorted(starts, key=len, reverse=True)))
    pattern = re.compile(rf"(?<![\w./-])({longest_first})(?=(.?))")

    def shortened(match: re.Match[str]) -> str:
        start = starts[match[1]]
        return "" if start == os.curdir + os.sep and match[2] != "-" else start

    return lambda text: pattern.sub(shortened, text)
