"""Measure how far one array is from what was expected."""

from __future__ import annotations

import math
from typing import Literal

import numpy as np

from onnx_rnn.array import Array
from onnx_rnn.options import Tolerance
from onnx_rnn.verification.report import Comparison


def compare(
    name: str,
    kind: Literal["output", "layer"],
    actual: Array,
    expected: Array,
    tolerance: Tolerance,
    dtype: str | None = None,
) -> Comparison:
    """`dtype` is the type that `actual` must have, if that is prescribed. Whole numbers must be equal."""

    def mismatch(problem: str) -> Comparison:
        return Comparison(name, kind, math.inf, math.inf, problem)

    if actual.shape != expected.shape:
        return mismatch(f"has the shape {list(actual.shape)} in place of {list(expected.shape)}")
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
    steps = np.flatnonzero((excess > 1).any(axis=(1, 2))).tolist() if kind == "layer" else []
    return Comparison(
        name,
        kind,
        float(error.max(initial=0)),
        float(excess.max(initial=0)),
        None,
        min(steps, default=None),
    )
