"""Look through transposes and reversals. A source uses them to say "batch first" and "backwards"."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from onnx_rnn.onnx_graph.builder import Builder, constant_of, replace

_BEFORE_THE_START = np.iinfo(np.int64).min


@dataclass(frozen=True)
class Reversal:
    """A reversal of a whole axis or, if `lengths` is given, of the first `lengths` steps of each row."""

    time_axis: int
    lengths: ir.Value | None = None
    batch_axis: int | None = None

    def after(self, order: tuple[int, ...] | None) -> Reversal:
        """The same reversal, for a tensor that has been transposed by `order`."""
        if order is None:
            return self
        return Reversal(
            order.index(self.time_axis), self.lengths, None if self.batch_axis is None else order.index(self.batch_axis)
        )

    def apply(self, builder: Builder, value: ir.Value) -> ir.Value:
        if self.lengths is None:
            return builder.op("Slice", value, [-1], [_BEFORE_THE_START], [self.time_axis], [-1])
        lengths = builder.cast(self.lengths, ir.DataType.INT64)
        return builder.op("ReverseSequence", value, lengths, time_axis=self.time_axis, batch_axis=self.batch_axis)


def without_casts(value: ir.Value) -> ir.Value:
    """The value before any casts from an integer type, so that lengths compare equal whatever their type."""
    while (node := value.producer()) and node.op_type in ("Cast", "Identity") and (source := node.inputs[0]):
        if node.op_type == "Cast" and (source.dtype is None or not source.dtype.is_integer()):
            break
        value = source
    return value


def untransposed(value: ir.Value) -> tuple[ir.Value, tuple[int, ...] | None]:
    """The value behind a chain of transposes, and their combined order. None means that no axis moves."""
    order: tuple[int, ...] | None = None
    while (node := value.producer()) and node.op_type in ("Transpose", "Identity") and (source := node.inputs[0]):
        if node.op_type == "Transpose":
            if "perm" not in node.attributes:
                break
            earlier = tuple(node.attributes["perm"].as_ints())
            order = earlier if order is None else tuple(earlier[axis] for axis in order)
        value = source
    return value, None if order is None or order == tuple(range(len(order))) else order


def transposed(builder: Builder, value: ir.Value, order: tuple[int, ...] | None) -> ir.Value:
    return value if order is None else builder.op("Transpose", value, perm=list(order))


def reversal_by(node: ir.Node | None) -> Reversal | None:
    """The reversal that the node performs, if it is a ReverseSequence or a whole Slice with a step of -1."""
    if node is not None and node.op_type == "ReverseSequence" and (lengths := node.inputs[1]):
        axes = node.attributes.get_int("time_axis", 0), node.attributes.get_int("batch_axis", 1)
        return Reversal(axes[0], without_casts(lengths), axes[1])
    if node is not None and node.op_type == "Slice" and len(node.inputs) == 5:
        start, end, axis, step = (
            None if (array := constant_of(value)) is None else array.tolist() for value in node.inputs[1:]
        )
        if start == step == [-1] and end and end[0] <= -(2**31) + 1 and axis and axis[0] >= 0:
            return Reversal(axis[0])
    return None


def reversal_of(value: ir.Value) -> Reversal | None:
    """The reversal that made `value`, if only transposes came after it. Its axes are those of `value`."""
    root, order = untransposed(value)
    reversal = reversal_by(root.producer())
    return reversal and reversal.after(order)


def unreversed(builder: Builder, value: ir.Value) -> ir.Value:
    """`value` without the reversal that `reversal_of` found in it."""
    root, order = untransposed(value)
    node = root.producer()
    assert node is not None and node.inputs[0] is not None
    return transposed(builder, node.inputs[0], order)


def simplify_views(graph: ir.Graph) -> None:
    """Cancel pairs of reversals, and merge chains of transposes."""
    builder = Builder(graph)
    graph.sort()
    for node in list(graph):
        if (reversal := reversal_by(node)) and node.inputs[0] and reversal_of(node.inputs[0]) == reversal:
            replace(node.outputs[0], unreversed(builder, node.inputs[0]))
    graph.sort()
    for node in list(graph):
        if node.op_type == "Transpose":
            root, order = untransposed(node.outputs[0])
            if root is not node.outputs[0] and (order is None or root is not node.inputs[0]):
                replace(node.outputs[0], transposed(builder, root, order))
