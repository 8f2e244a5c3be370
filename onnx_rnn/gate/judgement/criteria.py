"""Which results of a model are compared with a reference, and how closely each must agree."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from onnx_rnn.core.array import Array
from onnx_rnn.core.notes import Notes
from onnx_rnn.core.options import Tolerance
from onnx_rnn.gate.judgement.constant_outputs import output_rows
from onnx_rnn.gate.judgement.drift import compare
from onnx_rnn.gate.reference import Probe, Reference
from onnx_rnn.gate.report import Comparison
from onnx_rnn.gate.settings import Tolerances

_BLIND_SHARE = 1e-2
"""The default tolerance is too wide for an output if it covers more than this share of the output's range."""
_TIGHT_SHARE = 1e-3
_SAMPLE = 1 << 16


class Criteria:
    def __init__(self, reference: Reference, layers: Sequence[str], tolerances: Tolerances) -> None:
        """`layers` are those to compare, in order."""
        self._reference, self.layers, self.tolerances = reference, layers, tolerances
        # Whoever accepts a larger error in an output has not thereby said how large it may be before the softmax.
        self.head_ops = {name: ops for name, ops in reference.head_ops.items() if is_strict(tolerances.of(name))}
        self._tightened = self._for_narrow_outputs() if reference.version > 1 else {}

    def compare(self, expected: Probe, actual: Probe) -> list[Comparison]:
        """Compare all that both hold, in the order in which the model computes it."""
        layers = [name for name in self.layers if name in actual.layers and name in expected.layers]
        heads = [name for name in expected.heads if name in actual.heads and self._is_alike(name, expected, actual)]
        return [
            *(compare(n, "layer", actual.layers[n], expected.layers[n], self.tolerances.of(n)) for n in layers),
            *(self._compare_output(name, actual.outputs[name], array) for name, array in expected.outputs.items()),
            *(self._compare_head(name, actual.heads[name], expected.heads[name]) for name in heads),
        ]

    @staticmethod
    def _is_alike(name: str, expected: Probe, actual: Probe) -> bool:
        """Whether two heads stand for the same thing. One that is broadcast later may not, and its output tells."""
        return expected.heads[name].shape == actual.heads[name].shape

    def _compare_output(self, name: str, actual: Array, expected: Array) -> Comparison:
        is_typed = self._reference.evidence != "supplied"
        dtype = self._reference.output_dtypes.get(name, str(expected.dtype)) if is_typed else None
        return compare(name, "output", actual, expected, self._tightened.get(name, self.tolerances.of(name)), dtype)

    def _compare_head(self, name: str, actual: Array, expected: Array) -> Comparison:
        # A logit near zero is a sum of large terms, and has their rounding. So it gets a typical logit's tolerance.
        sample = np.abs(expected.ravel()[:: 1 + expected.size // _SAMPLE])
        typical = float(np.median(finite)) if (finite := sample[np.isfinite(sample)]).size else 0.0
        own = self.tolerances.of(name)
        return compare(name, "head", actual, expected, replace(own, atol=own.atol + own.rtol * typical))

    def _for_narrow_outputs(self) -> dict[str, Tolerance]:
        """A tighter tolerance for each output that varies so little that the default would pass a wrong one."""
        tightened, reference = {}, self._reference
        for name, tables in output_rows(reference).items():
            is_free = name not in self.head_ops and name not in reference.output_dtypes
            if not is_free or tables[0].dtype.kind != "f" or self.tolerances.of(name) != Tolerance():
                continue
            highest = np.max([table.max(axis=0) for table in tables], axis=0)
            lowest = np.min([table.min(axis=0) for table in tables], axis=0)
            with np.errstate(invalid="ignore"):
                span, peak = (highest - lowest).max(), np.abs([highest, lowest]).max()
            noise = np.median([probe.output_noise.get(name, 0.0) for probe in reference.probes])
            default = Tolerance().atol + Tolerance().rtol * float(peak)
            tight = float(max(_TIGHT_SHARE * span, 8 * noise, 16 * np.spacing(peak)))
            if 0 < _BLIND_SHARE * span < default and tight < default:
                tightened[name] = Tolerance(tight, 0.0)
        return tightened

    def add_notes(self, notes: Notes) -> None:
        for name, tolerance in self._tightened.items():
            notes.add(
                "info",
                f"The output '{name}' varies so little that the default tolerance would hide a fault. "
                f"It must agree within {tolerance.atol:.1e}.",
            )


def is_strict(tolerance: Tolerance) -> bool:
    """Whether it accepts no more than the default does."""
    return tolerance.atol <= Tolerance().atol and tolerance.rtol <= Tolerance().rtol
