"""Patches that make a layer of tf-keras behave as in the Keras 1 or 2 that wrote it."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import tensorflow as tf

from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.notes import Notes
from onnx_rnn.from_tensorflow.keras.model import KerasModel, Visit
from onnx_rnn.from_tensorflow.patching import patched, wrapped_call


def keras2_patches(source: KerasModel, visit: Visit, notes: Notes) -> Iterator[Any]:
    layer, version, layers = visit.layer, source.version, source.keras.layers
    kind = type(layer)
    if source.is_recurrent(layer) and not source.is_cudnn(layer):
        yield patched(layer, _could_use_gpu_kernel=False)
        if version.bidirectional_repeats:
            yield patched(layer, zero_output_for_mask=False)
        if version.masked_output_is_state and not layer.unroll:
            yield wrapped_call(layer, _with_old_mask_rule)
    is_time_major_pair = kind is layers.Bidirectional and getattr(layer.layer, "time_major", False)
    if is_time_major_pair and layer.return_sequences and version.numbers < (2, 4, 0):
        raise RefusedError(
            f"'{visit.path}' is bidirectional and time-major, for which Keras {version.text} reverses the batch "
            "and not time. Rebuild it batch-major, or give --keras-version 2.4.0 to reverse time."
        )
    if isinstance(layer, layers.TimeDistributed) and version.predates_tensorflow_2_2:
        yield from _time_distributed_masks(source, visit, notes)
    if kind is layers.ReLU and not version.relu_passes_mask:
        yield patched(layer, compute_mask=lambda inputs, mask=None: None)
    if kind is layers.Softmax and version.numbers <= (2, 4, 0):
        yield wrapped_call(layer, partial(_softmax, source, visit, notes))
    if kind is layers.MultiHeadAttention and not version.attention_sees_masks:
        yield patched(
            layer,
            compute_mask=lambda inputs, mask=None: None,
            _compute_attention_mask=lambda *inputs, attention_mask, **others: attention_mask,
        )
    if kind is layers.UpSampling2D and layer.interpolation == "bilinear":
        if version.resizes_from_the_corner:
            source.is_altered = True
            yield wrapped_call(layer, partial(_resize_from_the_corner, layer))
        elif version.text == "2.2.4-tf":
            notes.add("assumption", f"'{visit.path}' resizes as in TensorFlow 1.15, and not as in 1.13.")
    if version.on_theano and version.generation == 2 and getattr(layer, "padding", None) == "same":
        yield from _theano_padding(visit, layers)


def _time_distributed_masks(source: KerasModel, visit: Visit, notes: Notes) -> Iterator[Any]:
    """With a fixed batch, the wrapper ran its layer step by step, and neither gave it a mask nor asked it for one."""
    layer, version, layers = visit.layer, source.version, source.keras.layers
    is_stepwise = layer._build_input_shape[0] is not None  # as it was saved, whatever --shape says
    if is_stepwise:
        yield patched(layer, compute_mask=lambda inputs, mask=None: mask)
    is_ambiguous = is_stepwise and version.text == "2.2.4-tf"
    if is_ambiguous:  # TensorFlow 1.15 did fold time into the batch for most of its own layers
        is_stepwise = not layer._always_use_reshape or type(layer.layer) in (layers.LSTM, layers.GRU)

    def call_inner(call: Callable[..., Any], inputs: Any, mask: Any = None, **arguments: Any) -> Any:
        if is_ambiguous and mask is not None and layer.layer._expects_mask_arg:
            notes.add(
                "assumption",
                f"'{visit.path}' treats its mask as in TensorFlow 1.15. For TensorFlow 2.0 or 2.1, which label their "
                "files alike, give --keras-version 2.3.0-tf.",
            )
        passes = version.time_distributed_passes_mask and not is_stepwise
        return call(inputs, mask=mask if passes else None, **arguments)

    yield wrapped_call(layer, call_inner)


def _softmax(
    source: KerasModel, visit: Visit, notes: Notes, call: Callable[..., Any], inputs: Any, mask: Any = None
) -> Any:
    """The layer began to read masks in TensorFlow 2.4, whose files have the same label as those of 2.3."""
    if mask is None or source.version.numbers < (2, 4, 0):
        return call(inputs)
    notes.add(
        "assumption",
        f"'{visit.path}' applies its mask, as in TensorFlow 2.4. For 2.3, give --keras-version 2.3.0-tf.",
    )
    return call(inputs, mask=mask)


def _resize_from_the_corner(layer: Any, call: Callable[..., Any], inputs: Any) -> Any:
    is_channels_first = layer.data_format == "channels_first"
    images = tf.transpose(inputs, [0, 2, 3, 1]) if is_channels_first else inputs
    resized = tf.compat.v1.image.resize_bilinear(images, tf.shape(images)[1:3] * list(layer.size))
    resized = tf.transpose(resized, [0, 3, 1, 2]) if is_channels_first else resized
    resized.set_shape(layer.compute_output_shape(inputs.shape))
    return resized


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


def _with_old_mask_rule(call: Callable[..., Any], inputs: Any, **arguments: Any) -> Any:
    module = importlib.import_module("tf_keras.src.backend")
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
