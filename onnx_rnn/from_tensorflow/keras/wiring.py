"""Connect the layers of a Keras 2 functional model as its file means, where tf-keras would wait for ever."""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from onnx_rnn.core.errors import RefusedError
from onnx_rnn.from_tensorflow.files.keras_config import Config, members
from onnx_rnn.from_tensorflow.patching import patched


class _BoundedLayers(list[Config]):
    """tf-keras goes over the layers until it has made every call. Each pass makes one, or none ever will."""

    def __init__(self, layers: list[Config]) -> None:
        super().__init__(layers)
        self._passes_left = 1 + sum(len(layer["inbound_nodes"]) for layer in layers)

    def __iter__(self) -> Iterator[Config]:
        if not self._passes_left:
            raise RefusedError(
                "The architecture is damaged: its layers form a cycle, or read an output that no layer gives. "
                "Save the model again."
            )
        self._passes_left -= 1
        return super().__iter__()


def _references(item: Any) -> Iterator[tuple[str, int]]:
    """The layer and the number of its call, from each [layer, call, output] at any depth."""
    if isinstance(item, list) and [type(part) for part in item[:3]] == [str, int, int]:
        yield item[0], item[1]
    for member in members(item):
        yield from _references(member)


@contextmanager
def as_the_file_wires_it() -> Iterator[None]:
    """Versions disagree on whether the calls of a nested model count from 0 or from 1. The file's numbers tell."""
    functional = importlib.import_module("tf_keras.src.engine.functional")
    reconstruct, guess = functional.reconstruct_from_config, functional._should_skip_first_node

    def reconstruct_as_numbered(config: Config, *args: Any, **kwargs: Any) -> Any:
        used = set(_references([config["output_layers"], *(layer["inbound_nodes"] for layer in config["layers"])]))

        def counts_from_one(layer: Any) -> bool:
            calls = [call for name, call in used if name == layer.name]
            return min(calls) > 0 if calls and hasattr(layer, "layers") else bool(guess(layer))

        with patched(functional, _should_skip_first_node=counts_from_one):
            return reconstruct(config | {"layers": _BoundedLayers(config["layers"])}, *args, **kwargs)

    with patched(functional, reconstruct_from_config=reconstruct_as_numbered):
        yield
