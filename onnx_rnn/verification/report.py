"""The result of comparing an ONNX file with a reference."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from onnx_rnn.notes import Note
from onnx_rnn.options import Tolerance
from onnx_rnn.verification.reference import Evidence

Status = Literal["pass", "drift", "unverified"]
EXIT_STATUSES: dict[Status, int] = {"pass": 0, "drift": 1, "unverified": 3}


@dataclass(frozen=True)
class Comparison:
    """One output, or one recurrent layer's sequence, on one probe."""

    name: str
    kind: Literal["output", "layer"]
    max_error: float
    excess: float
    """The largest error as a multiple of what the tolerance allows there."""
    mismatch: str | None = None
    """A difference of shape, type or finiteness, which no tolerance covers."""
    first_step: int | None = None
    """For a layer, the first step that is out of tolerance, counted in the order of running."""

    @property
    def agrees(self) -> bool:
        return self.mismatch is None and self.excess <= 1


@dataclass(frozen=True)
class ProbeResult:
    probe: str
    status: Status
    comparisons: list[Comparison]
    windowed: list[Comparison] = field(default_factory=list)
    """Where the original amplifies rounding on this probe: the comparisons over short windows, which decide."""
    explanation: str | None = None

    @property
    def deciding(self) -> list[Comparison]:
        return self.windowed or self.comparisons


@dataclass(frozen=True)
class Report:
    evidence: Evidence
    tolerance: Tolerance
    results: list[ProbeResult]
    notes: list[Note]

    JSON_PROPERTIES = ("status", "max_error", "failure")

    @property
    def status(self) -> Status:
        statuses = {result.status for result in self.results}
        return "drift" if "drift" in statuses else "pass" if statuses == {"pass"} else "unverified"

    @property
    def passed(self) -> bool:
        return self.status == "pass"

    @property
    def max_error(self) -> float:
        """The largest error of any output, among the comparisons that decided."""
        return max((c.max_error for result in self.results for c in result.deciding if c.kind == "output"), default=0.0)

    @property
    def failure(self) -> str | None:
        """What went wrong first, if anything did."""
        failed = (result for result in self.results if result.status == self.status != "pass")
        return next((f"On the probe '{result.probe}', {result.explanation}" for result in failed), None)
