"""LiteRT, for `onnx_file/runtimes/server.py`. It runs in a child process, and imports nothing of ours.

Inputs and outputs are named by their positions. Each has a further first axis: a series of calls to one interpreter.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType


class Model:
    def __init__(self, content: bytes) -> None:
        self._content = content
        interpreter = self._interpreter()  # this verifies the flatbuffer
        self.inputs = [str(position) for position in range(len(interpreter.get_input_details()))]
        self.outputs = [str(position) for position in range(len(interpreter.get_output_details()))]

    def _interpreter(self) -> Interpreter:
        # The default delegate, XNNPACK, has its own approximations and quantizes some ops by itself.
        resolver = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        return Interpreter(model_content=self._content, num_threads=1, experimental_op_resolver_type=resolver)

    def run(self, outputs: Sequence[str], feed: Mapping[str, Any]) -> list[Any]:
        """A new interpreter starts from the model's initial state. Without a feed, it only prepares its ops."""
        interpreter = self._interpreter()
        slots = {one["index"]: feed[str(at)] for at, one in enumerate(interpreter.get_input_details()) if feed}
        for index, series in slots.items():
            interpreter.resize_tensor_input(index, np.array(series.shape[1:], np.int32))
        interpreter.allocate_tensors()
        wanted, results = [one["index"] for one in interpreter.get_output_details()], []
        for arrays in zip(*slots.values(), strict=True):
            for index, array in zip(slots, arrays, strict=True):
                interpreter.set_tensor(index, np.array(array))
            interpreter.invoke()
            results.append([interpreter.get_tensor(index) for index in wanted])
        return [np.array([call[int(name)] for call in results]) for name in outputs]


class Adapter:
    def describe(self) -> tuple[str, list[str], list[str]]:
        return version("ai-edge-litert"), [], []

    def use(self, provider: str, options: dict[str, str]) -> bool:
        raise ValueError("LiteRT runs only on the CPU here")

    def load(self, model: bytes, folder: str, threads: int | None) -> Model:
        return Model(model)
