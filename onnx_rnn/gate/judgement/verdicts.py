"""Judge one probe on one provider, telling amplified rounding from a defect."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from onnx_rnn.core.array import Array
from onnx_rnn.core.notes import Notes
from onnx_rnn.core.options import Tolerance
from onnx_rnn.gate.judgement.diagnosis import Diagnosis
from onnx_rnn.gate.judgement.drift import compare, describe
from onnx_rnn.gate.judgement.noise import FileNoise
from onnx_rnn.gate.judgement.pairing import lost_layers
from onnx_rnn.gate.judgement.windows import WINDOW, WindowedModel
from onnx_rnn.gate.layers.reading import LayerReader, padded
from onnx_rnn.gate.reference import Probe, Reference
from onnx_rnn.gate.report import Comparison, ProbeResult
from onnx_rnn.onnx_file.file import OnnxFile
from onnx_rnn.onnx_file.runtimes.isolation import Runtime, RuntimeFailure
from onnx_rnn.onnx_file.runtimes.session import Session

NOISE_FACTOR = 32
"""An error may be rounding if it is within this multiple of how far rounding moved the model itself."""
_CALM_NOISE_FACTOR = 8
"""The same where rounding stays within the default tolerance. Only amplified rounding varies widely between runs."""
_CLEAR_EXCESS = 20
"""Over a short window, rounding may just miss the tolerance. It does not miss it by this multiple."""
_WINDOW_NOISE_FACTOR = 4
"""Where it does miss it, an inner layer may be off by this multiple of what rounding does in one window."""


@dataclass
class Case:
    """What is judged, whatever the provider. Whatever serves as a yardstick is computed on the CPU."""

    file: OnnxFile
    reference: Reference
    tolerance_of: Callable[[str], Tolerance]
    cpu: Runtime

    @cached_property
    def layers(self) -> list[str]:
        """In the order of the graph, so that the first failure is the nearest to its cause."""
        return [name for name in self.file.layer_nodes() if any(name in p.layers for p in self.reference.probes)]

    @cached_property
    def diagnosis(self) -> Diagnosis:
        return Diagnosis(self.file, lost_layers(self.file, self.reference), self.cpu)

    @cached_property
    def file_noise(self) -> FileNoise:
        return FileNoise(self.file, self.layers, self.cpu)

    def compare_all(self, probe: Probe, outputs: Mapping[str, Array], layers: Mapping[str, Array]) -> list[Comparison]:
        comparisons = [
            compare(name, "layer", layers[name], probe.layers[name], self.tolerance_of(name))
            for name in self.layers
            if name in layers and name in probe.layers
        ]
        for name, expected in probe.outputs.items():
            is_typed = self.reference.evidence != "supplied"
            dtype = self.reference.output_dtypes.get(name, str(expected.dtype)) if is_typed else None
            comparisons.append(compare(name, "output", outputs[name], expected, self.tolerance_of(name), dtype))
        return comparisons


class ProviderJudge:
    def __init__(self, case: Case, provider: str, runtime: Runtime) -> None:
        self.case, self.provider, self.runtime = case, provider, runtime
        self.session = Session(case.file, runtime=runtime)
        self.notes = Notes()

    @cached_property
    def layer_reader(self) -> LayerReader:
        return LayerReader(self.case.file, self.case.layers, self.runtime)

    def judge(self, probe: Probe) -> ProbeResult:
        try:
            result = self._judge(probe)
        except RuntimeFailure as failure:
            result = ProbeResult(probe.name, "unverified", [], explanation=str(failure))
        return replace(result, provider=self.provider)

    def _judge(self, probe: Probe) -> ProbeResult:
        # The outputs come from the file as it stands, since exposing a tensor may change how it is optimized.
        outputs, layers = self.session.run(probe.inputs), self.layer_reader.read(probe.inputs)
        held = {name: padded(probe.layers[name], len(layers[name])) for name in layers if name in probe.layers}
        probe = replace(probe, layers=held)
        comparisons = self.case.compare_all(probe, outputs, layers)
        failed = [comparison for comparison in comparisons if not comparison.agrees]
        if not failed:
            return ProbeResult(probe.name, "pass", comparisons)
        mover = "the original" if probe.output_noise else "the ONNX file"
        if not probe.output_noise:
            probe = self.case.file_noise.added_to(probe)
        beyond = [c for c in failed if c.mismatch or c.max_error > _reach(_noise(probe, c))]
        if beyond:
            result = self._drift(probe, comparisons, beyond[0])
        else:
            result = self._inconsistency(probe, comparisons) or self._over_windows(probe, comparisons, mover)
        return self.case.diagnosis.explained(replace(result, provider=self.provider), probe, outputs, layers)

    def _drift(self, probe: Probe, comparisons: list[Comparison], culprit: Comparison) -> ProbeResult:
        """If an earlier layer is off by no more than its noise, windows tell whether the fault is there."""
        failed = [comparison for comparison in comparisons if not comparison.agrees]
        if culprit is not failed[0] and not any(comparison.mismatch for comparison in failed):
            with suppress(RuntimeFailure):
                windowed, clear, _ = self._windowed(probe, comparisons)
                if clear:
                    return _drift_over_windows(probe, comparisons, windowed, clear[0])
        return ProbeResult(probe.name, "drift", comparisons, explanation=f"{describe(culprit)}.", culprit=culprit)

    def _windowed(self, probe: Probe, comparisons: list[Comparison]) -> tuple[list[Comparison], list[Comparison], bool]:
        """The comparisons over windows, those of them that rounding cannot explain, and whether they cover all."""
        model = WindowedModel(self.case.file, probe.layers, self.runtime)
        if not model.restarts_any:
            return [], [], False
        again = {(c.kind, c.name): c for c in self.case.compare_all(probe, *model.run(probe.inputs, probe.layers))}
        isolated = [c for c in again.values() if model.restarts_all or (c.kind == "layer" and c.name in model.isolated)]
        clear = [comparison for comparison in isolated if comparison.excess > _CLEAR_EXCESS]
        # A layer that was not restarted keeps its first result, or its failure would be forgotten.
        return [again.get((c.kind, c.name), c) for c in comparisons], clear, model.restarts_all

    def _inconsistency(self, probe: Probe, comparisons: list[Comparison]) -> ProbeResult | None:
        """Windows run short forward nodes. They vouch for the real ones only if they retrace the provider's own run."""
        outputs, layers = self.layer_reader.run(probe.inputs)
        own = replace(
            probe,
            outputs={name: outputs[name] for name in probe.outputs if name in outputs},
            layers={name: layers[name] for name in probe.layers},
        )
        windowed, clear, _ = self._windowed(own, comparisons)
        if not clear:
            return None
        explanation = (
            f"{describe(clear[0])}, against what {self.provider} itself computes over windows of {WINDOW} steps. "
            "Suspect the provider."
        )
        return ProbeResult(probe.name, "drift", comparisons, windowed, explanation, culprit=clear[0])

    def _over_windows(self, probe: Probe, comparisons: list[Comparison], mover: str) -> ProbeResult:
        worst = max((c for c in comparisons if not c.agrees), key=lambda c: c.max_error)
        moved = f"rounding its weights differently moves {mover} by {_noise(probe, worst):.1e}"
        windowed, clear, is_complete = self._windowed(probe, comparisons)
        failed = [comparison for comparison in windowed or comparisons if not comparison.agrees]
        if not failed:
            self.notes.add(
                "info",
                f"On the probe '{probe.name}' with {self.provider}, the model amplifies rounding: the error reaches "
                f"{worst.max_error:.1e}, and {moved}. It was judged over windows of {WINDOW} steps, at the same "
                "tolerance.",
            )
            return ProbeResult(probe.name, "pass", comparisons, windowed)
        if clear:
            return _drift_over_windows(probe, comparisons, windowed, clear[0])
        if is_complete and all(comparison.kind == "layer" for comparison in failed):
            noise = self.case.file_noise.over_windows(probe)
            if all(c.max_error <= _WINDOW_NOISE_FACTOR * noise[c.name] for c in failed):
                self.notes.add(
                    "info",
                    f"On the probe '{probe.name}' with {self.provider}, the outputs agree, and {describe(failed[0])}. "
                    f"That is accepted, since rounding alone moves it by {noise[failed[0].name]:.1e} within "
                    f"{WINDOW} steps.",
                )
                accepted = [c if c.agrees else replace(c, is_rounding=True) for c in windowed]
                return ProbeResult(probe.name, "pass", comparisons, accepted)
        remedy = (
            f"If such errors are acceptable, say so with --tolerance {failed[0].name}=ATOL."
            if is_complete
            else "That takes every recurrent layer's output, which this comparison lacks. Record the layers, or use "
            "shorter or real inputs, or accept such errors with --atol."
        )
        explanation = f"{describe(failed[0])}. This may be no defect, since {moved}, but that cannot be shown. {remedy}"
        return ProbeResult(probe.name, "unverified", comparisons, windowed, explanation)


def _drift_over_windows(
    probe: Probe, comparisons: list[Comparison], windowed: list[Comparison], culprit: Comparison
) -> ProbeResult:
    explanation = f"{describe(culprit)}, even over windows of {WINDOW} steps."
    return ProbeResult(probe.name, "drift", comparisons, windowed, explanation, culprit=culprit)


def _reach(noise: float) -> float:
    return noise * (NOISE_FACTOR if noise > Tolerance().atol else _CALM_NOISE_FACTOR)


def _noise(probe: Probe, comparison: Comparison) -> float:
    if comparison.kind == "layer":
        return probe.layer_noise.get(comparison.name, 0.0)
    # A few perturbed runs may happen to miss an output that a layer's noise reaches.
    return max([probe.output_noise.get(comparison.name, 0.0), *probe.layer_noise.values()])
