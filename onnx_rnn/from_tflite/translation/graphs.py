"""Translate a whole TFLite model, with its loops and branches, into the graph that TensorFlow sources are read as."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from onnx_rnn.core.array import Array
from onnx_rnn.core.errors import RefusedError, brief
from onnx_rnn.from_tensorflow.graph.graph import Node
from onnx_rnn.from_tensorflow.graph.inline import read_graph
from onnx_rnn.from_tensorflow.graph.raw import RawGraph
from onnx_rnn.from_tflite.file.choosing import Chosen, public_name
from onnx_rnn.from_tflite.file.fused import FUSED_OPS, fused_layers
from onnx_rnn.from_tflite.file.reading import damaged
from onnx_rnn.from_tflite.file.subgraphs import ABSENT, Operator, Subgraph, callees, integers, numbered, text
from onnx_rnn.from_tflite.translation.arrays import (
    Collected,
    Computed,
    Number,
    collected_lists,
    is_zeros,
    pass_constants,
    wanted_of,
)
from onnx_rnn.from_tflite.translation.fused import run_layer
from onnx_rnn.from_tflite.translation.ops import RULES

TRANSLATED_OPS = frozenset([*RULES, *FUSED_OPS, "WHILE", "IF"])
Origins = dict[str, tuple[int, int]]
"""For tensors of the translation, once its loops are inlined: the subgraph and the tensor that each stands for."""


def translate(chosen: Chosen) -> tuple[RawGraph, Origins]:
    main, origins = chosen.main, Origins()
    with tf.Graph().as_default() as traced:
        fed = [tf.compat.v1.placeholder(main.dtype(t), main.shape(t), "input") for t in chosen.inputs.values()]
        results = [tf.identity(result, "output") for result in _Walk(main, fed, origins).compute(main.outputs)]
    graph_def = traced.as_graph_def()
    graph = read_graph(graph_def)
    graph.inputs = {name: tensor.name for name, tensor in zip(chosen.inputs, fed, strict=True)}
    graph.outputs = {name: tensor.name for name, tensor in zip(chosen.outputs, results, strict=True)}
    states = {name: (graph.inputs.pop(f"{name}_in"), graph.outputs.pop(f"{name}_out")) for name in chosen.states}
    known = [*graph.inputs, *graph.outputs]
    return RawGraph(graph, graph_def.library, _no_variable, known_names=known, states=states, is_live=True), origins


def _no_variable(node: Node) -> Array:
    raise RefusedError("A TFLite file holds no TensorFlow variable.")


def as_floats(graph: Subgraph, tensor: int) -> Array | None:
    """A constant's value, in float32 if it is stored in float16 or quantized."""
    if (stored := graph.constant(tensor)) is None or not (graph.is_quantized(tensor) or stored.dtype == np.float16):
        return stored
    if not graph.is_quantized(tensor):
        return stored.astype(np.float32)
    scaling = graph.tensors[tensor].quantization
    along = [-1 if axis == scaling.quantizedDimension else 1 for axis in range(stored.ndim)]
    zero, scale = (np.reshape(part, along) for part in (integers(scaling.zeroPoint) or 0, scaling.scale))
    return np.asarray((stored.astype(np.int32) - zero.astype(np.int32)).astype(np.float32) * scale, np.float32)


class _Walk:
    """One run through a subgraph."""

    def __init__(
        self, graph: Subgraph, inputs: Sequence[tf.Tensor], origins: Origins | None = None, prefix: str = ""
    ) -> None:
        """It fills in `origins`. Inlining will put `prefix` before the names of its ops."""
        self.origins, self.prefix = {} if origins is None else origins, prefix
        self.scopes = [layer.name for layer in fused_layers(graph)]
        self.graph = graph
        self.values = {t: value for t, value in zip(graph.inputs, inputs, strict=True) if t not in graph.known}

    def compute(self, tensors: Sequence[int]) -> list[tf.Tensor]:
        graph = self.graph
        for op in graph.needed(tensors):
            try:
                self.values |= zip(op.outputs, tf.nest.flatten(self._results(op)), strict=True)
            except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, tf.errors.OpError) as error:
                raise RefusedError(
                    f"The op {graph.kind(op)} (tensor '{public_name(graph, op.outputs[0])}') does not fit its inputs "
                    f"or options: {brief(error, 200)} If the file is not damaged, give the model that it was made from."
                ) from error
            for tensor in op.outputs:
                self.origins.setdefault(self.prefix + self.values[tensor].name, (graph.index, tensor))
        return [self.value(tensor) for tensor in tensors]

    def value(self, tensor: int) -> Any:
        if tensor != ABSENT and tensor not in self.values:
            is_empty = 0 in (shape := integers(self.graph.tensors[tensor].shape))
            stored = np.zeros(shape, self.graph.dtype(tensor)) if is_empty else as_floats(self.graph, tensor)
            if stored is None:
                raise damaged(f"nothing computes the tensor '{self.graph.name(tensor)}'")
            self.values[tensor] = tf.constant(stored)
        return self.values.get(tensor)

    def number(self, number: Number) -> tf.Tensor:
        return self.value(number.tensor) if isinstance(number, Computed) else tf.constant(number)

    def _results(self, op: Operator) -> Any:
        graph, kind = self.graph, self.graph.kind(op)
        if kind in FUSED_OPS:
            return self._fused(op)
        if kind in ("WHILE", "IF"):
            called = [Subgraph(graph.model, index) for index in callees(op)]
            return self._loop(op, *called) if kind == "WHILE" else self._branch(op, *called)
        inputs = [self.value(tensor) for tensor in op.inputs]
        with _scope(public_name(graph, op.outputs[0]).rpartition("/")[0]):
            result = RULES[kind](op.builtinOptions, *inputs)
            return tf.cast(result, graph.dtype(op.outputs[0])) if kind in ("CAST", "SHAPE") else result

    def _fused(self, op: Operator) -> Any:
        sequences = []
        for layer in (layer for layer in fused_layers(self.graph) if layer.op is op):
            states = [None if starts_at_zeros(self.graph, state) else self.value(state) for state in layer.states]
            weights = [self.value(tensor) for tensor in layer.weights]
            with _scope(layer.name):
                sequences.append(run_layer(layer, self.value(op.inputs[0]), weights, states))
        return tf.concat(sequences, 2) if getattr(op.builtinOptions, "mergeOutputs", False) else sequences

    def _branch(self, op: Operator, *sides: Subgraph) -> Any:
        test, *given = map(self.value, op.inputs)
        taken, other = (lambda side=side: _Walk(side, given).compute(side.outputs) for side in sides)
        return tf.cond(tf.reshape(test, []), taken, other)

    def _loop(self, op: Operator, condition: Subgraph, body: Subgraph) -> list[tf.Tensor]:
        pass_constants(self.graph, op, condition, body)
        lists = collected_lists(self.graph, op, condition, body)
        layer = _plain(re.sub(r"^.*;|(tfl\.)?while\d*_body.*", "", text(body.stored.name)))
        self.scopes.append(scope := numbered(layer or "rnn", self.scopes))
        start = [self._list(body, lists[at]) if at in lists else self.value(t) for at, t in enumerate(op.inputs)]
        shapes = [_lasting_shape(value, body.shape(tensor)) for value, tensor in zip(start, body.inputs, strict=True)]

        def goes_on(*values: tf.Tensor) -> tf.Tensor:
            (test,) = _Walk(condition, values).compute(condition.outputs)
            return test if test.shape.rank == 0 else tf.reshape(test, [])

        def step(*values: tf.Tensor) -> list[tf.Tensor]:
            walk = _Walk(body, values, None if self.prefix else self.origins, f"{scope}/while/body/")
            computed = zip(body.inputs, values, walk.compute(wanted_of(body, lists)), strict=False)
            results = [old if tensor in body.known else new for tensor, old, new in computed]
            for at, one in lists.items():
                results[at] = RULES["FlexTensorListSetItem"](None, values[at], walk.number(one.index), results[at])
            for result, shape in zip(results, shapes, strict=True):
                result.set_shape(shape)
            return results

        with _scope(scope):
            ends = tf.while_loop(goes_on, step, start, shape_invariants=shapes)
        return [_stacked(end, body, lists[at]) if at in lists else end for at, end in enumerate(ends)]

    def _list(self, body: Subgraph, one: Collected) -> tf.Tensor:
        return tf.raw_ops.TensorListReserve(num_elements=self.number(one.size), **_element(body, one))


def starts_at_zeros(graph: Subgraph, state: int) -> bool:
    """Whether a fused op's state is its own, and not one that the model computes or is given."""
    return is_zeros(graph, state) or not (graph.maker(state) or state in graph.inputs)


def _scope(name: str) -> Any:
    """A name scope that may be entered again. The names of layers come from these."""
    return tf.compat.v1.name_scope(f"{_plain(name) or 'model'}/")


def _plain(name: str) -> str:
    return re.sub(r"[^\w./]", "_", name, flags=re.ASCII).strip("_/")


def _element(body: Subgraph, one: Collected) -> dict[str, Any]:
    sizes = [-1 if size is None else size for size in one.element_shape]
    return {"element_shape": sizes, "element_dtype": tf.as_dtype(body.dtype(one.element))}


def _stacked(items: tf.Tensor, body: Subgraph, one: Collected) -> tf.Tensor:
    count = one.size if isinstance(one.size, int) else -1
    return tf.raw_ops.TensorListStack(input_handle=items, num_elements=count, **_element(body, one))


def _lasting_shape(start: tf.Tensor, declared: Sequence[int | None]) -> tf.TensorShape:
    """The sizes that a loop's value starts with, and that the file says it keeps."""
    return start.shape.most_specific_compatible_shape(declared) if declared else start.shape
