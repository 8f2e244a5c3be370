"""Random ids reach few rows of a large embedding, so aim a probe at the rows in which two models differ."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from onnx_rnn.core.array import Array
from onnx_rnn.core.inputs import InputSpec
from onnx_rnn.gate.reference import Probe
from onnx_rnn.gate.runner import Rejected
from onnx_rnn.source.interface import Source

_CHUNK = 4096


def aimed_probes(a: Source, b: Source, inputs: Mapping[str, str], template: Probe) -> list[Probe]:
    """For each input of ids, A's `template` with those ids in it, the most different first."""
    theirs, made = {spec.name: spec for spec in b.specs}, []
    for spec in a.specs:
        ids = _differing_ids(_tables(a, spec), _tables(b, theirs[inputs[spec.name]]))
        if (ids := ids[ids != spec.pad]).size:
            old = template.inputs[spec.name]
            new = np.where(old == spec.pad, old, np.resize(ids, old.shape)).astype(old.dtype)
            name = f"ids of {spec.name} whose rows differ, such as {ids[0]}"
            try:
                made.append(a.runner.run(name, {**template.inputs, spec.name: new}))
            except Rejected:
                continue
    return made


def _tables(source: Source, spec: InputSpec) -> list[Array]:
    """All that has a row for each id. Behind a one-hot encoding, that may be a cell's kernel."""
    if spec.role != "ids" or not spec.limit:
        return []
    kernels = [
        gate.kernel for r in source.recurrences if r.cell.input_size == spec.limit for gate in r.cell.gates.values()
    ]
    return [
        table for table in (*source.runner.matrices(spec.limit), *kernels) if table.dtype.kind == "f" and table.size
    ]


def _differing_ids(first: list[Array], second: list[Array]) -> Array:
    """The rows in which a table differs most from the other model's closest one. A gap in every row is left out."""
    found: dict[int, float] = {}
    for table in first:
        alike = [_gaps(table, other) for other in second if other.shape[1] == table.shape[1]]
        if alike:
            gaps = min(alike, key=np.mean)
            excess = gaps - gaps.min()
            for row in np.argsort(-excess)[: min(np.count_nonzero(excess), _CHUNK)].tolist():
                found[row] = max(found.get(row, 0), excess[row])
    return np.array(sorted(found, key=lambda row: -found[row]), np.int64)


def _gaps(one: Array, other: Array) -> Array:
    rows = min(len(one), len(other))
    parts = (slice(start, min(start + _CHUNK, rows)) for start in range(0, rows, _CHUNK))
    return np.concatenate([np.abs(one[part] - other[part]).max(axis=1) for part in parts])
