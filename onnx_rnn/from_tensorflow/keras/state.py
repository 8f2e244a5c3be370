"""Turn the state of stateful layers, which Keras keeps in variables, into inputs and outputs of the model."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import count
from typing import Any

import tensorflow as tf

from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.notes import Notes
from onnx_rnn.from_tensorflow.keras.internals import (
    LayerCall,
    Tensors,
)
from onnx_rnn.from_tensorflow.keras.model import KerasModel, Visit, split_initial_state
from onnx_rnn.from_tensorflow.patching import patched, wrapped_call


def _state_names(visit: Visit) -> list[str]:
    size = len(tf.nest.flatten(visit.layer.states))
    is_stack = hasattr(getattr(visit.layer, "cell", None), "cells")
    suffixes = ["h", "c"][:size] if size <= 2 and not is_stack else [f"state{index}" for index in range(size)]
    return [f"{visit.path.replace('/', '_')}_{suffix}" for suffix in suffixes]


def _stateful_layers(source: KerasModel) -> list[Visit]:
    return [visit for visit in source.recurrent_layers() if visit.layer.stateful and visit.layer.built]


def state_specs(source: KerasModel, batch: int | None) -> dict[str, tf.TensorSpec]:
    return {
        name: tf.TensorSpec([batch, *variable.shape[1:]], variable.dtype)
        for visit in _stateful_layers(source)
        for name, variable in zip(_state_names(visit), tf.nest.flatten(visit.layer.states), strict=True)
    }


@contextmanager
def explicit_state(source: KerasModel, state: dict[str, tf.Tensor], notes: Notes) -> Iterator[None]:
    """Each call of a stateful layer starts from `state` and leaves its final state there."""
    with ExitStack() as stack:
        for visit in _stateful_layers(source):
            stack.enter_context(wrapped_call(visit.layer, partial(_call_with_state, source, visit, state, notes)))
            if source.version.predates_tensorflow_2_2:
                stack.enter_context(wrapped_call(visit.layer, _only_once(source, visit)))
                _warn_of_lost_state(source, visit, notes)
        yield


def _only_once(source: KerasModel, visit: Visit) -> LayerCall:
    calls = count()

    def counted(call: LayerCall, inputs: Tensors, **arguments: Any) -> Tensors:
        if next(calls):
            raise RefusedError(
                f"The stateful layer '{visit.path}' is called more than once, and Keras {source.version.text} does "
                "not define which call's state it keeps. Give each call a layer of its own."
            )
        return call(inputs, **arguments)

    return counted


def _warn_of_lost_state(source: KerasModel, visit: Visit, notes: Notes) -> None:
    layers = source.keras.layers
    wrappers = (layers.TimeDistributed, *[layers.Bidirectional] * (source.version.numbers >= (2, 1, 0)))
    if wrapper := next((parent for parent in visit.parents if isinstance(parent, wrappers)), None):
        notes.add(
            "warning",
            f"Under TensorFlow 1, predict() of Keras {source.version.text} did not carry the state inside "
            f"'{wrapper.name}' from call to call. To get the same results, feed that state zeros each time.",
        )


def _call_with_state(
    source: KerasModel,
    visit: Visit,
    state: dict[str, tf.Tensor],
    notes: Notes,
    call: LayerCall,
    inputs: Tensors,
    **arguments: Any,
) -> Tensors:
    layer, names = visit.layer, _state_names(visit)
    inputs, initial = split_initial_state(layer, inputs, arguments.pop("initial_state", None))
    kept = [tf.cast(state[name], layer.compute_dtype or state[name].dtype) for name in names]
    if initial is None:
        initial = kept
    elif source.version.kept_state_beats_initial_state and not source.is_cudnn(layer):
        has_run = tf.reduce_any([tf.reduce_any(tf.not_equal(tensor, 0)) for tensor in kept])
        initial = [tf.where(has_run, own, given) for own, given in zip(kept, initial, strict=True)]
    elif source.version.text == "2.2.4-tf":
        notes.add(
            "assumption",
            f"The initial state of '{visit.path}' replaces its kept state, as up to TensorFlow 2.0. For 2.1, which "
            "writes the same version number, give --keras-version 2.3.0-tf.",
        )
    returns_state, structure = layer.return_state, layer.states
    stateful_flag = "stateful" if source.version.generation == 3 else "_stateful"  # tf-keras has a property over it
    with patched(layer, return_state=True, **{stateful_flag: False}):
        result = call(inputs, initial_state=tf.nest.pack_sequence_as(_plain(structure), initial), **arguments)
    for name, tensor in zip(names, tf.nest.flatten(result[1:]), strict=True):
        state[name] = tf.cast(tensor, state[name].dtype)
    return result if returns_state else result[0]


def _plain(structure: Any) -> Any:
    """The nesting of a layer's states, without Keras's tracked containers."""
    return [_plain(item) for item in structure] if isinstance(structure, list | tuple) else None
