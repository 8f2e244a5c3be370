"""Run one model on another's probes, and judge each probe as `convert` would."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Literal, TypeVar

import numpy as np

from onnx_rnn.core.array import Array
from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.notes import Notes
from onnx_rnn.gate.judgement.drift import compare, describe
from onnx_rnn.gate.judgement.judge import judge, without_inconclusive
from onnx_rnn.gate.judgement.noise import may_be_rounding
from onnx_rnn.gate.layers.sequences import padded
from onnx_rnn.gate.reference import Probe, Reference
from onnx_rnn.gate.report import Comparison, ProbeResult, Report, Status
from onnx_rnn.gate.runner import Rejected, Runner
from onnx_rnn.gate.settings import Gate, Tolerances
from onnx_rnn.gate.two_models.pairing import Pair
from onnx_rnn.onnx_file.file import OnnxFile

Names = Mapping[str, str]
T = TypeVar("T")


@dataclass(frozen=True)
class Correspondence:
    """What a second model calls each input, output and layer of the first."""

    inputs: Names
    outputs: Names
    layers: Names

    def inverse(self) -> Correspondence:
        return Correspondence(*map(_inverse, (self.inputs, self.outputs, self.layers)))

    def renamed_tolerances(self, tolerances: Tolerances) -> Tolerances:
        return replace(tolerances, named=_renamed(tolerances.named, {**self.layers, **self.outputs}))


def _inverse(names: Names) -> Names:
    return {new: old for old, new in names.items()}


def _renamed(values: Mapping[str, T], names: Names) -> dict[str, T]:
    return {names[name]: value for name, value in values.items() if name in names}


def match_names(first: Sequence[str], second: Sequence[str]) -> dict[str, str]:
    """Match equal names. The rest are matched in order, if both lists have equally many left."""
    plain = {name.removesuffix(":0"): name for name in second}
    matched = {name: plain[name.removesuffix(":0")] for name in first if name.removesuffix(":0") in plain}
    rest = [name for name in first if name not in matched], [name for name in second if name not in matched.values()]
    matched |= dict(zip(*rest, strict=True)) if len(rest[0]) == len(rest[1]) else {}
    return {name: matched[name] for name in first if name in matched}


def correspond(first: Runner, second: Runner, pairs: Sequence[Pair]) -> Correspondence:
    """Match the two models' inputs, outputs and layers.

    A layer that skips padding is not matched with one that runs through it, since the model may discard those steps.
    """
    return Correspondence(
        match_names(*([spec.name for spec in side.specs] for side in (first, second))),
        match_names(first.outputs, second.outputs),
        {
            a.name: b.name
            for a, b in pairs
            if a and b and a.cell.state_sizes == b.cell.state_sizes and (a.padding == "none") == (b.padding == "none")
        },
    )


@dataclass(frozen=True)
class CrossCheck:
    """Runs `second` on the probes of `first`. Results are under the names of `first`."""

    first: Runner
    second: Runner
    second_as_onnx: Callable[[], OnnxFile]
    """Only an ONNX file can be judged over windows. This is called only if that is needed."""
    names: Correspondence
    tolerances: Tolerances
    notes: Notes

    def run(self, probes: Sequence[Probe]) -> tuple[list[ProbeResult], list[tuple[Probe, str]]]:
        """The results, and each probe that `second` rejects, with its reason."""
        results, rejected, doubtful = list[ProbeResult](), list[tuple[Probe, str]](), dict[int, Probe]()
        for probe in probes:
            try:
                result, probe = self._compare(probe)
            except Rejected as rejection:
                rejected.append((probe, str(rejection)))
                continue
            if result.status == "unverified":
                doubtful[len(results)] = probe
            results.append(result)
        if doubtful and not any(result.culprit for result in results):  # otherwise they differ, whatever these show
            for index, verdict in zip(doubtful, self._over_windows(list(doubtful.values())), strict=True):
                windowed = renamed_comparisons(verdict.deciding, self.names.inverse())
                results[index] = replace(
                    results[index], status=verdict.status, windowed=windowed, explanation=verdict.explanation
                )
        extreme = [p.name for index, p in doubtful.items() if p.is_extreme and results[index].status == "unverified"]
        return without_inconclusive(results, extreme, self.notes), rejected

    def _compare(self, probe: Probe) -> tuple[ProbeResult, Probe]:
        """The result, which is "unverified" if every error may be rounding, and the probe with its noise if needed."""
        back, dtypes = self.names.inverse(), {spec.name: spec.dtype for spec in self.second.specs}
        feed = {name: array.astype(dtypes[name]) for name, array in _renamed(probe.inputs, self.names.inputs).items()}
        theirs = self.second.run(probe.name, feed)
        comparisons = [
            *_compare_all("layer", _renamed(theirs.layers, back.layers), probe.layers, self.tolerances),
            *_compare_all("output", _renamed(theirs.outputs, back.outputs), probe.outputs, self.tolerances),
        ]
        if not (failed := [comparison for comparison in comparisons if not comparison.agrees]):
            return ProbeResult(probe.name, "pass", comparisons), probe
        if not probe.output_noise:
            (probe,) = self.first.with_noise([probe], 0)
        culprit = next((comparison for comparison in failed if not may_be_rounding(probe, comparison)), None)
        status: Status = "drift" if culprit else "unverified"
        explanation = f"{describe(culprit or failed[0])}."
        return ProbeResult(probe.name, status, comparisons, explanation=explanation, culprit=culprit), probe

    def judge_as_onnx(self, probes: Sequence[Probe], gate: Gate | None = None) -> Report:
        """Have the gate judge the ONNX form of `second` on these probes. The report has the names of `second`."""
        names = self.names.renamed_tolerances(self.tolerances)
        return judge(self.second_as_onnx(), supplied([_translated(p, self.names) for p in probes], names), gate)

    def _over_windows(self, probes: list[Probe]) -> list[ProbeResult]:
        try:
            report = self.judge_as_onnx(probes)
            reason = report.failure
        except RefusedError as error:
            report, reason = None, str(error)
        judged = {result.probe: result for result in report.results} if report else {}
        why = f"the models differ by no more than rounding moves either, and no closer look is possible: {reason}"
        if report and report.passed:
            self.notes.add(
                "info",
                f"The model amplifies rounding on these probes: {', '.join(judged)}. "
                "They were converted to ONNX and judged there, over short windows where needed, at the same tolerance.",
            )
        return [
            judged.get(probe.name) or ProbeResult(probe.name, "unverified", [], explanation=why) for probe in probes
        ]


def supplied(probes: list[Probe], tolerances: Tolerances) -> Reference:
    """Probes as a reference that carries these tolerances."""
    named = {name: asdict(tolerance) for name, tolerance in tolerances.named.items()}
    return Reference(probes, "supplied", "user", tolerances.general, tolerances=named)


def renamed_comparisons(comparisons: Sequence[Comparison], names: Correspondence) -> list[Comparison]:
    tables = {"layer": names.layers, "output": names.outputs, "head": names.outputs}
    return [replace(c, name=tables[c.kind].get(c.name, c.name)) for c in comparisons]


def _compare_all(
    kind: Literal["layer", "output"], actual: Mapping[str, Array], expected: Mapping[str, Array], tolerances: Tolerances
) -> list[Comparison]:
    comparisons = []
    for name in (name for name in expected if name in actual):
        one, other = actual[name], expected[name]
        if kind == "layer":
            if one.shape[1:] != other.shape[1:]:  # as when one model folds time into the batch
                continue
            one, other = padded(one, len(other)), padded(other, len(one))
        if other.dtype == np.float16 and one.dtype != np.float16:  # only the actual value may have been rounded
            one, other = other, one
        comparisons.append(compare(name, kind, one, other, tolerances.of(name)))
    return comparisons


def _translated(probe: Probe, names: Correspondence) -> Probe:
    return Probe(
        probe.name,
        _renamed(probe.inputs, names.inputs),
        _renamed(probe.outputs, names.outputs),
        _renamed(probe.layers, names.layers),
        _renamed(probe.output_noise, names.outputs),
        _renamed(probe.layer_noise, names.layers),
        is_extreme=probe.is_extreme,
    )
