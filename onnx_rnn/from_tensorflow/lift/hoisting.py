"""Compute a tensor of a loop's step for all iterations at once, outside the loop."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

import tensorflow as tf

from onnx_rnn.from_tensorflow.graph.building import Ops
from onnx_rnn.from_tensorflow.graph.graph import Graph, Node, Shape
from onnx_rnn.from_tensorflow.lift.cells.columns import NoMatch
from onnx_rnn.from_tensorflow.lift.iterations import Iterations

_ELEMENTWISE = """
    Abs Add AddN AddV2 Cast Div Elu Equal Erf Exp Greater GreaterEqual LeakyRelu Less LessEqual Log LogicalAnd
    LogicalNot LogicalOr Maximum Minimum Mul Neg NotEqual Pow RealDiv Relu Relu6 Rsqrt SelectV2 Selu Sigmoid Softplus
    Softsign Sqrt Square SquaredDifference Sub Tanh BiasAdd Softmax LogSoftmax
"""


class Hoister:
    """A hoisted tensor has a leading axis of iterations if it varies, and is as in the step if it does not."""

    def __init__(
        self, graph: Graph, iterations: Iterations, shapes: Mapping[str, Shape], special: Callable[[str], str | None]
    ) -> None:
        """`special` hoists the tensors that only the caller can: those that depend on a cell's state."""
        self.graph, self.iterations, self.shapes, self.special = graph, iterations, shapes, special
        self.step, self.ops = iterations.loop.step, Ops(graph, iterations.loop.name)
        self._hoisted: dict[str, str] = {}

    def varies(self, tensor: str) -> bool:
        placeholders = (node.output() for node in self.step.ancestors([tensor]) if node.op == "Placeholder")
        return any(placeholder not in self.iterations.invariants for placeholder in placeholders)

    def sequence(self, tensor: str) -> str:
        """With an axis of iterations even if it does not vary."""
        if self.varies(tensor):
            return self.hoist(tensor)
        ops, value = self.ops, self.hoist(tensor)
        repeats = ops.stack([self.iterations.count(), *[ops.integers(1)] * self.rank(tensor)])
        return self.graph.add(
            f"{ops.scope}/Tile", "Tile", [ops.expand(value, 0), repeats], T=self.graph.dtype(value), Tmultiples=tf.int32
        ).output()

    def hoist(self, tensor: str) -> str:
        if tensor not in self._hoisted:
            if not self.varies(tensor):
                (self._hoisted[tensor],) = self.graph.copy_from(self.step, [tensor], self.iterations.invariants)
            else:
                self._hoisted[tensor] = self.special(tensor) or self._varying(tensor, self.step.maker(tensor))
        return self._hoisted[tensor]

    def rank(self, tensor: str) -> int:
        if (shape := self.shapes.get(tensor)) is None:
            raise NoMatch(f"the rank of '{tensor}' is not known")
        return len(shape)

    def _varying(self, tensor: str, node: Node) -> str:
        ops = self.ops
        if tensor in self.iterations.counters:
            return self.iterations.values_of(tensor)
        if read := self._read(node):
            source, axis, index = read
            sequence = self.hoist(source)
            if axis:
                sequence = ops.transpose(
                    sequence, [axis, *(other for other in range(self.rank(source)) if other != axis)]
                )
            if self.iterations.is_step_number(index):
                return self.iterations.first_steps(sequence, self.hoist(source), axis)
            return ops.gather(sequence, self.hoist(index))
        is_pick = node.op == "StridedSlice" and node.attrs["shrink_axis_mask"] == 1 and not self.varies(node.inputs[0])
        if is_pick and self.shapes.get(node.inputs[1]) == (1,):  # the index comes in a vector of its own
            return ops.gather(self.hoist(node.inputs[0]), ops.squeeze(self.sequence(node.inputs[1]), 1))
        if node.op in _ELEMENTWISE.split():
            return self._like(node, [self._aligned(operand, self.rank(tensor)) for operand in node.inputs])
        if node.op == "MatMul" and not self.varies(node.inputs[1]) and not node.attrs["transpose_a"]:
            attrs = {"T": node.attrs["T"], "adj_x": False, "adj_y": node.attrs["transpose_b"]}
            return self.graph.add(node.name, "BatchMatMulV2", map(self.hoist, node.inputs), **attrs).output()
        if node.op == "ConcatV2" and self._is_last_axis(node.inputs[-1], tensor):
            return ops.concat([self.sequence(part) for part in node.inputs[:-1]], -1)
        if node.op in ("Mean", "Sum", "Any", "All", "Max") and self._is_last_axis(node.inputs[1], node.inputs[0]):
            return self._like(node, [self.hoist(node.inputs[0]), ops.integers(-1)], Tidx=tf.int32)
        if node.op == "ExpandDims" and self._is_last_axis(node.inputs[1], tensor):
            return ops.expand(self.hoist(node.inputs[0]), -1)
        if node.op == "EnsureShape" or (node.op == "Reshape" and self._keeps_matrix(node)):
            return self.hoist(node.inputs[0])
        if node.op == "Placeholder":
            raise NoMatch("it feeds back, or stores, more of its state than a cell's output")
        raise NoMatch(f"{node.op} is applied in each step, outside the cell")

    def _keeps_matrix(self, node: Node) -> bool:
        before, after = self.shapes.get(node.inputs[0]), self.shapes.get(node.output())
        return bool(before and after and len(before) == len(after) == 2 and before[1] and before[1] == after[1])

    def _like(self, node: Node, inputs: list[str], **attrs: object) -> str:
        copy = replace(node, name=self.graph.unused_name(node.name), inputs=inputs, attrs=node.attrs | attrs)
        self.graph.nodes[copy.name] = copy
        return copy.output()

    def _aligned(self, tensor: str, rank: int) -> str:
        """Broadcasting lines axes up from the right, so an operand of lower rank needs its time axis moved left."""
        value = self.hoist(tensor)
        for _ in range(rank - self.rank(tensor) if self.varies(tensor) else 0):
            value = self.ops.expand(value, 1)
        return value

    def _is_last_axis(self, axis: str, tensor: str) -> bool:
        node = self.step.maker(axis)
        return node.op == "Const" and node.value.ravel().tolist() in ([-1], [self.rank(tensor) - 1])

    def _read(self, node: Node) -> tuple[str, int, str] | None:
        """For an op that picks from an invariant tensor: that tensor, the axis and the index."""
        if node.op not in ("Gather", "GatherV2", "StridedSlice") or self.varies(node.inputs[0]):
            return None
        if node.op != "StridedSlice":
            axis = self.step.maker(node.inputs[2]).value if node.op == "GatherV2" else 0
            is_plain = (
                axis is not None and not node.attrs.get("batch_dims") and (axis == 0 or self.rank(node.inputs[1]) == 0)
            )
            return (node.inputs[0], int(axis) % self.rank(node.inputs[0]), node.inputs[1]) if is_plain else None
        begin, shrunk = self.step.maker(node.inputs[1]), node.attrs["shrink_axis_mask"]
        if begin.op != "Pack" or shrunk not in (1, 2) or node.attrs["new_axis_mask"] or node.attrs["ellipsis_mask"] & 1:
            return None
        whole = node.attrs["begin_mask"] & node.attrs["end_mask"] | node.attrs["ellipsis_mask"] | shrunk
        strides = self.step.maker(node.inputs[3]).value
        if whole != (1 << len(begin.inputs)) - 1 or strides is None or (strides != 1).any():
            return None
        return node.inputs[0], shrunk - 1, begin.inputs[shrunk - 1]
