"""The result of verifying several models."""

from __future__ import annotations

from dataclasses import dataclass

from onnx_rnn.gate.report import Report
from onnx_rnn.gate.reports.tables import problems

FAILED = "Failed"
_ERRORS = {1: "Drift", 2: "Refused", 3: "Not verified", 4: "Fault"}
_WORST_FIRST = (4, 1, 2, 3, 0)


@dataclass(frozen=True)
class ModelResult:
    """What became of one of the models. It has no `report` if an error stopped its check."""

    model: str
    exit_status: int
    failure: str | None
    report: Report | None = None

    @property
    def passed(self) -> bool:
        return self.exit_status == 0

    @property
    def verdict(self) -> str:
        return self.report.verdict if self.report else _ERRORS[self.exit_status]

    @property
    def problems(self) -> list[str]:
        return problems(self.report) if self.report else [self.failure or ""]

    @property
    def warnings(self) -> list[str]:
        return [note.text for note in self.report.notes if note.kind == "warning"] if self.report else []


@dataclass(frozen=True)
class Verdict:
    """One verdict on several models. `passed` is true only if every one of them did."""

    models: list[ModelResult]

    JSON_PROPERTIES = ("passed", "failure")

    @property
    def exit_status(self) -> int:
        return min((result.exit_status for result in self.models), key=_WORST_FIRST.index)

    @property
    def passed(self) -> bool:
        return self.exit_status == 0

    @property
    def verdict(self) -> str:
        return "Verified" if self.passed else FAILED

    @property
    def headline(self) -> str:
        return f"{sum(result.passed for result in self.models)} of {len(self.models)} models passed"

    @property
    def failure(self) -> str | None:
        """What went wrong first in each model that did not pass."""
        return " ".join(f"{result.model}: {result.failure}" for result in self.models if not result.passed) or None
