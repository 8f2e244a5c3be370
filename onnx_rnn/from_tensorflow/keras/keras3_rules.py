"""Patches that make a layer of the installed Keras 3 behave as in the release that wrote it."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import tensorflow as tf

from onnx_rnn.core.notes import Notes
from onnx_rnn.from_tensorflow.keras.internals import (
    LayerCall,
    Tensors,
    internal,
)
from onnx_rnn.from_tensorflow.keras.model import KerasModel, Visit
from onnx_rnn.from_tensorflow.patching import Patch, patched, wrapped_call


def keras3_patches(source: KerasModel, visit: Visit, notes: Notes) -> Iterator[Patch]:
    layer, version, layers = visit.layer, source.version, source.keras.layers
    if isinstance(layer, (layers.LSTM, layers.GRU)):
        yield patched(layer, use_cudnn=False)
    if type(layer) is layers.TimeDistributed:
        yield wrapped_call(layer, partial(_over_every_step, source, visit, notes))
    if isinstance(layer, (layers.RNN, layers.Bidirectional, layers.TimeDistributed)):
        if version.recurrent_layers_pass_mask:
            yield patched(layer, _supports_masking=True)
        elif version.numbers == (3, 16, 0) and type(layer).__module__.startswith("keras."):
            yield patched(layer, _supports_masking=False)
        if not any(isinstance(parent, layers.Bidirectional) for parent in visit.parents[-1:]):
            yield wrapped_call(layer, partial(_warn_of_lost_masks, source, visit, notes))
    if not version.merging_sees_masks and isinstance(layer, internal(source.keras, "layers.merging.base_merge").Merge):
        yield patched(layer, compute_mask=lambda inputs, mask=None: None)
        yield wrapped_call(layer, lambda call, inputs: call([tf.identity(tensor) for tensor in inputs]))


def _over_every_step(
    source: KerasModel, visit: Visit, notes: Notes, call: LayerCall, inputs: Tensors, **arguments: Any
) -> Tensors:
    """Call `TimeDistributed` on one step at a time, if the number of steps is not fixed.

    In that case, Keras 3.15 and 3.16 mistake the batch size for the number of steps.
    """
    if inputs.shape[1] is not None:
        return call(inputs, **arguments)
    source.is_altered = True
    if source.version.numbers >= (3, 14, 0):
        notes.add(
            "warning",
            f"'{visit.path}' covers every step in the ONNX file, as it does when Keras is called eagerly. In "
            "predict(), Keras 3.15 and 3.16 can cover only as many steps as the batch has rows.",
        )
    mask = arguments.pop("mask", None)

    def one_step(time: tf.Tensor) -> tf.Tensor:
        def at_time(tensor: tf.Tensor | None) -> tf.Tensor | None:
            return None if tensor is None else tf.gather(tensor, time, axis=1)[:, None]

        return call(at_time(inputs), mask=at_time(mask), **arguments)[:, 0]

    steps = tf.range(tf.shape(inputs)[1])
    outputs = tf.map_fn(one_step, steps, fn_output_signature=tf.as_dtype(visit.layer.layer.compute_dtype))
    return tf.transpose(outputs, [1, 0, *range(2, outputs.shape.rank)])


def _warn_of_lost_masks(
    source: KerasModel, visit: Visit, notes: Notes, call: LayerCall, inputs: Tensors, **arguments: Any
) -> Tensors:
    layer, version = visit.layer, source.version
    attached = internal(source.keras, "backend.common.masking").get_keras_mask(inputs) is not None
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
                "name. It does up to 3.15, and does not in 3.16.0. Give the version with --keras-version.",
            )
    return call(inputs, **arguments)
