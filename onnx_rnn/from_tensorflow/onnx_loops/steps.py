"""Write an ONNX loop as the `Loop` that `lift/` reads, in a graph whose placeholders stand for the values around it."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir
import tensorflow as tf

from onnx_rnn.core.errors import brief
from onnx_rnn.from_tensorflow.graph.building import Ops
from onnx_rnn.from_tensorflow.graph.graph import Graph, Shape
from onnx_rnn.from_tensorflow.graph.inline import read_graph
from onnx_rnn.from_tensorflow.lift.cells.columns import NoMatch
from onnx_rnn.from_tensorflow.lift.frames import Carried, Loop, Written
from onnx_rnn.from_tensorflow.lift.sizes import AXIS_KEYS, VALUE_KEY
from onnx_rnn.from_tensorflow.onnx_loops.blends import as_blend
from onnx_rnn.from_tensorflow.onnx_loops.ops import TRANSLATIONS
from onnx_rnn.onnx_graph.builder import constant_of, is_used
from onnx_rnn.onnx_graph.counted_loops import Along, CountedLoop, State
from onnx_rnn.onnx_graph.passes.rules import as_choice, is_filled_with, operand
from onnx_rnn.onnx_graph.sizes import Sizes
from onnx_rnn.onnx_graph.views import reversal_by

SCOPE = "loop"


class Translator:
    """Raises NoMatch if the loop holds what no cell does."""

    def __init__(self, counted: CountedLoop, sizes: Sizes) -> None:
        self._counted, self._sizes = counted, sizes
        self.graph = Graph()
        self.inputs: dict[ir.Value, str] = {}
        """The graph's inputs, in order."""
        self.results: list[ir.Value] = []
        """What each of the graph's outputs replaces."""
        self.states: dict[str, State] = {}
        """By the name of the step's placeholder."""
        self.conditions: dict[str, ir.Value] = {}
        """By the name of the step's Select node."""
        self._ops = Ops(self.graph, SCOPE)
        self._tensors: dict[ir.Value, tf.Tensor] = {}
        self._captured: dict[str, str] = {}
        self._outputs: dict[str, tf.Tensor] = {}

    def loop(self) -> Loop:
        with tf.Graph().as_default() as traced:
            try:
                carried = self._trace_counters() + self._trace_states()
                written = [self._trace_written(*pair) for pair in self._counted.written if is_used(pair[1].value)]
            except (ValueError, TypeError, IndexError, RecursionError) as error:  # TensorFlow's, for shapes and types
                raise NoMatch(f"its step cannot be followed ({brief(error, 120)})") from error
        step = read_graph(traced.as_graph_def())
        step.inputs = {node.name: node.output() for node in step.with_op("Placeholder")}
        step.outputs = {name: tensor.name for name, tensor in self._outputs.items()}
        return Loop(SCOPE, "condition", step, carried, written, self._captured)

    def _trace_counters(self) -> list[Carried]:
        counted, ops = self._counted, self._ops
        number = self._number = tf.compat.v1.placeholder(tf.int32, (), "number")
        tests = [number < self._tensor(limit) for limit in counted.limits]
        self._outputs |= {"number": number + 1, "index": number, "condition": tests[0]}
        for test in tests[1:]:
            self._outputs["condition"] &= test
        for value, start in counted.counters.items():
            counter = tf.cast(number + start if start else number, (value.dtype or ir.DataType.INT64).numpy())
            self._tensors[value] = tf.reshape(counter, [1] * len(value.shape)) if value.shape else counter
        for value, along in counted.read.items():
            shape = self._shape(along.value) or ()
            axis, sequence = along.axis % max(len(shape), 1), self._outer(along.value)
            sequence = ops.move_to_front(sequence, axis, len(shape))
            whole = (shape[axis], *shape[:axis], *shape[axis + 1 :])
            inner = self._capture(ops.reverse(sequence, 0) if along.is_reversed else sequence, whole)
            self._tensors[value] = tf.gather(inner, number)
        return [Carried(ops.integers(0), None, number.name, "number")]

    def _trace_states(self) -> list[Carried]:
        for state in self._counted.states:
            if self._dtype(state.initial) != tf.float32:
                raise NoMatch("it carries a value that is not float32")
            current = tf.compat.v1.placeholder(tf.float32, self._shape(state.initial), "state")
            self._tensors[state.current], self.states[current.op.name] = current, state
        carried = []
        for name, state in self.states.items():
            current, following = self._tensors[state.current], self._tensor(state.following)
            sizes = zip(current.shape, following.shape, strict=True)
            if any(old is not None and old != new and (old == 1 or new is not None) for old, new in sizes):
                raise NoMatch("its state changes shape")
            self._outputs[name] = following
            final = self._result(state.final) if is_used(state.final) else None
            carried.append(Carried(self._outer(state.initial), final, current.name, name))
        return carried

    def _trace_written(self, element: ir.Value, along: Along) -> Written:
        name, ops = f"element_{len(self._outputs)}", self._ops
        tensor = self._outputs[name] = self._tensor(element)
        final, rank = self._result(along.value, tensor.dtype), tensor.shape.rank + 1
        result, axis = ops.reverse(final, 0) if along.is_reversed else final, along.axis % rank
        order = [*range(1, axis + 1), 0, *range(axis + 1, rank)]
        self.graph.outputs[final] = ops.transpose(result, order) if axis else result
        return Written(ops.integers(0), final, "index", name, name)

    def _result(self, value: ir.Value, dtype: tf.DType = tf.float32) -> str:
        final = self.graph.add_placeholder("final", dtype, None)
        self.graph.outputs[final] = final
        self.results.append(value)
        return final

    def _tensor(self, value: ir.Value) -> tf.Tensor:
        """The step's tensor for a value of the body, or for one that the body reads from outside."""
        value = self._counted.invariants.get(value, value)
        if value in self._tensors:
            return self._tensors[value]
        if (array := constant_of(value)) is not None:
            self._tensors[value] = tf.constant(array)
        elif value.graph is not self._counted.body:
            self._tensors[value] = self._capture(self._outer(value), self._shape(value))
        elif choice := as_choice(value) or as_blend(value, self._counted, self._sizes):
            condition, *sides = map(self._tensor, choice)
            chosen = self._tensors[value] = tf.where(tf.cast(condition, tf.bool), *sides)
            self.conditions[chosen.op.name] = choice[0]
        elif (node := value.producer()) and not node.domain and node.op_type in TRANSLATIONS:
            made = TRANSLATIONS[node.op_type](node, *(given and self._tensor(given) for given in node.inputs))
            self._tensors.update(zip(node.outputs, tf.nest.flatten(made), strict=True))
        else:
            raise NoMatch(f"its step applies {node.op_type if node else 'a list'}, which no recurrent node does")
        return self._tensors[value]

    def _capture(self, outer: str, shape: Shape) -> tf.Tensor:
        inner = tf.compat.v1.placeholder(self.graph.dtype(outer), shape, "outer")
        self._captured[inner.name] = outer
        return inner

    def _outer(self, value: ir.Value) -> str:
        """The tensor for a value outside the loop, with what lifting needs to know of it."""
        if (array := constant_of(value)) is not None:
            return self.graph.add_constant("stored", np.asarray(array))
        if (node := value.producer()) and (reversal := reversal_by(node)) and reversal.lengths is None:
            return self._ops.reverse(self._outer(operand(node)), reversal.time_axis)  # lifting keeps it in sight
        if value not in self.inputs:
            tensor = self.inputs[value] = self.graph.add_placeholder("given", self._dtype(value), self._shape(value))
            self.graph.inputs[tensor], facts, attrs = tensor, self._sizes.facts(value), self.graph.maker(tensor).attrs
            attrs[AXIS_KEYS] = facts.shape
            attrs |= {VALUE_KEY: facts.content.item()} if facts.content is not None and not facts.shape else {}
        filling = next((op for n, op in enumerate(("ZerosLike", "OnesLike")) if is_filled_with(value, n)), None)
        return self._ops.plain(filling, self.inputs[value]) if filling else self.inputs[value]

    def _dtype(self, value: ir.Value) -> tf.DType:
        if (dtype := self._sizes.facts(value).dtype) is None or self._sizes.shape(value) is None:
            raise NoMatch(f"the type or the rank of '{value.name}' is not known")
        return tf.as_dtype(dtype.numpy())

    def _shape(self, value: ir.Value) -> Shape:
        shape = self._sizes.shape(value)
        return None if shape is None else tuple(size.fixed for size in shape)
