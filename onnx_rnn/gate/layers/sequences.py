"""Put a layer's output into the form in which a reference holds it.

That form is [step, batch, size]. Each row has its real steps in the order in which they ran, and then zeros.
A layer that stays a `Loop` does not show which steps are real, so it has the output of every iteration.
"""

from __future__ import annotations

import math

import numpy as np

from onnx_rnn.core.array import Array


def as_sequence(steps: Array) -> Array:
    """The outputs of a loop's iterations with three axes, whatever the shape of one output."""
    batch = steps.shape[1] if steps.ndim > 1 else 1
    return steps.reshape(len(steps), batch, math.prod(steps.shape[2:]))


def reorder(sequence: Array, lengths: Array, reverse: bool) -> Array:
    """From time order to the order of running, or back. Steps past a row's length become zeros."""
    time = np.arange(len(sequence))[:, None]
    real = time < lengths
    moved = sequence[np.where(real, lengths - 1 - time, time), np.arange(len(lengths))] if reverse else sequence
    return np.where(real.reshape(real.shape + (1,) * (sequence.ndim - 2)), moved, 0)


def pack(sequence: Array, real: Array) -> Array:
    """Move each row's real steps to the front, and zero the rest."""
    order = np.argsort(~real, axis=0, kind="stable")
    return reorder(np.take_along_axis(sequence, order[..., None], axis=0), real.sum(axis=0), reverse=False)


def padded(sequence: Array, steps: int) -> Array:
    """With zeros added up to `steps`. A TensorFlow loop stops after the longest row, where an ONNX node goes on."""
    return np.pad(sequence, [(0, steps - len(sequence)), (0, 0), (0, 0)]) if steps > len(sequence) else sequence
