"""A model that is loaded in a runtime, ready to run."""

from __future__ import annotations

import itertools
import tempfile
import uuid
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from onnx_rnn.core.array import Array
from onnx_rnn.onnx_file.file import OnnxFile
from onnx_rnn.onnx_file.runtimes.isolation import Runtime, RuntimeFailure

_LARGE_BYTES = 32 << 20
_SESSION_NUMBERS = itertools.count()


class Session:
    """Runs the file itself or, for a look inside, an edited proto or its bytes. By default, here on the CPU."""

    def __init__(self, file: OnnxFile, edited: Any = None, runtime: Runtime | None = None) -> None:
        self._runtime, self._number = runtime or Runtime(), next(_SESSION_NUMBERS)
        model = edited.SerializeToString() if isinstance(edited, onnx.ModelProto) else edited or str(file.path)
        self._inputs = self._open(model, str(file.path.parent))
        weakref.finalize(self, self._runtime.released.append, self._number)

    def _open(self, model: str | bytes, folder: str) -> Any:
        if isinstance(model, bytes) and len(model) > _LARGE_BYTES:
            # From a file, ONNX Runtime makes two copies fewer. A full disk, or external weights, need the bytes.
            with suppress(OSError, RuntimeFailure), tempfile.TemporaryDirectory(prefix="onnx-rnn-") as scratch:
                path = Path(scratch, f"{uuid.uuid4()}.onnx")
                path.write_bytes(model)
                return self._open(str(path), folder)
        return self._runtime.call("load the model", "open", self._number, model, folder)

    def inputs(self) -> list[Any]:
        """Each has a `name`, a `shape` and a `type`."""
        return list(self._inputs)

    def placements(self) -> list[tuple[str, str, str]] | None:
        """Each node's name, op and provider, if ONNX Runtime tells."""
        found: list[tuple[str, str, str]] | None = self._runtime.call("list its nodes", "placements", self._number)
        return found

    def run(self, feed: Mapping[str, Array], outputs: Sequence[str] | None = None) -> dict[str, Array]:
        given = {item.name: feed[item.name] for item in self._inputs if item.name in feed}
        results = self._runtime.call("run the model", "run", self._number, given, outputs)
        return {name: _as_array(result) for name, result in results.items()}


def _as_array(result: Any) -> Array:
    """A sequence or a map becomes one object, which agrees with nothing."""
    return result if isinstance(result, np.ndarray) else np.asarray(None)
