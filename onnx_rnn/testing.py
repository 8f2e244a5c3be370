"""The gate as an assertion, for pytest or any other test runner."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from typing import Any, overload

from onnx_rnn.commands.verify.command import verify
from onnx_rnn.core.options import PathLike
from onnx_rnn.core.text import printable
from onnx_rnn.gate.report import EXIT_STATUSES, Report
from onnx_rnn.gate.reports.tables import problems, worst_rows
from onnx_rnn.gate.verdict import ModelResult, Verdict


@overload
def assert_verified(model: PathLike, reference: PathLike | None = None, **keywords: Any) -> Report: ...
@overload
def assert_verified(model: Iterable[PathLike] | None = None, reference: None = None, **keywords: Any) -> Verdict: ...
def assert_verified(model: Any = None, reference: PathLike | None = None, **keywords: Any) -> Report | Verdict:
    """Call `onnx_rnn.verify`, and fail if a model has drifted, is worse, or could not be verified as asked.

    If all pass, the reports' warnings are issued as Python warnings.
    """
    __tracebackhide__ = True  # pytest then points at the caller
    found: Report | Verdict = verify(model, reference, **keywords)
    if isinstance(found, Verdict):
        results = found.models
    else:
        results = [ModelResult(found.model, EXIT_STATUSES[found.status], found.failure, found)]
    if lines := [line for result in results if not result.passed for line in _explanation(result)]:
        raise AssertionError("\n".join(map(printable, lines)))
    for result in results:
        for text in _warnings(result):
            warnings.warn(printable(f"{result.model}: {text}"), stacklevel=2)
    return found


def _warnings(result: ModelResult) -> list[str]:
    return [note.text for note in result.report.notes if note.kind == "warning"] if result.report else []


def _explanation(result: ModelResult) -> list[str]:
    lines = [f"{result.verdict}: {result.model}"]
    if not result.report:
        return [*lines, result.failure or ""]
    lines += problems(result.report)
    lines += ["  ".join(filter(None, row)) for agrees, row in worst_rows(result.report) if not agrees]
    return lines + [f"Warning: {text}" for text in _warnings(result)]
