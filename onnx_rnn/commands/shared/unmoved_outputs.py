"""Notice outputs that vary so little that a model which ignored its inputs would agree with them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from onnx_rnn.core.array import Array
from onnx_rnn.core.notes import Notes
from onnx_rnn.core.options import Tolerance
from onnx_rnn.gate.judgement.constant_outputs import output_rows
from onnx_rnn.gate.reference import Probe, Reference
from onnx_rnn.gate.settings import Tolerances


def unmoved_outputs(probes: Sequence[Probe], tolerances: Tolerances, notes: Notes) -> list[str]:
    """The names of such outputs. They get a warning."""
    ordinary = [probe for probe in probes if not probe.is_extreme]  # an extreme one may end up not being counted
    rows = output_rows(Reference(ordinary, "supplied", "user"))
    names = [name for name, tables in rows.items() if _is_unmoved(tables, tolerances.of(name))]
    if names:
        notes.add(
            "warning",
            f"These outputs vary by less than the tolerance, so their agreement proves little: {', '.join(names)}. "
            "Give real inputs with --data, or a smaller --atol.",
        )
    return names


def _is_unmoved(tables: list[Array], tolerance: Tolerance) -> bool:
    """Whether one row is within the tolerance of all rows. A single row shows nothing either way."""
    low = np.min([table.min(axis=0) for table in tables], axis=0).astype(np.float64)
    high = np.max([table.max(axis=0) for table in tables], axis=0).astype(np.float64)
    with np.errstate(invalid="ignore"):
        allowed = tolerance.atol + tolerance.rtol * np.minimum(np.abs(low), np.abs(high))
        return sum(map(len, tables)) > 1 and bool(((low == high) | (high - low <= 2 * allowed)).all())
