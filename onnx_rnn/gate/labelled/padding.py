"""Find the steps of an output that only pad its row, from the inputs that mark them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from onnx_rnn.core.array import Array
from onnx_rnn.core.inputs import InputSpec
from onnx_rnn.gate.labelled.reading import Output


def real_steps(specs: Sequence[InputSpec], inputs: Mapping[str, Array], output: Output, steps: int) -> Array | None:
    """Booleans as [row, step], for an output whose second axis has `steps` entries. None if no input marks them.

    If several inputs do, as an encoder's and a decoder's may, a step is real unless all call it padding.
    """
    given = [spec for spec in specs if spec.name in inputs and spec.batch_axis is not None]
    sequences = _running_along(given, inputs, output, steps)
    marks = [mark for spec in sequences if (mark := _marked(spec, inputs[spec.name])) is not None]
    if sequences:
        lengths = (inputs[spec.name].reshape(-1, 1) for spec in given if spec.role == "lengths")
        rows = inputs[sequences[0].name].shape[sequences[0].batch_axis or 0]
        marks += [np.arange(steps) < length for length in lengths if len(length) == rows]
    return np.asarray(np.any(marks, axis=0)) if marks else None


def is_at_one_end(marks: Array) -> bool:
    """Whether, as [row, step], the marked steps of each row come before all others or after them, as padding does."""
    return bool((np.diff(marks, axis=1).sum(axis=1) <= 1).all())


def _running_along(
    specs: Sequence[InputSpec], inputs: Mapping[str, Array], output: Output, steps: int
) -> list[InputSpec]:
    """The inputs whose steps are the output's. Equal lengths may be chance, so the declared sizes count too."""
    sizes = {
        spec.name: spec.shape[spec.time_axis]
        for spec in specs
        if spec.time_axis is not None and inputs[spec.name].shape[spec.time_axis] == steps
    }
    own = output.shape[0 if output.batch_axis else 1] if len(output.shape) > 1 else "?"
    if isinstance(own, int) and len(output.shape) == 2 and output.dtype.startswith("float"):
        return []  # a vector of features
    if own in sizes.values() or isinstance(own, int):
        return [spec for spec in specs if sizes.get(spec.name) == own]
    is_another_inputs = any(own == spec.shape[spec.time_axis] for spec in specs if spec.time_axis is not None)
    return [] if is_another_inputs else [spec for spec in specs if spec.name in sizes]


def _marked(spec: InputSpec, array: Array) -> Array | None:
    if spec.batch_axis is None or spec.time_axis is None:
        return None
    pad = "" if spec.dtype == "str" and spec.pad is not None and not isinstance(spec.pad, str) else spec.pad
    if pad is None and spec.role != "mask":
        return None
    rows = np.moveaxis(array.astype(spec.dtype), (spec.batch_axis, spec.time_axis), (0, 1))
    is_real = rows if spec.role == "mask" else rows != pad
    return np.asarray(is_real.reshape(*rows.shape[:2], -1).any(axis=2))
