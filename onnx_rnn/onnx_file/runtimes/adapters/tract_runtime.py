"""tract, which runs only on the CPU."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx
import tract


class Adapter:
    def describe(self) -> tuple[str, list[str], list[str]]:
        return tract.version(), ["CPU"], ["CPU"]

    def use(self, provider: str, options: dict[str, str]) -> bool:
        return False

    def load(self, model: str | bytes, folder: str, threads: int | None) -> Model:
        return Model(model)


class Model:
    """It is built again for each size of input: with a free batch, tract aborts on a node with no initial state."""

    def __init__(self, model: str | bytes) -> None:
        if isinstance(model, bytes):  # tract loads only files
            self._scratch = tempfile.TemporaryDirectory(prefix="onnx-rnn-")
            (path := Path(self._scratch.name, "model.onnx")).write_bytes(model)
            model = str(path)
        graph = onnx.load(model, load_external_data=False).graph
        stored = {tensor.name for tensor in graph.initializer}
        self.inputs = [value.name for value in graph.input if value.name not in stored]
        self.outputs = [value.name for value in graph.output]
        self._path, self._built = model, dict[tuple[str, ...], Any]()

    def run(self, outputs: Sequence[str], feed: Mapping[str, Any]) -> list[Any]:
        arrays = [feed[name] for name in self.inputs]
        if (facts := tuple(map(_fact, arrays))) not in self._built:
            self._built[facts] = self._build(facts)
        results = dict(zip(self.outputs, self._built[facts].run(arrays), strict=True))
        return [results[name].to_numpy() for name in outputs]

    def _build(self, facts: Sequence[str]) -> Any:
        model = tract.onnx().load(self._path)
        for index, fact in enumerate(facts):
            model.set_input_fact(index, fact)
        for index in range(model.output_count()):
            model.set_output_fact(index, None)
        return model.into_model().into_runnable()

    def placements(self, feed: Mapping[str, Any]) -> None:
        return None


def _fact(array: Any) -> str:
    """An array's sizes and type as tract writes them, such as "1,20,8,f32"."""
    dtype = "bool" if array.dtype == bool else f"{array.dtype.kind}{8 * array.itemsize}"
    return ",".join([*map(str, array.shape), dtype])
