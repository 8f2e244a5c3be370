"""Keep a loop as an exact loop."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import tensorflow as tf

from onnx_rnn.from_tensorflow.graph.building import Ops
from onnx_rnn.from_tensorflow.graph.constants import constant_value, static_shapes
from onnx_rnn.from_tensorflow.graph.graph import Graph, TensorType
from onnx_rnn.from_tensorflow.graph.inline import splice
from onnx_rnn.from_tensorflow.lift.frames import Loop
from onnx_rnn.from_tensorflow.lift.stand_ins import LOOP, KeptLoop


def keep_loop(graph: Graph, loop: Loop, name: str, reason: str, lift_body: Callable[[Graph], None]) -> None:
    body = loop.step.copy()
    outputs, currents = body.outputs, [one.current for one in loop.carried]
    # TensorFlow tests before each iteration. ONNX tests once before the first, and then at the end of each.
    at_start = loop.captured | {one.current: one.initial for one in loop.carried}
    (starts,) = graph.copy_from(body, [outputs["condition"]], at_start)
    at_end = {tensor: tensor for tensor in loop.captured} | {one.current: outputs[one.next] for one in loop.carried}
    (goes_on,) = body.copy_from(body, [outputs["condition"]], at_end)
    results = [goes_on, *(outputs[one.next] for one in loop.carried)]
    results += [outputs[key] for array in loop.written for key in (array.index, array.value)]
    overwrites = [constant_value(body, outputs[array.index]) is not None for array in loop.written]
    body.inputs = {tensor: tensor for tensor in (*currents, *loop.captured)}
    body.outputs = {str(position): tensor for position, tensor in enumerate(results)}
    lift_body(body)
    shapes = static_shapes(body, [*body.inputs.values(), *body.outputs.values()])
    scanned = list(body.outputs.values())[1 + len(currents) :]
    node = graph.add(loop.name, LOOP, [starts, *(one.initial for one in loop.carried), *loop.captured.values()])
    node.value = KeptLoop(name, reason, body, len(currents))
    node.output_types = (
        *(TensorType(body.dtype(tensor), shapes[tensor]) for tensor in currents),
        *(TensorType(body.dtype(t), None if (shape := shapes[t]) is None else (None, *shape)) for t in scanned),
    )
    finals = {one.final: node.output(position) for position, one in enumerate(loop.carried) if one.final}
    for position, (array, overwrite) in enumerate(zip(loop.written, overwrites, strict=True)):
        indices, values = (node.output(len(currents) + 2 * position + offset) for offset in (0, 1))
        if overwrite:  # how Keras keeps only the last output
            finals[array.final] = Ops(graph, loop.name).index(values, slice(-1, None))
        else:
            place = partial(_place, shapes[scanned[2 * position + 1]])
            (finals[array.final],) = splice(graph, loop.name, place, [array.size, indices, values], [0, 1, None])
    graph.redirect(finals)


def _place(element_shape: Any, size: Any, indices: Any, values: Any) -> Any:
    """An element that was never written is zeros. An array may have grown past its first size."""
    length = tf.maximum(size, tf.reduce_max(indices) + 1)
    zeros = tf.zeros(tf.concat([[length], tf.shape(values)[1:]], 0), values.dtype)
    placed = tf.tensor_scatter_nd_update(zeros, indices[:, None], values)
    return placed if element_shape is None else tf.ensure_shape(placed, [None, *element_shape])
