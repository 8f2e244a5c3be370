"""Tighten the tolerance for the values of an output that vary so little that the default would pass wrong ones."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import onnx

from onnx_rnn.core.array import Array
from onnx_rnn.core.options import Tolerance
from onnx_rnn.gate.report import Comparison
from onnx_rnn.onnx_file.nodes import LOOP_OPS, RECURRENT_OPS

_BLIND_SHARE = 1e-2
"""The default tolerance is too wide for a column if it covers more than this share of the column's range."""
_TIGHT_SHARE = 1e-3
_NOISE_FACTOR = 8
_LAST_PLACES = 16


def column_limits(tables: list[Array], noise: float) -> Array | None:
    """The error to allow in each column of an output: infinite where the default serves. None if it serves in all."""
    highest = np.max([table.max(axis=0) for table in tables], axis=0)
    lowest = np.min([table.min(axis=0) for table in tables], axis=0)
    with np.errstate(invalid="ignore"):
        span, peak = highest - lowest, np.maximum(np.abs(highest), np.abs(lowest))
        default = Tolerance().atol + Tolerance().rtol * peak
        tight = np.maximum(_TIGHT_SHARE * span, _LAST_PLACES * np.spacing(peak))
        is_narrow = (span > 0) & (_BLIND_SHARE * span < default) & (np.maximum(tight, _NOISE_FACTOR * noise) < default)
    return np.where(is_narrow, tight, np.inf) if is_narrow.any() else None


def tightened(comparison: Comparison, actual: Array, expected: Array, limits: Array, noise: float) -> Comparison:
    """The comparison, with its excess raised to that over the columns' limits, or over what rounding does."""
    if comparison.mismatch or not expected.size or expected.size % limits.size:
        return comparison
    with np.errstate(invalid="ignore"):
        errors = np.abs(actual - expected).reshape(-1, limits.size)
    excess = errors.max(axis=0, initial=0, where=np.isfinite(errors)) / np.maximum(limits, _NOISE_FACTOR * noise)
    return replace(comparison, excess=max(comparison.excess, float(excess.max())))


def behind_sigmoids(graph: onnx.GraphProto) -> set[str]:
    """The tensors that follow a sigmoid after the last recurrence.

    Runtimes compute a sigmoid to about 1e-7 however small its result is, so a tiny one cannot be held to more.
    """
    found: set[str] = set()
    for node in graph.node:
        if node.op_type == "Sigmoid" or (node.op_type not in (*RECURRENT_OPS, *LOOP_OPS) and found & set(node.input)):
            found |= set(node.output) - {""}
    return found
