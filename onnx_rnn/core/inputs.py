"""What a model takes: the type, shape and meaning of each input."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from onnx_rnn.core.array import Array
from onnx_rnn.core.options import Dimension

Role = Literal["values", "ids", "lengths", "mask", "size"]
Feed = dict[str, Array]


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
