"""The gate as an assertion, for pytest or any other test runner."""

from __future__ import annotations

import warnings
from typing import Any

from onnx_rnn.commands.verify import verify
from onnx_rnn.core.options import PathLike
from onnx_rnn.core.text import printable
from onnx_rnn.gate.report import VERDICTS, Report
from onnx_rnn.gate.reports.tables import problems, worst_rows


def assert_verified(model: PathLike, reference: PathLike | None = None, **keywords: Any) -> Report:
    """Call `onnx_rnn.verify`, and fail on drift or if the model could not be verified as asked.

    If the model passes, the report's warnings are issued as Python warnings.
    """
    __tracebackhide__ = True  # pytest then points at the caller
    report = verify(model, reference, **keywords)
    warned = [note.text for note in report.notes if note.kind == "warning"]
    if not report.passed:
        lines = [f"{VERDICTS[report.status]}: {report.model}", *problems(report)]
        lines += ["  ".join(filter(None, row)) for agrees, row in worst_rows(report) if not agrees]
        lines += [f"Warning: {text}" for text in warned]
        raise AssertionError("\n".join(map(printable, lines)))
    for text in warned:
        warnings.warn(printable(f"{report.model}: {text}"), stacklevel=2)
    return report
