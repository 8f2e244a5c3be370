"""Write a report in the format that a file's ending names."""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path

from onnx_rnn.core import files
from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.jsonable import jsonable
from onnx_rnn.gate.report import EXIT_STATUSES, FORMAT_VERSION, VERDICTS, WORSE, Report
from onnx_rnn.gate.reports.html import to_html
from onnx_rnn.gate.reports.junit import to_junit
from onnx_rnn.gate.reports.markdown import to_markdown
from onnx_rnn.gate.verdict import FAILED, Verdict

FORMAT = "onnx-rnn report"


def to_json(report: Report | Verdict) -> str:
    if isinstance(report, Verdict):
        body = {"exit_status": report.exit_status, "verdict": jsonable(report)}
    else:
        body = {"exit_status": EXIT_STATUSES[report.status], "report": jsonable(report)}
    return json.dumps({"format": FORMAT, "version": FORMAT_VERSION} | body, indent=1, allow_nan=False) + "\n"


_WRITERS: dict[str, Callable[[Report | Verdict], str]] = {
    ".json": to_json,
    ".xml": to_junit,
    ".md": to_markdown,
    ".html": to_html,
}


def is_report(path: Path) -> bool:
    """Whether a file starts like a report in one of our formats."""
    starts = [f'"format": "{FORMAT}"', '<testsuites name="onnx-rnn"']
    starts += [
        f"{heading}{verdict}: " for heading in ("### ", "<title>") for verdict in (*VERDICTS.values(), WORSE, FAILED)
    ]
    with files.reading(path), path.open("rb") as file:
        head = file.read(512)
    return any(start.encode() in head for start in starts)


def check_report_path(path: Path) -> None:
    if path.suffix.lower() not in _WRITERS or path.is_dir():
        raise RefusedError(f"--report '{path}' names no format. Give a file that ends in {', '.join(_WRITERS)}.")


def write_report(report: Report | Verdict, path: Path) -> None:
    text = _WRITERS[path.suffix.lower()](report)
    with files.atomic_file(path) as staged:
        staged.write_text(text, encoding="utf-8")
