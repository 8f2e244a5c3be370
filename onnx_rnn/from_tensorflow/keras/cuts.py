"""Find the outputs of the layers that `--inputs` and `--outputs` name, while a Keras model is traced."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import tensorflow as tf

from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.options import SourceOptions
from onnx_rnn.from_tensorflow.keras.internals import LayerCall, Tensors
from onnx_rnn.from_tensorflow.keras.loading import free_sizes
from onnx_rnn.from_tensorflow.keras.model import KerasModel
from onnx_rnn.from_tensorflow.patching import wrapped_call


@contextmanager
def watching_layers(
    source: KerasModel, options: SourceOptions, own_inputs: set[str], outputs: dict[str, Tensors]
) -> Iterator[None]:
    """Collect the named layers' outputs in `outputs`: the first as NAME, any others as NAME:1 and so on."""
    cuts = {name.removesuffix(":0") for name in options.inputs} - own_inputs

    # A cut behind a Keras 2 Dense layer has had a free length since the first release, and programs may rely on that.
    is_keras2 = source.version.generation < 3
    frees_time = {visit.path for visit in source.walk() if is_keras2 and type(visit.layer) is source.keras.layers.Dense}

    def record(path: str, call: LayerCall, inputs: Tensors, **arguments: Any) -> Tensors:
        result = call(inputs, **arguments)
        tensors = tf.nest.flatten(result)
        for index, tensor in enumerate(tensors):
            if (name := f"{path}:{index}" if index else path) not in outputs:
                tensors[index] = _as_input(name, tensor, options, path in frees_time) if name in cuts else tensor
                outputs[name] = tensors[index]
        return tf.nest.pack_sequence_as(result, tensors)

    names = {*cuts, *options.outputs} - own_inputs
    with ExitStack() as stack:
        for visit in source.walk():
            if any(visit.path in (name, name.rpartition(":")[0]) for name in names):
                stack.enter_context(wrapped_call(visit.layer, partial(record, visit.path)))
        yield


def _as_input(name: str, tensor: Tensors, options: SourceOptions, frees_time: bool) -> tf.Tensor:
    """A tensor of its own, since a layer may return one tensor twice, or the one that it was given.

    Later layers may build its shape into their ops, as Keras 3 does with the number of steps. So it gets the shape
    that the input will have.
    """
    if isinstance(tensor, tf.RaggedTensor):
        raise RefusedError(f"'{name}' is ragged, so it cannot become an input. Cut at a layer with a dense output.")
    shape = tensor.shape
    if (stated := options.shape.get(name) or options.shape.get(f"{name}:0")) is not None:
        if shape.rank not in (None, len(stated)):
            raise RefusedError(f"--shape gives '{name}' {len(stated)} axes, but its shape is {shape}.")
        shape = free_sizes(stated)
    elif frees_time and (shape.rank or 0) > 2:
        shape = [*[None] * (shape.rank - 1), shape[-1]]
    shapeless = tf.compat.v1.placeholder_with_default(tensor, None)  # two known shapes would have to agree
    cut = tf.compat.v1.placeholder_with_default(shapeless, shape)
    if (mask := getattr(tensor, "_keras_mask", None)) is not None:
        cut._keras_mask = mask
    return cut
