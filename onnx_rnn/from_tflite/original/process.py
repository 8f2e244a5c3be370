"""LiteRT in a child process with a time limit, since it trusts a file and may crash or hang on a damaged one."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from onnx_rnn.core.array import Array
from onnx_rnn.core.refusals import DamagedError
from onnx_rnn.gate.runner import Rejected
from onnx_rnn.onnx_file.runtimes.launching import PipPackage
from onnx_rnn.onnx_file.runtimes.runtime import IsolatedRuntime, RuntimeFailure
from onnx_rnn.onnx_file.runtimes.table import RuntimeKind

_KIND = RuntimeKind("LiteRT", str(Path(__file__).with_name("adapter.py")), launcher=PipPackage("ai_edge_litert"))
SECONDS = 60.0
"""For one series of calls. A model that is meant for a phone needs a small part of that."""


class LiteRT:
    """Its methods raise Rejected for an error that LiteRT reports, and RefusedError if it crashes or hangs."""

    def __init__(self, resources: ExitStack) -> None:
        self._runtime = resources.enter_context(IsolatedRuntime(SECONDS, _KIND))
        self.version: str = self._runtime.describe()[0]

    def load(self, slot: str, content: bytes) -> None:
        """The model replaces the one that was in this slot."""
        self._call("load the model", "load", slot, content, "")

    def run(self, slot: str, series: Sequence[Array]) -> list[Array]:
        """Make a series of calls, with no reset between them. The first axis of each input and output counts those."""
        feed = {str(position): arrays for position, arrays in enumerate(series)}
        return list(self._call("run the model", "run", slot, feed, None).values())

    def _call(self, purpose: str, method: str, *arguments: object) -> Any:
        try:
            return self._runtime.call(purpose, method, *arguments)
        except RuntimeFailure as failure:
            try:
                self._runtime.describe()
            except RuntimeFailure:
                raise DamagedError(
                    f"LiteRT crashes on the TFLite file, or gives no answer in {SECONDS:g} s. The file is probably "
                    "damaged. Copy or download it again, or give the model that it was made from."
                ) from failure
            raise Rejected(f"{str(failure).rstrip('.')}.") from failure
