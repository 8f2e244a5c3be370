"""Measure how far one array is from what was expected."""

from __future__ import annotations

import math
from typing import Literal

import numpy as np

from onnx_rnn.core.array import Array
from onnx_rnn.core.options import Tolerance
from onnx_rnn.gate.report import Comparison

_PLOTTED_STEPS = 256
_SMALLEST_BASE = 1e-5
"""An error is taken relative to no less than this, or every expected zero would make it infinite."""


def compare(
    name: str,
    kind: Literal["output", "layer"],
    actual: Array,
    expected: Array,
    tolerance: Tolerance,
    dtype: str | None = None,
) -> Comparison:
    """Compare two arrays. Whole numbers must be equal. If `dtype` is given, `actual` must have that type."""

    def mismatch(problem: str) -> Comparison:
        return Comparison(name, kind, math.inf, math.inf, problem)

    if actual.shape != expected.shape:
        return mismatch(f"has the shape {list(actual.shape)} in place of {list(expected.shape)}")
    if actual.dtype.kind not in "biuf":
        return mismatch("is not a tensor of numbers")
    if dtype and actual.dtype != dtype:
        return mismatch(f"is of type {actual.dtype} in place of {dtype}")
    wide, exact = actual.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(exact)
    if not np.array_equal(wide[~finite], exact[~finite], equal_nan=True) or not np.isfinite(wide[finite]).all():
        return mismatch("has NaN or infinity in other places than the reference")
    wide, exact = np.where(finite, wide, 0), np.where(finite, exact, 0)
    error = np.abs(wide - exact)
    allowed = tolerance.atol + tolerance.rtol * np.abs(exact) if actual.dtype.kind == "f" else np.zeros_like(exact)
    if actual.dtype == np.float16 and expected.dtype != np.float16:
        allowed = allowed + np.spacing(np.abs(actual)).astype(np.float64) / 2  # the final cast rounds a float32 result
    with np.errstate(divide="ignore", invalid="ignore"):
        excess = np.where(error > 0, error / allowed, 0)
    if actual.dtype.kind != "f" and actual.dtype == expected.dtype:  # float64 cannot tell all large integers apart
        excess = np.where(actual != expected, math.inf, 0)
    stride = math.ceil(len(error) / _PLOTTED_STEPS) if kind == "layer" and error.size else 1
    by_step = error.max(axis=(1, 2)) if kind == "layer" and error.size else np.zeros(0)
    has_classes = kind == "output" and actual.dtype.kind == "f" and error.size and actual.shape[1:][-1:] > (1,)
    steps = np.flatnonzero((excess > 1).any(axis=(1, 2))).tolist() if kind == "layer" else []
    return Comparison(
        name,
        kind,
        float(error.max(initial=0)),
        float(excess.max(initial=0)),
        None,
        min(steps, default=None),
        max_relative_error=float((error / np.maximum(np.abs(exact), _SMALLEST_BASE)).max(initial=0)),
        cosine=_cosine(wide, exact),
        top1_agreement=float(np.mean(actual.argmax(-1) == expected.argmax(-1))) if has_classes else None,
        step_errors=[float(f"{by_step[at : at + stride].max():.3g}") for at in range(0, len(by_step), stride)],
        step_stride=stride,
    )


def _cosine(actual: Array, expected: Array) -> float | None:
    scales = [np.abs(array).max(initial=0) for array in (actual, expected)]
    if not all(scales):
        return None
    a, b = actual.ravel() / scales[0], expected.ravel() / scales[1]
    return float(np.clip((a * b).sum() / math.sqrt((a * a).sum() * (b * b).sum()), -1, 1))


def describe(comparison: Comparison) -> str:
    problem = comparison.mismatch or f"is off by {comparison.max_error:.2g}"
    since = "" if comparison.first_step is None else f", from step {comparison.first_step} on"
    return f"the {comparison.kind} '{comparison.name}' {problem}{since}"
