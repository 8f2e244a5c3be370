"""A loaded Keras model, and a walk over its layers that works in every generation."""

from __future__ import annotations

import hashlib
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import tensorflow as tf

from onnx_rnn.core.array import Array
from onnx_rnn.core.errors import RefusedError
from onnx_rnn.from_tensorflow.keras.version import KerasVersion


@dataclass
class KerasModel:
    model: Any
    version: KerasVersion
    stored: dict[int, list[Array]] = field(default_factory=dict)
    """By `id` of a recurrent layer, its arrays as the file held them, where loading had to convert them."""
    is_altered: bool = False
    """Whether anything else differs from what the installed Keras would run, such as Theano's mirrored kernels."""

    @property
    def keras(self) -> Any:
        return self.version.framework

    def is_recurrent(self, layer: Any) -> bool:
        return isinstance(layer, self.keras.layers.RNN)

    def is_cudnn(self, layer: Any) -> bool:
        return self.version.generation < 3 and hasattr(layer, "_process_batch") and self.is_recurrent(layer)

    def children(self, layer: Any) -> list[tuple[str, Any]]:
        if isinstance(layer, self.keras.layers.Bidirectional):
            return [("forward", layer.forward_layer), ("backward", layer.backward_layer)]
        if self.is_recurrent(layer):
            return []
        return [(child.name, child) for child in layer._flatten_layers(include_self=False, recursive=False)]

    def walk(self) -> Iterator[Visit]:
        """Each layer once, under a name of its own that shows where it is nested."""
        seen: set[int] = set()
        names: set[str] = set()

        def visit(parent: Any, prefix: str, parents: tuple[Any, ...]) -> Iterator[Visit]:
            for name, layer in self.children(parent):
                if id(layer) not in seen:
                    seen.add(id(layer))
                    path = prefix + name
                    while path in names:
                        path += "_"
                    names.add(path)
                    yield Visit(path, layer, parents)
                    yield from visit(layer, f"{path}/", (*parents, layer))

        return visit(self.model, "", ())

    def recurrent_layers(self) -> list[Visit]:
        return [visit for visit in self.walk() if self.is_recurrent(visit.layer)]

    def stacked_cells(self, layer: Any) -> list[Any] | None:
        return (
            list(layer.cell.cells)
            if isinstance(getattr(layer, "cell", None), self.keras.layers.StackedRNNCells)
            else None
        )

    def digest(self) -> str:
        """A hash for a model that came from no file. It leaves out names, which Keras numbers anew each time."""
        hasher = hashlib.sha256(" ".join(type(visit.layer).__name__ for visit in self.walk()).encode())
        for array in self.model.get_weights():
            hasher.update(np.ascontiguousarray(array).tobytes())
        return hasher.hexdigest()


@dataclass(frozen=True)
class Visit:
    path: str
    layer: Any
    parents: tuple[Any, ...]


def from_live(candidate: object) -> KerasModel | None:
    for package in ("keras", "tf_keras"):
        if (keras := sys.modules.get(package)) and isinstance(candidate, keras.Model):
            if not candidate.built:
                raise RefusedError("The model is not built, so it has no weights yet. Call it once, and load them.")
            return KerasModel(candidate, KerasVersion.parse(keras.__version__))
    return None


def call_name(path: str, earlier_calls: int) -> str:
    """A shared layer is one recurrence for each call."""
    return f"{path}#{earlier_calls + 1}" if earlier_calls else path


def split_initial_state(layer: Any, inputs: Any, initial_state: Any) -> tuple[Any, list[Any] | None]:
    """Keras 2 hands a recurrent layer its initial state either by name or after the sequence in a list."""
    if isinstance(inputs, list) and not getattr(layer, "_num_constants", 0) and hasattr(layer, "_num_constants"):
        inputs, initial_state = inputs[0], inputs[1:] or initial_state
    return inputs, None if initial_state is None else tf.nest.flatten(initial_state)
