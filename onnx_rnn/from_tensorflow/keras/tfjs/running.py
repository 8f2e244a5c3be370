"""Run a model's layers as TensorFlow.js does: in its order, and with its masks.

TensorFlow.js hands one set of keyword arguments to every layer, and sets the mask in it whenever a layer's input has
one. It never takes that mask out again. So a recurrent layer whose input has no mask gets the last one that was set.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import tensorflow as tf

from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.notes import Notes
from onnx_rnn.from_tensorflow.keras.internals import Layer, LayerCall, Model, Tensors
from onnx_rnn.from_tensorflow.keras.model import KerasModel
from onnx_rnn.from_tensorflow.keras.tfjs.layers import ELEMENTWISE_MERGES, PASS_MASKS_ON, SETTINGS
from onnx_rnn.from_tensorflow.patching import Patch, patched, wrapped_call

_LEAST_SQUARED_NORM = 1e-7


@dataclass(frozen=True)
class _Spoilt:
    """A mask that TensorFlow.js has given a wrong shape, or has freed. A layer that reads it fails or computes junk."""

    by: str


Mask = Any
"""A tensor, a `_Spoilt` or None."""


def tfjs_patches(source: KerasModel, notes: Notes) -> Iterator[Patch]:
    run = _Run(source, notes)
    for layer in (source.model, *(visit.layer for visit in source.walk())):
        yield patched(layer, _get_input_masks=partial(run.mask_for, layer), _set_mask_metadata=lambda *_: None)
        if isinstance(layer, source.keras.Model):
            yield patched(layer, _run_internal_graph=partial(run.execute, layer))
        elif type(layer) is source.keras.layers.TimeDistributed:
            yield wrapped_call(layer, partial(run.for_each_step, layer))
        elif type(layer) is source.keras.layers.Dot and layer.normalize:
            yield patched(layer, normalize=False)
            yield wrapped_call(layer, partial(_cosine, layer))
        elif type(layer) is source.keras.layers.BatchNormalization and layer.axis != [layer.input_spec.ndim - 1]:
            raise _unusable(layer, "its statistics along the wrong axis, on a CPU")
        elif type(layer) is source.keras.layers.Concatenate and layer.axis < -1:
            raise _unusable(layer, f"the last axis in place of axis {layer.axis}")


class _Run:
    def __init__(self, source: KerasModel, notes: Notes) -> None:
        self._source, self._layers, self._notes = source, source.keras.layers, notes
        self._mask: Mask = None
        """The one in the shared keyword arguments."""
        self._is_left_over = False
        self._has_arguments = False
        """They are made when the first mask is. A nested model that starts before then makes its own."""

    def execute(self, model: Model, inputs: Tensors, training: Any = None, mask: Tensors = None) -> Tensors:
        """Takes the place of Keras's walk through a model."""
        pairs = zip(model.inputs, model._flatten_to_reference_inputs(inputs), strict=True)
        values = {id(own): model._conform_to_reference_input(given, ref_input=own) for own, given in pairs}
        masks: dict[int, Mask] = {}
        called_with: dict[int, Mask] = {}
        inherited, had_arguments = self._mask, self._has_arguments
        for node in _in_order(model):
            given = tf.nest.map_structure(lambda one: values[id(one)], node.call_args[0])
            arriving = [masks.get(id(one)) for one in node.keras_inputs]
            self._is_left_over = all(one is None for one in arriving)
            if not self._is_left_over:
                self._mask, self._has_arguments = arriving[0], True
            if id(node) in called_with:
                _require_same_result(node.layer, called_with[id(node)] is self._mask)
                continue
            called_with[id(node)] = self._mask
            outputs = node.layer(given, training=False) if node.layer._expects_training_arg else node.layer(given)
            leaving = self._mask_after(node.layer, tf.nest.flatten(given), arriving)
            for own, value in zip(tf.nest.flatten(node.outputs), tf.nest.flatten(outputs), strict=True):
                values[id(own)], masks[id(own)] = value, leaving
        if not had_arguments:
            self._mask, self._has_arguments = None, False
        elif self._mask is not inherited and self._mask is not None:
            self._mask = _Spoilt(model.name)
        return tf.nest.map_structure(lambda one: values[id(one)], model._nested_outputs)

    def for_each_step(self, layer: Layer, call: LayerCall, inputs: Tensors, **arguments: Any) -> Tensors:
        """`TimeDistributed` hands the mask of the whole sequence to each step."""
        outer = self._mask
        self._mask = None if outer is None else _Spoilt(layer.name)
        outputs = call(inputs, **arguments)
        self._mask = outer
        return outputs

    def mask_for(self, layer: Layer, inputs: Tensors, input_list: list[tf.Tensor], *_: Any) -> tuple[Mask, bool]:
        """Takes the place of Keras's search for a layer's mask. Returns it, and whether there is one."""
        is_recurrent, x = self._source.is_recurrent(layer), input_list[0]
        is_own = type(layer).__name__ not in SETTINGS and not isinstance(layer, self._source.keras.Model)
        reads_masks = is_recurrent or type(layer) is self._layers.Softmax or (is_own and layer._expects_mask_arg)
        if self._mask is None or not reads_masks:
            return None, False
        if isinstance(self._mask, _Spoilt):
            raise _unusable(layer, f"a mask that '{self._mask.by}' has spoilt")
        if not _fits(self._mask, x, is_recurrent, self._is_left_over) and not is_own:
            raise _unusable(layer, "a mask of another shape than its input")
        if not self._is_left_over:
            return self._mask, True
        self._notes.add(
            "warning",
            f"The input of '{layer.name}' has no mask, but TensorFlow.js gives it that of an earlier layer. "
            "The ONNX file does the same.",
        )
        return (_first_steps(self._mask, x, layer.go_backwards) if is_recurrent else self._mask), True

    def _mask_after(self, layer: Layer, inputs: list[tf.Tensor], masks: list[Mask]) -> Mask:
        """Every output of a layer gets the mask of its first."""
        kind = type(layer).__name__
        if kind in ("Embedding", "Masking"):
            return layer.compute_mask(inputs[0])
        if self._source.is_recurrent(layer) or kind == "Bidirectional":
            return masks[0] if layer.return_sequences else None
        if kind in ELEMENTWISE_MERGES:
            return None if masks[0] is None else _Spoilt(layer.name)
        if kind == "Concatenate" and any(mask is not None for mask in masks):
            pairs = [(mask, x) for mask, x in zip(masks, inputs, strict=True) if mask is not None]
            is_sound = all(tf.is_tensor(mask) and mask.shape.rank == x.shape.rank - 1 for mask, x in pairs)
            return layer.compute_mask(inputs, masks) if is_sound else _Spoilt(layer.name)
        is_own = kind not in SETTINGS and not isinstance(layer, self._source.keras.Model)
        return masks[0] if kind in PASS_MASKS_ON or (is_own and layer.supports_masking) else None


def _in_order(model: Model) -> list[Any]:
    """The calls of a model's layers, depth first from each output, and from a layer's last input to its first.

    A call comes up once for each of its outputs that is used, since TensorFlow.js repeats it for each.
    """
    order: dict[int, Any] = {}
    pending, given = [(tensor, False) for tensor in reversed(model.outputs)], set(map(id, model.inputs))
    while pending:
        tensor, is_ready = pending.pop()
        layer, call, _ = tensor._keras_history
        node = layer._inbound_nodes[call]
        if is_ready:
            order.setdefault(id(tensor), node)
        elif id(tensor) not in given and id(tensor) not in order:
            pending += [(tensor, True), *((one, False) for one in node.keras_inputs)]
    return list(order.values())


def _require_same_result(layer: Layer, has_same_mask: bool) -> None:
    if layer.stateful:
        raise _unusable(layer, "each input several times, which moves its state on too far")
    if not has_same_mask:
        raise _unusable(layer, "another mask for each of its outputs")


def _fits(mask: tf.Tensor, x: tf.Tensor, is_recurrent: bool, may_be_longer: bool) -> bool:
    if mask.shape.rank != 2 or x.shape.rank != (3 if is_recurrent else 2):
        return False
    masked, steps = mask.shape[1], x.shape[1]
    if is_recurrent and None in (masked, steps):
        return True
    return bool(masked == steps or (is_recurrent and may_be_longer and masked > steps))


def _first_steps(mask: tf.Tensor, x: tf.Tensor, go_backwards: bool) -> tf.Tensor:
    """A mask that is longer than the sequence is read from the end at which the layer starts."""
    if mask.shape[1] is not None and mask.shape[1] == x.shape[1]:
        return mask
    steps = x.shape[1] or tf.shape(x)[1]
    return mask[:, -steps:] if go_backwards else mask[:, :steps]


def _unusable(layer: Layer, what: str) -> RefusedError:
    return RefusedError(
        f"TensorFlow.js gives '{layer.name}' {what}, so it fails there or computes nonsense. To have the model "
        "computed as Keras does, give --keras-version, with 2.15.0 if the model did not come from Keras."
    )


def _cosine(layer: Layer, call: LayerCall, inputs: Tensors) -> tf.Tensor:
    axes = [layer.axes] * 2 if isinstance(layer.axes, int) else layer.axes
    return call([tf.math.l2_normalize(x, axis, _LEAST_SQUARED_NORM) for x, axis in zip(inputs, axes, strict=True)])
