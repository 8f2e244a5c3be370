"""Remember what is done. A receipt is written after the files that it vouches for, so a run may die at any moment."""

from __future__ import annotations

import glob
import hashlib
import json
import os
from dataclasses import asdict, replace
from pathlib import Path

from onnx_rnn.commands.batch.jobs import Job, fingerprint
from onnx_rnn.commands.batch.outcomes import Outcome
from onnx_rnn.commands.batch.workers import Worker
from onnx_rnn.core import files, limits
from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.notes import Note
from onnx_rnn.gate.reference import reference_path

STATE_FOLDER = ".batch"
FORMAT_VERSION = 1


def settle(job: Job, worker: Worker) -> Outcome:
    """Convert a model, unless its receipt still holds. A failure leaves no receipt, so it is tried again."""
    try:
        current = fingerprint(job)
        outcome = _remembered(job, current)
        if outcome is None:
            outcome = worker.convert(job)
            if not outcome.failed and fingerprint(job) == current:  # the source may have been replaced meanwhile
                _remember(job, current, outcome)
    except RefusedError as error:
        outcome = Outcome(job.name, "refused", str(error))
    except OSError as error:
        outcome = Outcome(job.name, "refused", f"Cannot read '{error.filename}': {error.strerror}. Check the file.")
    except Exception as error:  # even a fault of ours costs only this model
        outcome = Outcome.of_fault(job.name, error)
    if outcome.status != "verified" and os.path.isfile(job.folder / job.output):
        stale = Note("warning", f"'{job.output}' is from an earlier run, and was left as it was.")
        outcome = replace(outcome, notes=[*outcome.notes, stale])
    return outcome


def _path(job: Job) -> Path:
    return job.folder / STATE_FOLDER / f"{hashlib.sha256(os.fsencode(job.output)).hexdigest()}.json"


def _written(job: Job) -> dict[str, str]:
    model = job.folder / job.output
    paths = (model, reference_path(model), *model.parent.glob(f"{glob.escape(model.name)}.*.data"))
    return {path.name: files.digest([path]) for path in paths if path.is_file()}


def _remembered(job: Job, current: str) -> Outcome | None:
    try:
        receipt = json.loads(files.read_bounded(_path(job), limits.CONFIG_BYTES))
        if (receipt["version"], receipt["fingerprint"], receipt["files"]) != (FORMAT_VERSION, current, _written(job)):
            return None
        return replace(Outcome.from_json(receipt["outcome"]), name=job.name, unchanged=True)
    except (RefusedError, ValueError, KeyError, TypeError, RecursionError):
        return None


def _remember(job: Job, current: str, outcome: Outcome) -> None:
    receipt = {"version": FORMAT_VERSION, "fingerprint": current, "files": _written(job), "outcome": asdict(outcome)}
    with files.atomic_file(_path(job)) as path:
        path.write_text(json.dumps(receipt))
