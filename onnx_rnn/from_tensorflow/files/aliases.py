"""Make a file readable under a second name, for a library that cannot open it under its own."""

from __future__ import annotations

import shutil
from contextlib import suppress
from pathlib import Path

from onnx_rnn.core import files


def make_alias(path: Path, alias: Path) -> Path:
    """Link `alias` to `path`, or copy the file if neither kind of link can be made.

    A symbolic link needs a privilege on Windows, and a hard link needs both names on one disk.
    """
    for link_to in (alias.symlink_to, alias.hardlink_to):
        with suppress(OSError, NotImplementedError):
            link_to(path.resolve())
            return alias
    with files.reading(path), path.open("rb") as original, files.writing(alias), alias.open("xb") as copy:
        shutil.copyfileobj(original, copy)
    return alias
