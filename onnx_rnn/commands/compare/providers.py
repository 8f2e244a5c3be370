"""Carry a comparison from the CPU to other providers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from onnx_rnn.commands.compare.results import Contrast
from onnx_rnn.core.notes import Note
from onnx_rnn.core.options import Tolerance
from onnx_rnn.gate.judgement.judge import judge
from onnx_rnn.gate.probes.data import Data
from onnx_rnn.gate.reference import Reference
from onnx_rnn.gate.settings import Gate
from onnx_rnn.gate.two_models.sides import ProbingSide


def on_providers(
    result: Contrast,
    a: ProbingSide,
    b: ProbingSide,
    providers: Sequence[str],
    data: Data | None,
    seed: int,
    tolerance: Tolerance,
) -> Contrast:
    """Models that agree on the CPU agree on a provider if each computes there what it does on the CPU."""
    for label, side, own_data in (("A", a, data), ("B", b, None)):
        expected = Reference(side.probes(own_data, seed), "supplied", "user")
        report = judge(side.as_onnx(), expected, tolerance, Gate(providers=providers))
        if not report.passed:
            explanation = f"They agree on the CPU, but {label} is not shown to on every provider. {report.failure}"
            return replace(
                result, verdict="different" if report.status == "drift" else "undecided", explanation=explanation
            )
    return replace(result, notes=[*result.notes, Note("info", f"As ONNX, both also agree on: {', '.join(providers)}.")])
