"""Hash what we read, and write so that nothing is ever half-written."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import stat
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from onnx_rnn.core.errors import RefusedError

STAGING_PREFIX = ".onnx-rnn-"
_LOCK_NAME = ".in-use"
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
    with scratch as folder, ExitStack() as locks:
        with suppress(OSError):  # some network file systems have no locks
            locks.enter_context(_lock(Path(folder)))
        _delete_abandoned(target.parent)
        yield Path(folder)


def _lock(folder: Path) -> AbstractContextManager[object]:
    """Held while a staging folder is in use. The system releases it if its process is killed."""
    import filelock  # here, so that commands which write nothing start sooner

    return filelock.FileLock(folder / _LOCK_NAME, blocking=False, fallback_to_soft=False)


def _delete_abandoned(parent: Path) -> None:
    """Delete the staging folders that killed runs have left."""
    for lock_file in parent.glob(f"{STAGING_PREFIX}*/{_LOCK_NAME}"):
        with suppress(OSError):  # which includes finding it locked
            if time.time() - lock_file.stat().st_mtime > 1:  # the owner of a new one may not have locked it yet
                with _lock(lock_file.parent):
                    pass
                shutil.rmtree(lock_file.parent)


def refuse_special_file(target: Path) -> None:
    """Giving a finished file the name of a pipe or a device would replace that, and not write to it."""
    if os.path.exists(target) and not (os.path.isfile(target) or os.path.isdir(target)):
        raise RefusedError(f"'{target}' is not a regular file, so it will not be replaced. Give the name of a file.")


@contextmanager
def writing(target: Path) -> Iterator[None]:
    """Turn a full disk or a missing permission into a refusal that names `target`."""
    try:
        yield
    except OSError as error:
        raise _cannot_write(target, error) from error


def publish(finished: Path, target: Path) -> None:
    """Give a finished file its name, once its bytes are on the disk."""
    refuse_special_file(target)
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
