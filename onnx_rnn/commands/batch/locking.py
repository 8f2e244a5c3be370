"""Keep two batches from writing to the same output folder."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from onnx_rnn.commands.batch.jobs import Job
from onnx_rnn.commands.batch.receipts import STATE_FOLDER
from onnx_rnn.core import files
from onnx_rnn.core.errors import RefusedError


@contextmanager
def sole_use_of(folder: Path, jobs: list[Job]) -> Iterator[None]:
    """Lock the output folder. At the end, delete what killed conversions left there, in this run or an earlier one."""
    import filelock  # here, so that other commands start sooner

    path = folder / STATE_FOLDER / "lock"
    with files.writing(folder):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    with ExitStack() as stack:
        try:
            stack.enter_context(filelock.FileLock(path, blocking=False, fallback_to_soft=False))
        except filelock.Timeout:
            raise RefusedError(f"Another batch is writing to '{folder}'. Wait for it, or choose another -o.") from None
        except OSError:
            pass  # some network file systems have no locks
        stack.callback(_delete_leftovers, {folder, path.parent, *((folder / job.output).parent for job in jobs)})
        yield


def _delete_leftovers(folders: set[Path]) -> None:
    for folder in folders:
        with suppress(OSError):
            for leftover in list(folder.glob(f"{files.STAGING_PREFIX}*")):
                shutil.rmtree(leftover, ignore_errors=True)
