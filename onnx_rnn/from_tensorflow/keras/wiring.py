"""Fix two cases in which tf-keras loops for ever while it connects the layers of a functional model."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from onnx_rnn.core.refusals import DamagedError
from onnx_rnn.from_tensorflow.files.keras_config import Config, members
from onnx_rnn.from_tensorflow.keras.internals import (
    Layer,
    keras2_internal,
)
from onnx_rnn.from_tensorflow.patching import patched


class _BoundedLayers(list[Config]):
    """A list of layers that refuses to be iterated more often than an undamaged model needs.

    tf-keras iterates until it has connected every call of every layer. Each pass connects at least one, or none will.
    """

    def __init__(self, layers: list[Config]) -> None:
        super().__init__(layers)
        self._passes_left = 1 + sum(len(layer["inbound_nodes"]) for layer in layers)

    def __iter__(self) -> Iterator[Config]:
        if not self._passes_left:
            raise DamagedError(
                "The architecture is damaged: its layers form a cycle, or read an output that no layer gives. "
                "Save the model again."
            )
        self._passes_left -= 1
        return super().__iter__()


def references(item: object) -> Iterator[list[Any]]:
    """Each [layer, call, output] at any depth."""
    if isinstance(item, list) and [type(part) for part in item[:3]] == [str, int, int]:
        yield item
    for member in members(item):
        yield from references(member)


@contextmanager
def as_the_file_wires_it() -> Iterator[None]:
    """Number the calls of a nested model as the file does. Some versions of Keras count from 0, and others from 1."""
    functional = keras2_internal("engine.functional")
    reconstruct, guess = functional.reconstruct_from_config, functional._should_skip_first_node

    def reconstruct_as_numbered(config: Config, *args: Any, **kwargs: Any) -> Any:
        read = [config["output_layers"], *(layer["inbound_nodes"] for layer in config["layers"])]
        used = {(name, call) for name, call, *_ in references(read)}

        def counts_from_one(layer: Layer) -> bool:
            calls = [call for name, call in used if name == layer.name]
            return min(calls) > 0 if calls and hasattr(layer, "layers") else bool(guess(layer))

        with patched(functional, _should_skip_first_node=counts_from_one):
            return reconstruct(config | {"layers": _BoundedLayers(config["layers"])}, *args, **kwargs)

    with patched(functional, reconstruct_from_config=reconstruct_as_numbered):
        yield
