"""The result of comparing an ONNX file with a reference."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Literal

from onnx_rnn.core.errors import DriftError, UnverifiedError, VerificationError
from onnx_rnn.core.notes import Note
from onnx_rnn.core.options import Tolerance
from onnx_rnn.gate.measures import Replacement, Score
from onnx_rnn.gate.reference import Evidence, KernelCounts, Kind

FORMAT_VERSION = 1

Status = Literal["pass", "drift", "unverified"]
EXIT_STATUSES: dict[Status, int] = {"pass": 0, "drift": 1, "unverified": 3}
VERDICTS: dict[Status, str] = {"pass": "Verified", "drift": "Drift", "unverified": "Not verified"}
WORSE = "Worse"
"""The verdict on a model that matches its reference, but may not replace the previous one."""
EVIDENCE: dict[Evidence, str] = {
    "gpu-original": "the unchanged model, run by TensorFlow on a GPU",
    "cpu-original": "the unchanged model, run by its own framework on a CPU",
    "cpu-rewritten": "the model rewritten in standard ops, on a CPU",
    "supplied": "the arrays that you supplied",
}


@dataclass(frozen=True)
class Comparison:
    """One output, one recurrent layer's sequence, or one head (an output before its last activation), on one probe."""

    name: str
    kind: Kind
    max_error: float
    excess: float
    """The largest error as a multiple of what the tolerance allows there."""
    mismatch: str | None = None
    """A difference of shape, type or finiteness, which no tolerance covers."""
    first_step: int | None = None
    """For a layer, the first step that is out of tolerance, counted in the order of running."""
    max_relative_error: float | None = None
    cosine: float | None = None
    top1_agreement: float | None = None
    """For an output with classes along its last axis, the share of positions at which the largest is the same."""
    step_errors: list[float] = field(default_factory=list)
    """For a layer, the largest error in each run of `step_stride` steps."""
    step_stride: int = 1
    is_rounding: bool = False
    """Whether a layer is accepted though just out of tolerance, because rounding does as much within a window."""

    JSON_PROPERTIES = ("agrees",)

    @property
    def agrees(self) -> bool:
        return self.mismatch is None and (self.excess <= 1 or self.is_rounding)


@dataclass(frozen=True)
class Exact:
    """How far each side is from the float64 evaluation of the node in which the drift starts."""

    provider_error: float
    reference_error: float


@dataclass(frozen=True)
class Placement:
    node: str
    op_type: str
    provider: str


@dataclass(frozen=True)
class ProviderRun:
    """Whether one provider or target ran the model, and where the recurrent nodes went."""

    name: str
    is_requested: bool
    ran: bool
    reason: str | None = None
    """Why it did not run."""
    is_software: bool = False
    options: dict[str, str] = field(default_factory=dict)
    placements: list[Placement] = field(default_factory=list)
    """Where each recurrent node or loop really ran."""
    fallback: str | None = None
    """What it left to the CPU that it was meant to run."""
    architecture: str | None = None
    """Of the processor that it ran on, such as "x86_64", "arm64" or "wasm32"."""
    is_emulated: bool = False

    @property
    def summary(self) -> str:
        if not self.ran:
            return f"not run: {self.reason}"
        places: dict[str, list[str]] = {}
        for placement in self.placements:
            places.setdefault(placement.provider, []).append(placement.node)
        parts = [f"{', '.join(nodes)} on {provider}" for provider, nodes in places.items()] or [self.fallback or ""]
        adapter = " on a software adapter, not a GPU" if self.is_software else ""
        machine = f" ({self.architecture}{', emulated' * self.is_emulated})" if self.architecture else ""
        return f"ran{adapter}{': ' if parts[0] else ''}{'; '.join(parts)}{machine}"


@dataclass(frozen=True)
class ProbeResult:
    """The verdict on one probe, on one provider."""

    probe: str
    status: Status
    comparisons: list[Comparison]
    windowed: list[Comparison] = field(default_factory=list)
    """The comparisons over short windows, made only if the model amplifies rounding. If there are any, they decide."""
    explanation: str | None = None
    provider: str = "cpu"
    culprit: Comparison | None = None
    """Where the drift starts."""
    exact: Exact | None = None

    @property
    def deciding(self) -> list[Comparison]:
        return self.windowed or self.comparisons


@dataclass(frozen=True)
class Power:
    """Which of the file's weight tensors the probes test. Each list holds the tensors' names."""

    exercised: list[str]
    """A change of 1% to any one of these would have been reported as drift."""
    untested: list[str]
    """These affect the results, but on the probes so little that such a change would have passed."""
    inert: list[str]
    """Even a drastic change to one of these moves no result."""

    JSON_PROPERTIES = ("summary",)

    @property
    def summary(self) -> str:
        total = len(self.exercised) + len(self.untested) + len(self.inert)
        return f"{len(self.exercised)} of {total} weight tensors are exercised"


@dataclass(frozen=True)
class Report:
    """How a model compared with its reference, on every provider and probe. `passed` is the verdict."""

    evidence: Evidence
    tolerance: Tolerance
    results: list[ProbeResult]
    notes: list[Note]
    providers: list[ProviderRun] = field(default_factory=list)
    tolerances: dict[str, Tolerance] = field(default_factory=dict)
    """The outputs and layers that have a tolerance of their own."""
    unmet: list[str] = field(default_factory=list)
    """What was asked for and could not be had, such as a provider or a GPU's evidence."""
    regressions: list[str] = field(default_factory=list)
    """Errors that have grown markedly since the baseline."""
    model: str = ""
    reference_device: str | None = None
    reference_versions: dict[str, str] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)
    power: Power | None = None
    """None unless the probes agree. It is not measured for a file that `optimize` has changed."""
    reference_kernels: KernelCounts = field(default_factory=dict)
    scores: list[Score] = field(default_factory=list)
    replacement: Replacement | None = None

    JSON_PROPERTIES = ("status", "max_error", "failure", "layer")

    @property
    def has_drifted(self) -> bool:
        return bool(self.regressions) or any(result.status == "drift" for result in self.results)

    @property
    def setbacks(self) -> list[str]:
        """Why the model may not replace the previous one."""
        return self.replacement.failures if self.replacement else []

    @property
    def status(self) -> Status:
        if self.has_drifted or self.setbacks:
            return "drift"
        return "pass" if {result.status for result in self.results} == {"pass"} and not self.unmet else "unverified"

    @property
    def verdict(self) -> str:
        return WORSE if self.setbacks and not self.has_drifted else VERDICTS[self.status]

    @property
    def passed(self) -> bool:
        return self.status == "pass"

    @property
    def max_error(self) -> float:
        """The largest error of any output, among the comparisons that decided."""
        return max((c.max_error for result in self.results for c in result.deciding if c.kind == "output"), default=0.0)

    @property
    def decisive(self) -> ProbeResult | None:
        """Of the results that set the status, the one whose trouble starts earliest in the model."""

        def depth(result: ProbeResult) -> float:
            names = [(c.kind, c.name) for c in result.comparisons]
            return names.index((result.culprit.kind, result.culprit.name)) if result.culprit else math.inf

        return min((r for r in self.results if r.status == self.status != "pass"), key=depth, default=None)

    @property
    def layer(self) -> str | None:
        """The first layer that differs from the reference, if one does."""
        culprit = self.decisive and self.decisive.culprit
        return culprit.name if culprit and culprit.kind == "layer" else None

    @property
    def failure(self) -> str | None:
        """What went wrong first, if anything did."""
        if result := self.decisive:
            provider = "" if result.provider == "cpu" else f" with {result.provider}"
            return f"On the probe '{result.probe}'{provider}, {result.explanation}"
        return next(iter([*self.regressions, *self.setbacks, *self.unmet]), None)

    def as_error(self, message: str, conversion: object = None) -> VerificationError:
        """The error to raise for a report that did not pass."""
        return (DriftError if self.status == "drift" else UnverifiedError)(message, conversion)

    @property
    def headline(self) -> str:
        passed = sum(result.status == "pass" for result in self.results)
        if not any(result.comparisons for result in self.results):
            return "nothing was compared"
        providers = dict.fromkeys(result.provider for result in self.results)
        counted = "probes" if len(providers) == 1 else f"runs of a probe on {' or '.join(providers)}"
        largest = f"{self.max_error:.1e}"
        whole = max((c.max_error for r in self.results for c in r.comparisons if c.kind == "output"), default=0.0)
        if whole > self.max_error:
            largest += f" as judged over windows, and {whole:.1e} over whole sequences"
        inner = (c for r in self.results if r.windowed for c in r.comparisons if c.kind != "output" and not c.agrees)
        if (inside := max((comparison.max_error for comparison in inner), default=0.0)) > whole:
            largest += f"; inside the model, the error over whole sequences reaches {inside:.1e}"
        return f"{passed} of {len(self.results)} {counted} agree; the largest error of an output is {largest}"
