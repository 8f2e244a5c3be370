"""Hash what we read, and write so that nothing is ever half-written."""

from __future__ import annotations

import hashlib
import os
import re
import stat
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from onnx_rnn.core.errors import RefusedError

STAGING_PREFIX = ".onnx-rnn-"
NOT_UTF8 = re.compile("[\ud800-\udfff]")
"""How Python spells the bytes of a file's name that it cannot decode."""


def digest(paths: Iterable[Path]) -> str:
    """One SHA-256 for the contents of a source's files. For a single file it equals `sha256sum`."""
    parts = []
    for path in paths:
        with reading(path), path.open("rb") as file:
            parts.append(hashlib.file_digest(file, "sha256").hexdigest())
    return parts[0] if len(parts) == 1 else hashlib.sha256("".join(parts).encode()).hexdigest()


def read_bounded(path: Path, limit: int) -> bytes:
    """The bytes of a regular file of at most `limit` bytes. A pipe or a device is refused, since it may never end."""
    with reading(path):
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise RefusedError(f"'{path}' is not a regular file. Check the path.")
        if status.st_size > limit:
            raise RefusedError(
                f"'{path}' is larger than the limit of {limit:,} bytes. Check that it is the right file."
            )
        return path.read_bytes()


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn a missing file or permission into a refusal that names `path`."""
    try:
        yield
    except OSError as error:
        raise RefusedError(f"Cannot read '{path}': {error.strerror}. Check the path and its permissions.") from error


@contextmanager
def staging_folder(target: Path) -> Iterator[Path]:
    """A scratch folder beside `target`, from which finished files can be renamed into place."""
    if NOT_UTF8.search(str(target.parent.absolute())):
        raise RefusedError(f"The folder of '{target}' is not named in UTF-8, as ONNX needs. Choose another path.")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(prefix=STAGING_PREFIX, dir=target.parent)
    except OSError as error:
        raise _cannot_write(target, error) from error
    with scratch as folder:
        yield Path(folder)


@contextmanager
def writing(target: Path) -> Iterator[None]:
    """Turn a full disk or a missing permission into a refusal that names `target`."""
    try:
        yield
    except OSError as error:
        raise _cannot_write(target, error) from error


def publish(finished: Path, target: Path) -> None:
    """Give a finished file its name, once its bytes are on the disk."""
    with writing(target):
        with finished.open("r+b") as file:
            os.fsync(file.fileno())
        finished.replace(target)


@contextmanager
def atomic_file(target: Path) -> Iterator[Path]:
    """A path to write to. It becomes `target` only if the block ends without an error."""
    with staging_folder(target) as folder:
        with writing(target):
            yield folder / target.name
        publish(folder / target.name, target)


def _cannot_write(target: Path, error: OSError) -> RefusedError:
    return RefusedError(f"Cannot write '{target}': {error.strerror or error}. Make room, or choose another path.")
