"""Carry a comparison from the CPU to other providers."""

from __future__ import annotations

from dataclasses import replace

from onnx_rnn.commands.compare.results import Contrast
from onnx_rnn.core.notes import Note
from onnx_rnn.gate.judgement.judge import judge
from onnx_rnn.gate.probes.data import Data
from onnx_rnn.gate.reference import Reference
from onnx_rnn.gate.settings import Gate
from onnx_rnn.source.interface import Source


def on_providers(result: Contrast, a: Source, b: Source, data: Data | None, seed: int, gate: Gate) -> Contrast:
    """Models that agree on the CPU agree on a provider if each computes there what it does on the CPU."""
    for label, source, own_data in (("A", a, data), ("B", b, None)):
        expected = Reference(source.reference(own_data, seed).probes, "supplied", "user")
        report = judge(source.as_onnx(), expected, gate)
        if not report.passed:
            explanation = f"They agree on the CPU, but {label} is not shown to on every provider. {report.failure}"
            return replace(
                result, verdict="different" if report.status == "drift" else "undecided", explanation=explanation
            )
    return replace(
        result, notes=[*result.notes, Note("info", f"As ONNX, both also agree on: {', '.join(gate.providers)}.")]
    )
