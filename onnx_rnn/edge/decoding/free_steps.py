"""Free the length of a decoder's input in a graph that was built for one length.

The pass follows that axis from the input. Where a node has the length built in, it is written again for any length.
What it cannot free stays as it is, and `Causality` then refuses it.
"""

from __future__ import annotations

import onnx_ir as ir

from onnx_rnn.edge.decoding.measuring import Ruler, declare_size
from onnx_rnn.onnx_file.metadata import TIME
from onnx_rnn.onnx_file.nodes import LENGTHS, RECURRENT_OPS
from onnx_rnn.onnx_graph.builder import Builder, constant_of, remove_unused, replace
from onnx_rnn.onnx_graph.passes.reshapes import VIEWS
from onnx_rnn.onnx_graph.passes.rules import (
    ELEMENTWISE,
    again,
    is_embedding,
    is_filled_with,
    made_by,
    mixed_axes,
    operand,
    optional,
)
from onnx_rnn.onnx_graph.sizes import ONE, Shape, Size, Sizes, product

_T = Size(1, (TIME,))


def free_steps(graph: ir.Graph, tokens: ir.Value, axis: int) -> None:
    """Give that axis of the input `tokens` the free size TIME."""
    freeing = _Freeing(graph, tokens, axis)
    for node in list(graph):
        freeing.visit(node)
    remove_unused(graph)


class _Freeing:
    def __init__(self, graph: ir.Graph, tokens: ir.Value, axis: int) -> None:
        graph.sort()
        self._graph, self._old = graph, Sizes(graph)
        for node in graph:
            self._old.facts(node.outputs[0])
        self._tokens, self._axis, self._length = tokens, axis, (self._old.shape(tokens) or ())[axis]
        declare_size(tokens, axis, TIME)
        self._new = Sizes(graph)
        self._ruler = Ruler([tokens, *graph.inputs], self._new)
        # For an axis that holds [a, time, b] flattened into one: the size a.
        self._outer: dict[ir.Value, Size] = {}

    def visit(self, node: ir.Node) -> None:
        sequences = [value for value in node.inputs if value and self._time_axis(value) is not None]
        if not sequences:
            return
        self._outer |= dict.fromkeys(node.outputs, self._outer.get(sequences[0], ONE))
        builder, op = Builder.beside(self._graph, node), node.op_type
        if op == "Reshape":
            self._free_reshape(node, builder)
        elif op == "Expand":
            self._free_expand(node, builder)
        elif op in ELEMENTWISE or op == "Concat":
            self._free_operands(node, sequences[0], builder)
        elif op in RECURRENT_OPS and self._time_axis(node.inputs[0]) == 0:
            self._free_limit(node, builder)

    def _time_axis(self, value: ir.Value | None) -> int | None:
        return next((axis for axis, size in enumerate(self._new.shape(value) or ()) if TIME in size.symbols), None)

    def _free_reshape(self, node: ir.Node, builder: Builder) -> None:
        source, result = operand(node), node.outputs[0]
        before, after = self._old.shape(source), self._old.shape(result)
        if not (before and after):
            return
        leading = product(before[: self._time_axis(source)]) * self._outer.get(source, ONE)
        if place := _place_after_reshape(leading, self._length, after):
            axis, outer, inner = place
            if target := self._ruler.measure((*after[:axis], outer * _T * inner, *after[axis + 1 :]), builder):
                self._outer[self._rewrite(node, builder, target)] = outer

    def _free_expand(self, node: ir.Node, builder: Builder) -> None:
        before, after = self._new.shape(node.inputs[0]), self._old.shape(node.outputs[0])
        if before and after and (own := self._time_axis(node.inputs[0])) is not None:
            axis = own + len(after) - len(before)
            if target := self._ruler.measure((*after[:axis], before[own], *after[axis + 1 :]), builder):
                self._outer[self._rewrite(node, builder, target)] = self._outer[node.outputs[0]]

    def _rewrite(self, node: ir.Node, builder: Builder, target: ir.Value) -> ir.Value:
        result = again(builder, node, [node.inputs[0], target])
        self._old.inherit(result, node.outputs[0])
        replace(node.outputs[0], result)
        return result

    def _free_operands(self, node: ir.Node, sequence: ir.Value, builder: Builder) -> None:
        """An operand that is the same at each step, such as a repeated context, is repeated as often as needed."""
        shape, own = self._new.shape(sequence) or (), self._time_axis(sequence) or 0
        for position, value in enumerate(node.inputs):
            sizes = self._new.shape(value) or ()
            axis = own + len(sizes) - len(shape)
            is_built_in = shape[own] == _T and axis >= 0 and sizes[axis] == self._length
            if value and is_built_in and self._is_uniform(value, axis):
                freed = builder.op("Slice", value, [0], [1], [axis])
                if node.op_type == "Concat":
                    target = tuple(_T if other == axis else ONE for other in range(len(sizes)))
                    freed = builder.op("Expand", freed, self._ruler.measure(target, builder))
                node.replace_input_with(position, freed)

    def _free_limit(self, layer: ir.Node, builder: Builder) -> None:
        """A layer's lengths are limited to the number of steps."""
        limiting = made_by(optional(layer, LENGTHS), "Min")
        if limiting and is_filled_with(operand(limiting, 1), self._length.factor):
            steps = builder.cast(builder.size(self._tokens, self._axis), ir.DataType.INT32)
            layer.replace_input_with(LENGTHS, builder.op("Min", limiting.inputs[0], steps))

    def _is_uniform(self, value: ir.Value, axis: int) -> bool:
        """Whether the value is known to be the same at every position along an axis."""
        shape, node = self._old.shape(value), value.producer()
        if axis < 0 or (shape and shape[axis] == ONE):
            return True
        if (array := constant_of(value)) is not None:
            return bool((array == array.take([0], axis)).all())
        if node is None or shape is None:
            return False
        if node.op_type == "Transpose":
            return self._is_uniform(operand(node), node.attributes.get_ints("perm", range(len(shape))[::-1])[axis])
        if node.op_type in VIEWS:
            place = _place_after_reshape(product(shape[:axis]), shape[axis], self._old.shape(node.inputs[0]) or ())
            return place is not None and self._is_uniform(operand(node), place[0])
        if is_embedding(node, self._old):
            return axis < len(shape) - 1 and self._is_uniform(operand(node, 1), axis)
        mixed = set() if node.op_type in ("Tile", "Expand") else mixed_axes(node, self._old)
        if mixed is None or axis in mixed:
            return node.op_type == "ConstantOfShape"
        operands = node.inputs if node.op_type in (*ELEMENTWISE, "Concat") else node.inputs[:1]
        return all(self._is_uniform(one, axis + (self._old.rank(one) or 0) - len(shape)) for one in operands if one)


def _place_after_reshape(leading: Size, length: Size, shape: Shape) -> tuple[int, Size, Size] | None:
    """Which axis of `shape` holds an axis that had `leading` elements before it, and the sizes around it in there."""
    for axis, size in enumerate(shape):
        outer = leading.over(product(shape[:axis]))
        if outer and (inner := size.over(outer * length)):
            return axis, outer, inner
    return None
