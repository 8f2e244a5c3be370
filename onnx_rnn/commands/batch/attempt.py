"""Convert one job in this process, and describe whatever happens as an outcome."""

from __future__ import annotations

import math
import os
from pathlib import Path

from onnx_rnn.commands.batch.jobs import Job, page_path
from onnx_rnn.commands.batch.outcomes import Outcome, Status
from onnx_rnn.commands.convert import Conversion, convert
from onnx_rnn.core.errors import DriftError, RefusedError, VerificationError
from onnx_rnn.core.notes import Note
from onnx_rnn.core.refusals import NoModelError
from onnx_rnn.from_tensorflow.files.finding import is_named_as_model
from onnx_rnn.gate.report import Report
from onnx_rnn.gate.reports.writing import is_report, write_report


def attempt(job: Job) -> Outcome:
    arguments = {name: value for name, value in vars(job.settings).items() if not name.endswith("_limit")}
    arguments["timeout"] = job.settings.time_limit
    try:
        return _described(job, "verified", None, convert(job.source, job.folder / job.output, **arguments))
    except VerificationError as error:
        return _described(job, "drift" if isinstance(error, DriftError) else "unverified", str(error), error.conversion)
    except RefusedError as error:
        if job.found_in and isinstance(error, NoModelError) and not is_named_as_model(job.source):
            return Outcome(job.name, "ignored", str(error))
        return Outcome.of_refusal(job.name, error)
    except MemoryError:
        return over_memory(job)
    except Exception as error:
        return Outcome.of_fault(job.name, error)


def over_memory(job: Job) -> Outcome:
    limit = job.settings.memory_limit
    return Outcome(
        job.name, "memory", f"It needs more than {limit:g} GiB of memory. If it is sound, raise --memory-limit."
    )


def _described(job: Job, status: Status, message: str | None, conversion: Conversion | None) -> Outcome:
    if conversion is None:
        return Outcome(job.name, status, message)
    report, notes = conversion.report, [*job.notes, *conversion.notes]
    page = report and _write_page(report, conversion.path, notes)
    return Outcome(
        job.name,
        status,
        message,
        conversion.path.relative_to(job.folder).as_posix(),
        conversion.source_format,
        conversion.producer,
        report.evidence if report else None,
        report.max_error if report and math.isfinite(report.max_error) else None,
        conversion.layers,
        notes,
        not_run=[run.name for run in report.providers if not run.ran and run.name in job.settings.targets]
        if report
        else [],
        page=page.relative_to(job.folder).as_posix() if page else None,
    )


def _write_page(report: Report, model: Path, notes: list[Note]) -> Path | None:
    """Write the report beside the model, unless a file of the user's has its name. `notes` then gets the reason."""
    page = page_path(model)
    try:
        if os.path.lexists(page) and not (page.is_file() and is_report(page)):
            raise RefusedError(f"'{page.name}' is not a report of onnx-rnn, so it was left as it is. Move it away.")
        write_report(report, page)
    except RefusedError as error:
        notes.append(Note("warning", f"The drift plots were not written. {error}"))
        return None
    return page
