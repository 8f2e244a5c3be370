"""Hand memory back between the stages of a conversion."""

from __future__ import annotations

import ctypes
import gc
import sys

_WORTH_IT_BYTES = 16 << 20


def release_memory(weight_bytes: int) -> None:
    """Graphs and Keras models are cycles, which hold their weights until a full collection. That takes a while."""
    if weight_bytes > _WORTH_IT_BYTES:
        gc.collect()
        if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
            trim(0)  # glibc would keep the freed pages from ONNX Runtime's process
