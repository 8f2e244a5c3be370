"""Skip the models that an earlier run has already converted.

Each success leaves a receipt with hashes of what was read and written. The receipt is written last, so a run can be
killed at any moment and resumed.
"""

from __future__ import annotations

import hashlib
import json
import os
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from pydantic import TypeAdapter

from onnx_rnn.commands.batch.jobs import Job, fingerprint, written_files
from onnx_rnn.commands.batch.outcomes import Outcome
from onnx_rnn.commands.batch.workers import Worker
from onnx_rnn.core import files, limits
from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.notes import OUTSIDE_VOCABULARY, Note

STATE_FOLDER = ".batch"
FORMAT_VERSION = 1


@dataclass(frozen=True)
class _Receipt:
    version: int
    fingerprint: str
    """Of the source's files and the settings."""
    files: dict[str, str]
    """The SHA-256 of each file that was written, by name."""
    outcome: Outcome


def settle(job: Job, worker: Worker) -> Outcome:
    """Convert a model, unless its receipt shows no change. A failure leaves no receipt, so it is tried again."""
    try:
        current = fingerprint(job)
        outcome = _remembered(job, current)
        if outcome is None:
            outcome = worker.convert(job)
            is_covered = not any(note.text.endswith(OUTSIDE_VOCABULARY) for note in outcome.notes)  # by the fingerprint
            if is_covered and not outcome.failed and fingerprint(job) == current:  # it may have been replaced meanwhile
                _remember(job, current, outcome)
    except RefusedError as error:
        outcome = Outcome.of_refusal(job.name, error)
    except OSError as error:
        outcome = Outcome(job.name, "refused", f"Cannot read '{error.filename}': {error.strerror}. Check the file.")
    except Exception as error:  # even a bug in onnx-rnn must not stop the other models
        outcome = Outcome.of_fault(job.name, error)
    if outcome.status != "verified" and os.path.isfile(job.folder / job.output):
        stale = Note("warning", f"'{job.output}' is from an earlier run, and was left as it was.")
        outcome = replace(outcome, notes=[*outcome.notes, stale])
    return outcome


def _path(job: Job) -> Path:
    return job.folder / STATE_FOLDER / f"{hashlib.sha256(os.fsencode(job.output)).hexdigest()}.json"


def _written(job: Job) -> dict[str, str]:
    paths = written_files(job.folder / job.output)
    return {path.name: files.digest([path]) for path in paths if path.is_file()}


def _remembered(job: Job, current: str) -> Outcome | None:
    """The earlier outcome, or None if the receipt is missing, damaged or out of date."""
    try:
        receipt = TypeAdapter(_Receipt).validate_python(json.loads(files.read_bounded(_path(job), limits.CONFIG_BYTES)))
        if (receipt.version, receipt.fingerprint, receipt.files) != (FORMAT_VERSION, current, _written(job)):
            return None
    except (RefusedError, ValueError, RecursionError):
        return None
    return replace(receipt.outcome, name=job.name, unchanged=True)


def _remember(job: Job, current: str, outcome: Outcome) -> None:
    with files.atomic_file(_path(job)) as path:
        path.write_text(json.dumps(asdict(_Receipt(FORMAT_VERSION, current, _written(job), outcome))))
