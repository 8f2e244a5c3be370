"""Decide whether an ONNX file matches a reference, telling amplified rounding from a defect."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property

from onnx_rnn.array import Array
from onnx_rnn.errors import RefusedError
from onnx_rnn.notes import Notes
from onnx_rnn.options import Tolerance
from onnx_rnn.verification.drift import compare
from onnx_rnn.verification.layers import LayerReader
from onnx_rnn.verification.matching import match_reference
from onnx_rnn.verification.reference import Probe, Reference
from onnx_rnn.verification.report import Comparison, ProbeResult, Report
from onnx_rnn.verification.runtime import OnnxFile, RuntimeFailure, Session
from onnx_rnn.verification.windows import WINDOW, WindowedModel

NOISE_FACTOR = 32
"""An error may be rounding if it is within this multiple of how far rounding moved the original itself."""
_CLEAR_EXCESS = 20
"""Over a short window, rounding may just miss the tolerance. It does not miss it by this multiple."""


def judge(file: OnnxFile, reference: Reference, tolerance: Tolerance) -> Report:
    notes = Notes(reference.notes)
    if file.metadata and reference.source_sha256 not in (None, file.metadata.source_sha256):
        notes.add("warning", "The reference was made from another source than the ONNX file was.")
    if tolerance != Tolerance():
        notes.add("info", f"The tolerance is not the default: {tolerance.atol:g} + {tolerance.rtol:g} * abs(expected).")
    reference = match_reference(file, reference, notes)
    if not any(output.size for probe in reference.probes for output in probe.outputs.values()):
        raise RefusedError(
            "The reference's outputs are all empty, so they prove nothing. Make it again with real inputs."
        )
    judge = _Judge(file, reference, tolerance, notes)
    return Report(reference.evidence, tolerance, [judge.probe(probe) for probe in reference.probes], notes)


class _Judge:
    def __init__(self, file: OnnxFile, reference: Reference, tolerance: Tolerance, notes: Notes) -> None:
        self.file, self.reference, self.tolerance, self.notes = file, reference, tolerance, notes
        self.layers = reference.probes[0].layers

    @cached_property
    def session(self) -> Session:
        return Session(self.file)

    @cached_property
    def layer_reader(self) -> LayerReader:
        return LayerReader(self.file, self.layers)

    @cached_property
    def windowed_model(self) -> WindowedModel:
        return WindowedModel(self.file, self.layers)

    def compare_all(self, probe: Probe, outputs: Mapping[str, Array], layers: Mapping[str, Array]) -> list[Comparison]:
        """Layers come first, in the order of the graph, so that the first failure is the nearest to its cause."""
        comparisons = [
            compare(name, "layer", layers[name], probe.layers[name], self.tolerance)
            for name in self.file.layer_nodes()
            if name in layers and name in probe.layers
        ]
        for name, expected in probe.outputs.items():
            is_typed = self.reference.evidence != "supplied"
            dtype = self.reference.output_dtypes.get(name, str(expected.dtype)) if is_typed else None
            comparisons.append(compare(name, "output", outputs[name], expected, self.tolerance, dtype))
        return comparisons

    def probe(self, probe: Probe) -> ProbeResult:
        try:
            comparisons = self.compare_all(probe, self.session.run(probe.inputs), self.layer_reader.read(probe.inputs))
            failed = [comparison for comparison in comparisons if not comparison.agrees]
            if not failed:
                return ProbeResult(probe.name, "pass", comparisons)
            if not all(_may_be_rounding(probe, comparison) for comparison in failed):
                culprit = next((c for c in failed if not _may_be_rounding(probe, c)), failed[0])
                return ProbeResult(probe.name, "drift", comparisons, explanation=f"{_describe(culprit)}.")
            return self.over_windows(probe, comparisons)
        except RuntimeFailure as failure:
            return ProbeResult(probe.name, "unverified", [], explanation=str(failure))

    def over_windows(self, probe: Probe, comparisons: list[Comparison]) -> ProbeResult:
        windowed = self.compare_all(probe, *self.windowed_model.run(probe.inputs, probe.layers))
        failed = [comparison for comparison in windowed if not comparison.agrees]
        if not failed:
            worst = max(comparison.max_error for comparison in comparisons)
            self.notes.add(
                "info",
                f"On the probe '{probe.name}' the model amplifies rounding, to {worst:.1e}, and the original moves as "
                "much "
                "when its weights are rounded differently. "
                f"It was judged over windows of {WINDOW} steps, at the same tolerance.",
            )
            return ProbeResult(probe.name, "pass", comparisons, windowed)
        if clear := [c for c in failed if c.kind == "layer" and c.excess > _CLEAR_EXCESS]:
            return ProbeResult(
                probe.name, "drift", comparisons, windowed, f"{_describe(clear[0])}, even over {WINDOW} steps."
            )
        if all(comparison.agrees for comparison in comparisons if comparison.kind == "output"):
            self.notes.add(
                "info",
                f"On the probe '{probe.name}' the outputs agree, and {_describe(failed[0])}, "
                "which is no more than rounding moves it in the original.",
            )
            return ProbeResult(probe.name, "pass", comparisons)
        explanation = (
            f"{_describe(failed[0])}. Rounding moves the original as much, so this may be no defect, but that cannot "
            "be "
            "shown. If such errors are acceptable, say so with --atol."
        )
        return ProbeResult(probe.name, "unverified", comparisons, windowed, explanation)


def _may_be_rounding(probe: Probe, comparison: Comparison) -> bool:
    noise = probe.layer_noise.get(comparison.name, 0.0)
    if comparison.kind == "output":  # a few perturbed runs may happen to miss an output that a layer's noise reaches
        noise = max([probe.output_noise.get(comparison.name, 0.0), *probe.layer_noise.values()])
    return comparison.mismatch is None and comparison.max_error <= NOISE_FACTOR * noise


def _describe(comparison: Comparison) -> str:
    problem = comparison.mismatch or f"is off by {comparison.max_error:.2g}"
    since = "" if comparison.first_step is None else f", from step {comparison.first_step} on"
    return f"the {comparison.kind} '{comparison.name}' {problem}{since}"
