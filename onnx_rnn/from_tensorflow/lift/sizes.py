"""Tell whether two sizes are the same whatever the input, such as a loop's bound and its sequence's length."""

from __future__ import annotations

from collections.abc import Hashable, Mapping

from onnx_rnn.from_tensorflow.graph.constants import constant_value, slice_index
from onnx_rnn.from_tensorflow.graph.graph import Graph, Node, Shape, index_of
from onnx_rnn.onnx_graph.sites import RECURRENCE

AXIS_KEYS, VALUE_KEY = "_axis_keys", "_value_key"
"""Attributes of a placeholder that stands for a tensor of another graph: the keys of its sizes, and of its value."""
_SAME_SHAPE = ("Identity", "Cast", "ReverseV2", "ReverseSequence", "EnsureShape", "BiasAdd", "Tanh", "Relu", "Sigmoid")


class Sizes:
    """Gives each size a key. Sizes with equal keys are equal; sizes with different keys may or may not be."""

    def __init__(self, graph: Graph, shapes: Mapping[str, Shape]) -> None:
        self.graph, self.shapes = graph, shapes

    def of_axis(self, tensor: str, axis: int) -> Hashable:
        shape = self.shapes.get(tensor)
        if shape and shape[axis] is not None:
            return shape[axis]
        axis = axis % len(shape) if shape else axis
        node = self.graph.maker(tensor)
        if AXIS_KEYS in node.attrs:
            key: Hashable = node.attrs[AXIS_KEYS][axis]
            return key
        if node.op in _SAME_SHAPE or (node.op == RECURRENCE and index_of(tensor) == 0):
            return self.of_axis(node.inputs[0], axis)
        if node.op == "Transpose" and (order := constant_value(self.graph, node.inputs[1])) is not None:
            return self.of_axis(node.inputs[0], int(order[axis]))
        if node.op == "Reshape" and (target := self.graph.maker(node.inputs[1])).op == "Pack":
            size = self.of_scalar(target.inputs[axis])
            return size if isinstance(size, tuple) else (tensor, axis)  # a size of some tensor cannot be -1
        return tensor, axis

    def of_scalar(self, tensor: str) -> Hashable:
        node = self.graph.maker(tensor)
        if VALUE_KEY in node.attrs:
            key: Hashable = node.attrs[VALUE_KEY]
            return key
        is_idle = node.op == "Max" and self.shapes.get(node.inputs[0]) == ()
        if is_idle or node.op == "Identity" or (node.op == "Cast" and node.attrs["SrcT"].is_integer):
            return self.of_scalar(node.inputs[0])
        if node.op == "Max" and (each := self.of_each(node.inputs[0])) is not None:
            return each
        if node.op == "StridedSlice" and (shape := self.graph.maker(node.inputs[0])).op == "Shape":
            index = slice_index(self.graph, node)
            if index and isinstance(index[0], int):
                return self.of_axis(shape.inputs[0], index[0])
        if node.op == "StridedSlice" and (rest := self.graph.maker(node.inputs[0])).op == "StridedSlice":
            match self.graph.maker(rest.inputs[0]), slice_index(self.graph, rest), slice_index(self.graph, node):
                case Node(op="Shape", inputs=[measured]), (slice(start=1, stop=None, step=1),), (int(at),) if at >= 0:
                    return self.of_axis(measured, at + 1)  # how `tf.vectorized_map` reads a size
        value = constant_value(self.graph, tensor)
        return tensor if value is None or value.size != 1 else int(value.item())

    def of_each(self, lengths: str) -> Hashable | None:
        """The length of every row, if they are all the same."""
        node = self.graph.maker(self.graph.origin(lengths, ("Identity", "Cast")))
        if node.op == "Fill":
            return self.of_scalar(node.inputs[1])
        value = constant_value(self.graph, lengths)
        return int(value.max()) if value is not None and value.size and value.min() == value.max() else None

    def is_full(self, lengths: str, sequence: str, time_axis: int) -> bool:
        return self.of_each(lengths) == self.of_axis(sequence, time_axis)
