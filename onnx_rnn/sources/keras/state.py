"""Pass the state of stateful layers in and out, in place of the variables that Keras keeps it in."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import tensorflow as tf

from onnx_rnn.patching import patched, wrapped_call
from onnx_rnn.sources.keras.model import KerasModel, Visit, split_initial_state


def _state_names(visit: Visit) -> list[str]:
    count = len(tf.nest.flatten(visit.layer.states))
    is_stack = hasattr(getattr(visit.layer, "cell", None), "cells")
    suffixes = ["h", "c"][:count] if count <= 2 and not is_stack else [f"state{index}" for index in range(count)]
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
def explicit_state(source: KerasModel, state: dict[str, Any]) -> Iterator[None]:
    """Each call of a stateful layer starts from `state` and leaves its final state there."""
    with ExitStack() as stack:
        for visit in _stateful_layers(source):
            stack.enter_context(wrapped_call(visit.layer, partial(_call_with_state, source, visit, state)))
        yield


def _call_with_state(
    source: KerasModel, visit: Visit, state: dict[str, Any], call: Callable[..., Any], inputs: Any, **arguments: Any
) -> Any:
    layer, names = visit.layer, _state_names(visit)
    inputs, initial = split_initial_state(layer, inputs, arguments.pop("initial_state", None))
    kept = [tf.cast(state[name], layer.compute_dtype or state[name].dtype) for name in names]
    if initial is None:
        initial = kept
    elif source.version.kept_state_beats_initial_state and not source.is_cudnn(layer):
        has_run = tf.reduce_any([tf.reduce_any(tf.not_equal(tensor, 0)) for tensor in kept])
        initial = [tf.where(has_run, own, given) for own, given in zip(kept, initial, strict=True)]
    returns_state, structure = layer.return_state, layer.states
    with patched(layer, stateful=False, _stateful=False, return_state=True):
        result = call(inputs, initial_state=tf.nest.pack_sequence_as(_plain(structure), initial), **arguments)
    for name, tensor in zip(names, tf.nest.flatten(result[1:]), strict=True):
        state[name] = tf.cast(tensor, state[name].dtype)
    return result if returns_state else result[0]


def _plain(structure: Any) -> Any:
    """The nesting of a layer's states, without Keras's tracked containers."""
    return [_plain(item) for item in structure] if isinstance(structure, list | tuple) else None
