"""The type of every array that passes between modules."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
