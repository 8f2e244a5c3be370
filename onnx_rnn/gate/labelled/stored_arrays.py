"""Arrays that stay on the disk, so that memory does not grow with their number of rows."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from onnx_rnn.core.array import Array


@dataclass(frozen=True)
class StoredArray:
    path: Path
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    offset: int = 0
    is_fortran: bool = False
    words: Array | None = None
    """If given, the file holds positions in this, and the array is one of strings."""

    @classmethod
    def of_npy(cls, path: Path) -> StoredArray:
        mapped = np.lib.format.open_memmap(path, "r")
        return cls(path, mapped.dtype, mapped.shape, mapped.offset, not mapped.flags.c_contiguous)

    @property
    def is_text(self) -> bool:
        return self.words is not None or self.dtype.kind in "SU"

    def read(self, axis: int | None, rows: slice) -> Array:
        """Those rows along `axis`, or all of the array if it has no such axis."""
        # It is mapped anew each time, since pages that stay mapped count as this process's memory.
        mapped = np.memmap(self.path, self.dtype, "r", self.offset, self.shape, "F" if self.is_fortran else "C")
        piece = np.array(mapped if axis is None else mapped[(slice(None),) * axis + (rows,)], order="C")
        if self.words is not None:
            return self.words.take(piece)
        return np.strings.decode(piece, "utf-8", "replace") if piece.dtype.kind == "S" else piece
