"""The gate as an assertion, for pytest or any other test runner."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from typing import Any, overload

from onnx_rnn.commands.verify.command import verify
from onnx_rnn.core.options import PathLike
from onnx_rnn.core.text import printable
from onnx_rnn.gate.report import EXIT_STATUSES, Report
from onnx_rnn.gate.reports.tables import worst_rows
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
        for text in result.warnings:
            warnings.warn(printable(f"{result.model}: {text}"), stacklevel=2)
    return found


def _explanation(result: ModelResult) -> list[str]:
    rows = worst_rows(result.report) if result.report else []
    return [
        f"{result.verdict}: {result.model}",
        *result.problems,
        *("  ".join(filter(None, row)) for agrees, row in rows if not agrees),
        *(f"Warning: {text}" for text in result.warnings),
    ]
