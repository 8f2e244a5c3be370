"""What a model takes: the type, shape and meaning of each input."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from onnx_rnn.core.array import Array
from onnx_rnn.core.options import Dimension

Role = Literal["values", "ids", "lengths", "mask", "size"]
Feed = dict[str, Array]


@dataclass(frozen=True, eq=False)
class Scaling:
    """The values that a model's own normalization turns into a mean of 0 and a deviation of 1."""

    center: Array
    spread: Array


@dataclass(frozen=True)
class InputSpec:
    """One input of a model. Its `role` says what its values mean, so that generated values can be valid."""

    name: str
    dtype: str
    shape: tuple[Dimension, ...]
    role: Role = "values"
    batch_axis: int | None = None
    time_axis: int | None = None
    limit: int | None = None
    """For ids, the size of the table that they index."""
    pad: float | None = None
    """The value that marks a step as padding, if the model looks for one."""
    scaling: Scaling | None = field(default=None, compare=False, repr=False)
    """Given if the model expects values of another size than 1, or around another number than 0."""
    strides: tuple[int, ...] = field(default=(), compare=False, repr=False)
    """The factors by which the model shortens a free axis, one after the other."""
