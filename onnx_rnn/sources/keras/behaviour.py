"""Make today's Keras compute what the version that wrote a model computed."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import tensorflow as tf

from onnx_rnn.errors import RefusedError
from onnx_rnn.notes import Notes
from onnx_rnn.patching import patched, wrapped_call
from onnx_rnn.sources.keras.model import KerasModel, Visit
from onnx_rnn.sources.keras.version import KerasVersion


def loop_module(source: KerasModel) -> Any:
    """The module whose `rnn` function runs every recurrent layer's loop."""
    backend = importlib.import_module(f"{source.keras.__name__}.src.backend")
    return backend if callable(backend.rnn) else backend.rnn


def old_classes(version: KerasVersion) -> dict[str, type]:
    """Classes that today's Keras no longer finds by name, or that behaved differently."""
    if version.generation == 3:
        return {}
    cudnn = {name: getattr(importlib.import_module("tf_keras.src.layers"), name) for name in ("CuDNNLSTM", "CuDNNGRU")}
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

        def get_initial_state(self, inputs: Any = None, batch_size: Any = None, dtype: Any = None) -> list[Any]:
            return [tf.zeros([batch_size, size], dtype) for size in self.state_size]

        def call(self, inputs: Any, states: Any, training: Any = None) -> tuple[Any, list[Any]]:
            new_states = []
            for cell, own in zip(self.cells, states_by_cell(self, list(states)), strict=True):
                inputs, own = cell(inputs, own)
                new_states.append(own)
            return inputs, self.listed(new_states)

    return cudnn | {"StackedRNNCells": StackedRNNCells}


def states_by_cell(stack: Any, states: list[Any]) -> list[list[Any]]:
    """Share a stack's flat list of states among its cells, bottom cell first."""
    order = slice(None, None, -1 if getattr(stack, "top_first", False) else 1)
    rest = iter(states)
    return [[next(rest) for _ in tf.nest.flatten(cell.state_size)] for cell in list(stack.cells)[order]][order]


@contextmanager
def as_its_version(source: KerasModel, notes: Notes) -> Iterator[None]:
    with ExitStack() as stack:
        for visit in source.walk():
            for patch in (_keras3_patches if source.version.generation == 3 else _keras2_patches)(source, visit, notes):
                stack.enter_context(patch)
        yield


def _keras2_patches(source: KerasModel, visit: Visit, notes: Notes) -> Iterator[Any]:
    layer, version, layers = visit.layer, source.version, source.keras.layers
    if source.is_recurrent(layer) and not source.is_cudnn(layer):
        yield patched(layer, _could_use_gpu_kernel=False)
        if version.bidirectional_repeats:
            yield patched(layer, zero_output_for_mask=False)
        if version.masked_output_is_state and not layer.unroll:
            yield wrapped_call(layer, partial(_with_old_mask_rule, loop_module(source)))
    if isinstance(layer, layers.TimeDistributed) and version.is_standalone:

        def without_mask(call: Callable[..., Any], inputs: Any, mask: Any = None, **arguments: Any) -> Any:
            passes = version.time_distributed_passes_mask and inputs.shape[0] is None
            return call(inputs, mask=mask if passes else None, **arguments)

        yield wrapped_call(layer, without_mask)
    if version.on_theano and version.generation == 2 and getattr(layer, "padding", None) == "same":
        yield from _theano_padding(visit, layers)


def _theano_padding(visit: Visit, layers: Any) -> Iterator[Any]:
    """Theano puts half a kernel in front. TensorFlow pads as little as it can, and more behind than in front."""
    layer = visit.layer
    sizes = getattr(layer, "kernel_size", None) or layer.pool_size
    is_centred = all(size == 1 or (size % 2 and stride == 1) for size, stride in zip(sizes, layer.strides, strict=True))
    if is_centred and (hasattr(layer, "kernel_size") or max(sizes) <= 3):
        return
    if type(layer) not in (layers.Conv1D, layers.Conv2D, layers.Conv3D) or max(layer.dilation_rate) > 1:
        raise RefusedError(
            f"'{visit.path}' uses Theano's \"same\" padding in a form that TensorFlow does not have. "
            "Replace it by explicit padding in the Keras that trained the model."
        )
    spatial = [[size // 2, (size - 1) // 2] for size in sizes]
    pads = [[0, 0], *spatial, [0, 0]] if layer.data_format == "channels_last" else [[0, 0], [0, 0], *spatial]
    yield patched(layer, padding="valid")
    yield wrapped_call(layer, lambda call, inputs: call(tf.pad(inputs, pads)))


def _with_old_mask_rule(module: Any, call: Callable[..., Any], inputs: Any, **arguments: Any) -> Any:
    run_loop = module.rnn

    def old_loop(step: Any, sequence: Any, initial: Any, mask: Any = None, **options: Any) -> Any:
        if mask is None:
            return run_loop(step, sequence, initial, **options)

        def masked_step(step_inputs: Any, states: Any) -> tuple[Any, Any]:
            x, real = step_inputs
            output, new_states = step(x, states)
            old = tf.nest.flatten(states)

            def keep(new: Any, previous: Any) -> Any:
                return tf.where(tf.reshape(real, [-1] + [1] * (new.shape.rank - 1)), new, previous)

            kept = [keep(new, previous) for new, previous in zip(tf.nest.flatten(new_states), old, strict=False)]
            return keep(output, old[0]), tf.nest.pack_sequence_as(new_states, kept)

        real_steps = tf.cast(mask, tf.bool)
        return run_loop(
            masked_step, (sequence, real_steps[..., None] if mask.shape.rank == 2 else real_steps), initial, **options
        )

    with patched(module, rnn=old_loop):
        return call(inputs, **arguments)


def _keras3_patches(source: KerasModel, visit: Visit, notes: Notes) -> Iterator[Any]:
    layer, version, layers = visit.layer, source.version, source.keras.layers
    if hasattr(layer, "use_cudnn"):
        yield patched(layer, use_cudnn=False)
    if isinstance(layer, (layers.RNN, layers.Bidirectional, layers.TimeDistributed)):
        if version.recurrent_layers_pass_mask:
            yield patched(layer, _supports_masking=True)
        elif version.numbers == (3, 16, 0) and type(layer).__module__.startswith("keras."):
            yield patched(layer, _supports_masking=False)
        if not any(isinstance(parent, layers.Bidirectional) for parent in visit.parents[-1:]):
            yield wrapped_call(layer, partial(_warn_of_lost_masks, source, visit, notes))
    if hasattr(layer, "_merge_function") and not version.merging_sees_masks:
        yield patched(layer, compute_mask=lambda inputs, mask=None: None)
        yield wrapped_call(layer, lambda call, inputs: call([tf.identity(tensor) for tensor in inputs]))


def _warn_of_lost_masks(
    source: KerasModel, visit: Visit, notes: Notes, call: Callable[..., Any], inputs: Any, **arguments: Any
) -> Any:
    layer, version = visit.layer, source.version
    attached = importlib.import_module("keras.src.backend.common.masking").get_keras_mask(inputs) is not None
    if arguments.get("mask") is None:
        if attached and arguments.get("initial_state") is not None:
            notes.add(
                "warning",
                f"'{visit.path}' ignores the mask on its input, because Keras 3 does when a layer is given an initial "
                "state. The ONNX file does the same.",
            )
    elif getattr(layer, "return_sequences", True):
        if not layer.supports_masking:
            notes.add(
                "warning",
                f"Keras {version.text} does not pass a mask on after '{visit.path}', and nor does the ONNX file. "
                "Later layers see the padding unless the model hands them the mask itself.",
            )
        if version.is_assumed:
            notes.add(
                "warning",
                f"Whether a mask gets past '{visit.path}' depends on the version of Keras, which the file does not "
                "give: it does up to 3.15 and not in 3.16.0. State it with --keras-version.",
            )
    return call(inputs, **arguments)
