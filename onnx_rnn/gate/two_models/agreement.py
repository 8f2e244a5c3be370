"""Run one model on another's probes, and judge each probe as `convert` would."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeVar

import numpy as np

from onnx_rnn.core.array import Array
from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.notes import Notes
from onnx_rnn.core.options import Tolerance
from onnx_rnn.gate.judgement.drift import compare, describe
from onnx_rnn.gate.judgement.judge import judge
from onnx_rnn.gate.judgement.verdicts import NOISE_FACTOR
from onnx_rnn.gate.layers.reading import padded
from onnx_rnn.gate.reference import Probe, Reference
from onnx_rnn.gate.report import Comparison, ProbeResult
from onnx_rnn.gate.two_models.pairing import Pair
from onnx_rnn.gate.two_models.sides import CannotRun, ProbingSide, Side

Names = Mapping[str, str]
T = TypeVar("T")


@dataclass(frozen=True)
class Correspondence:
    """For names of one model, the other's."""

    inputs: Names
    outputs: Names
    layers: Names

    def inverse(self) -> Correspondence:
        return Correspondence(*map(_inverse, (self.inputs, self.outputs, self.layers)))


def _inverse(names: Names) -> Names:
    return {new: old for old, new in names.items()}


def _renamed(values: Mapping[str, T], names: Names) -> dict[str, T]:
    return {names[name]: value for name, value in values.items() if name in names}


def match_names(first: Sequence[str], second: Sequence[str]) -> dict[str, str]:
    """Equal names, and the others in order if there are equally many."""
    plain = {name.removesuffix(":0"): name for name in second}
    matched = {name: plain[name.removesuffix(":0")] for name in first if name.removesuffix(":0") in plain}
    rest = [name for name in first if name not in matched], [name for name in second if name not in matched.values()]
    matched |= dict(zip(*rest, strict=True)) if len(rest[0]) == len(rest[1]) else {}
    return {name: matched[name] for name in first if name in matched}


def correspond(first: Side, second: Side, pairs: Sequence[Pair]) -> Correspondence:
    """A layer that skips padding is not held against one that runs through it, since the model may discard that."""
    return Correspondence(
        match_names(*([spec.name for spec in side.specs] for side in (first, second))),
        match_names(first.outputs, second.outputs),
        {
            a.name: b.name
            for a, b in pairs
            if a and b and a.cell.state_sizes == b.cell.state_sizes and (a.padding == "none") == (b.padding == "none")
        },
    )


def cross_check(
    first: ProbingSide, probes: Sequence[Probe], second: Side, names: Correspondence, tolerance: Tolerance, notes: Notes
) -> tuple[list[ProbeResult], dict[str, str]]:
    """The results, under the names of `first`, and the probes that `second` does not take, with its reasons."""
    results, declined, doubtful = list[ProbeResult](), dict[str, str](), dict[int, Probe]()
    back, dtypes = names.inverse(), {spec.name: spec.dtype for spec in second.specs}
    for probe in probes:
        feed = {name: array.astype(dtypes[name]) for name, array in _renamed(probe.inputs, names.inputs).items()}
        try:
            theirs = second.run(probe.name, feed)
        except CannotRun as error:
            declined[probe.name] = str(error)
            continue
        comparisons = [
            *_compare_all("layer", _renamed(theirs.layers, back.layers), probe.layers, tolerance),
            *_compare_all("output", _renamed(theirs.outputs, back.outputs), probe.outputs, tolerance),
        ]
        failed = [comparison for comparison in comparisons if not comparison.agrees]
        probe = first.with_noise(probe) if failed else probe
        culprit = next((comparison for comparison in failed if not _may_be_rounding(probe, comparison)), None)
        if failed and not culprit:
            doubtful[len(results)] = _translated(probe, names)
        explanation = f"{describe(culprit or failed[0])}." if failed else None
        status: Literal["pass", "drift"] = "drift" if failed else "pass"
        results.append(ProbeResult(probe.name, status, comparisons, explanation=explanation, culprit=culprit))
    if doubtful and any(result.culprit for result in results):  # they differ, whatever these would show
        results = [replace(r, status="unverified") if index in doubtful else r for index, r in enumerate(results)]
    elif doubtful:
        verdicts = _over_windows(list(doubtful.values()), second, tolerance, notes)
        for index, verdict in zip(doubtful, verdicts, strict=True):
            windowed = renamed_comparisons(verdict.windowed or verdict.comparisons, back)
            results[index] = replace(
                results[index], status=verdict.status, windowed=windowed, explanation=verdict.explanation
            )
    return results, declined


def renamed_comparisons(comparisons: Sequence[Comparison], names: Correspondence) -> list[Comparison]:
    tables = {"layer": names.layers, "output": names.outputs}
    return [replace(c, name=tables[c.kind].get(c.name, c.name)) for c in comparisons]


def _compare_all(
    kind: Literal["layer", "output"], actual: Mapping[str, Array], expected: Mapping[str, Array], tolerance: Tolerance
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
        comparisons.append(compare(name, kind, one, other, tolerance))
    return comparisons


def _may_be_rounding(probe: Probe, comparison: Comparison) -> bool:
    noises = [probe.layer_noise.get(comparison.name, 0.0)]
    if comparison.kind == "output":
        noises = [probe.output_noise.get(comparison.name, 0.0), *probe.layer_noise.values()]
    return comparison.mismatch is None and comparison.max_error <= NOISE_FACTOR * max(noises)


def _translated(probe: Probe, names: Correspondence) -> Probe:
    return Probe(
        probe.name,
        _renamed(probe.inputs, names.inputs),
        _renamed(probe.outputs, names.outputs),
        _renamed(probe.layers, names.layers),
        _renamed(probe.output_noise, names.outputs),
        _renamed(probe.layer_noise, names.layers),
    )


def _over_windows(probes: list[Probe], side: Side, tolerance: Tolerance, notes: Notes) -> list[ProbeResult]:
    """The first model amplifies rounding on these probes, so the gate judges the second one's ONNX form on them."""
    try:
        report = judge(side.as_onnx(), Reference(probes, "supplied", "user"), tolerance)
        reason = report.failure
    except RefusedError as error:
        report, reason = None, str(error)
    if report is None or len(report.results) != len(probes):
        explanation = f"the models part by no more than rounding moves either, and no closer look is possible: {reason}"
        return [ProbeResult(probe.name, "unverified", [], explanation=explanation) for probe in probes]
    if report.passed:
        notes.add(
            "info",
            f"The model amplifies rounding on these probes: {', '.join(probe.name for probe in probes)}. "
            "They were judged by way of ONNX, over short windows where needed, at the same tolerance.",
        )
    return report.results
