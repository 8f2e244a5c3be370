"""Make today's Keras compute what the version that wrote a model computed."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import ModuleType
from typing import Any

import tensorflow as tf

from onnx_rnn.core.notes import Notes
from onnx_rnn.from_tensorflow.keras.internals import (
    Layer,
    Tensors,
    internal,
    keras2_internal,
)
from onnx_rnn.from_tensorflow.keras.keras2_rules import keras2_patches
from onnx_rnn.from_tensorflow.keras.keras3_rules import keras3_patches
from onnx_rnn.from_tensorflow.keras.model import KerasModel
from onnx_rnn.from_tensorflow.keras.tfjs.running import tfjs_patches
from onnx_rnn.from_tensorflow.keras.version import KerasVersion


def loop_module(source: KerasModel) -> ModuleType:
    """The module whose `rnn` function runs every recurrent layer's loop."""
    backend = internal(source.keras, "backend")
    return backend if callable(backend.rnn) else backend.rnn


def zeroes_the_wrong_steps(layer: Layer) -> bool:
    """A Keras bug: unrolled and backwards, a layer zeroes its outputs by a mask in the wrong order."""
    return all(getattr(layer, name, False) for name in ("unroll", "go_backwards", "zero_output_for_mask"))


def old_classes(version: KerasVersion) -> dict[str, type]:
    """Classes that today's Keras no longer finds by name, or that behaved differently."""
    if version.generation == 3:
        return {}
    cudnn = {name: getattr(keras2_internal("layers"), name) for name in ("CuDNNLSTM", "CuDNNGRU")}
    if not version.stacked_states_are_flat:
        return cudnn

    class StackedRNNCells(version.framework.layers.StackedRNNCells):  # type: ignore[misc,name-defined]
        """Takes and returns one flat list of states. Before Keras 2.2.3, the top cell's came first."""

        top_first = version.stacked_states_are_reversed

        def listed(self, per_cell: list[Any]) -> list[Any]:
            return list(tf.nest.flatten(per_cell[::-1] if self.top_first else per_cell))

        @property
        def state_size(self) -> list[int]:
            return self.listed([cell.state_size for cell in self.cells])

        def get_initial_state(
            self, inputs: Tensors = None, batch_size: tf.Tensor = None, dtype: tf.DType = None
        ) -> Tensors:
            return [tf.zeros([batch_size, size], dtype) for size in self.state_size]

        def build(self, shapes: Any) -> None:
            """A cell that takes constants is given their shapes too."""
            step, *constants = shapes if isinstance(shapes, list) else [shapes]
            for cell in self.cells if constants else ():
                with tf.name_scope(cell.name):
                    cell.build([step, *constants] if _takes_constants(cell) else step)
                cell.built = True
                step = (step[0], getattr(cell, "output_size", None) or tf.nest.flatten(cell.state_size)[0])
            super().build(shapes)

        def call(
            self, inputs: Tensors, states: Tensors, constants: Tensors = None, training: bool | None = None
        ) -> tuple[tf.Tensor, list[tf.Tensor]]:
            new_states = []
            for cell, own in zip(self.cells, states_by_cell(self, list(states)), strict=True):
                inputs, own = cell(inputs, own, **({"constants": constants} if _takes_constants(cell) else {}))
                new_states.append(own)
            return inputs, self.listed(new_states)

    return cudnn | {"StackedRNNCells": StackedRNNCells}


def _takes_constants(cell: Layer) -> bool:
    return "constants" in inspect.signature(cell.call).parameters


def states_by_cell(stack: Layer, states: list[tf.Tensor]) -> list[list[tf.Tensor]]:
    """Split the flat list of states of `StackedRNNCells` into one list for each cell, bottom cell first."""
    order = slice(None, None, -1 if getattr(stack, "top_first", False) else 1)
    rest = iter(states)
    return [[next(rest) for _ in tf.nest.flatten(cell.state_size)] for cell in list(stack.cells)[order]][order]


@contextmanager
def as_its_version(source: KerasModel, notes: Notes) -> Iterator[None]:
    """Within the block, every layer behaves as in the version of Keras that wrote the model."""
    patches = keras3_patches if source.version.generation == 3 else keras2_patches
    with ExitStack() as stack:
        for patch in tfjs_patches(source, notes) if source.version.is_tfjs else ():
            stack.enter_context(patch)
        for visit in source.walk():
            for patch in patches(source, visit, notes):
                stack.enter_context(patch)
        yield
