"""Hand memory back between the stages of a conversion."""

from __future__ import annotations

import ctypes
import gc
import sys

_WORTH_IT_BYTES = 16 << 20


def release_memory(array_bytes: int) -> None:
    """Free the graphs and Keras models that are no longer used, if their arrays are large enough to matter.

    They contain reference cycles, so only a full garbage collection frees them, and that is slow.
    """
    if array_bytes > _WORTH_IT_BYTES:
        gc.collect()
        if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
            trim(0)  # glibc would otherwise keep the freed pages, which ONNX Runtime's process needs
