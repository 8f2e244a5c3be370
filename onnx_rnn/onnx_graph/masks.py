"""Express any mask with `sequence_lens`: move each row's real steps to the front, run, and move them back.

The moves start as stand-ins, so that passes can cancel them between layers. `write_moves` turns the rest into ONNX.
Sequences are [time, batch, size], ids and masks are [time, batch].
"""

from __future__ import annotations

from functools import cached_property

import numpy as np
import onnx_ir as ir

from onnx_rnn.onnx_graph.builder import Builder, replace

PACK = "onnx_rnn.Pack"
"""Reads a sequence, or ids if `size` is 0, and the mask. What it gives past a row's length means nothing."""
UNPACK = "onnx_rnn.Unpack"
"""Reads a packed sequence that is zero past each row's length, the mask, and what to repeat before the first real
step, if not zeros. A padded step gives zeros or, with `repeat`, the step that ran before it."""
LENGTHS = "onnx_rnn.Lengths"
"""Reads the mask."""
MOVES = (PACK, UNPACK, LENGTHS)

_ZERO, _ONE = np.asarray(0, np.int32), np.asarray(1, np.int32)


def move(builder: Builder, op: str, *operands: ir.Value | None, **attributes: int) -> ir.Value:
    node = builder.node(op, operands, 1, **attributes)
    node.domain = "onnx_rnn"
    return node.outputs[0]


def write_moves(graph: ir.Graph) -> None:
    packings: dict[ir.Value, _Packing] = {}
    for node in list(graph):
        if node.op_type not in MOVES:
            continue
        mask = node.inputs[node.op_type != LENGTHS]
        assert mask is not None
        if mask not in packings:
            packings[mask] = _Packing(Builder(graph, (node.name or "").rpartition("/")[0]), mask)
        replace(node.outputs[0], packings[mask].write(node))
        graph.remove(node, safe=True)


class _Packing:
    def __init__(self, builder: Builder, mask: ir.Value) -> None:
        self._builder, self._op, self._mask = builder, builder.op, mask
        op = builder.op
        self._real = op("Cast", mask, to=ir.DataType.INT32)
        self._earlier = op("CumSum", self._real, _ZERO, exclusive=1)  # how many real steps come before each step
        self._lengths = op("ReduceSum", self._real, [0], keepdims=0)
        # Padded steps go to -1, -2 and so on, which count from the end. So this is a permutation of each row.
        self._place = op("Where", mask, self._earlier, op("CumSum", op("Sub", self._real, _ONE), _ZERO))

    def write(self, node: ir.Node) -> ir.Value:
        if node.op_type == LENGTHS:
            return self._lengths
        op, sequence, size = self._op, node.inputs[0], node.attributes.get_int("size", 0)
        if node.op_type == PACK and not size:
            return op("ScatterElements", sequence, self._place, sequence, axis=0)
        if node.op_type == PACK:
            return self._gather(sequence, self._origin, size)
        if not node.attributes.get_int("repeat"):
            return self._gather(sequence, self._place, size)
        # Before the first real step has run, these point past the row's length, where the sequence is zero.
        if node.attributes.get_int("reverse"):
            latest, has_started = self._earlier, op("Less", self._earlier, self._lengths)
        else:
            latest = op("Sub", op("Add", self._earlier, self._real), _ONE)
            has_started = op("GreaterOrEqual", latest, _ZERO)
        repeated = self._gather(sequence, latest, size)
        if len(node.inputs) < 3:
            return repeated
        return op("Where", op("Unsqueeze", has_started, [2]), repeated, node.inputs[2])

    @cached_property
    def _origin(self) -> ir.Value:
        """The inverse of the permutation."""
        times = self._op("CumSum", self._op("Max", self._real, _ONE), _ZERO, exclusive=1)
        return self._op("ScatterElements", times, self._place, times, axis=0)

    @cached_property
    def _batch(self) -> ir.Value:
        return self._builder.cast(self._builder.size(self._mask, 1), ir.DataType.INT32)

    def _gather(self, sequence: ir.Value | None, steps: ir.Value, size: int) -> ir.Value:
        """Whole vectors by flat index, which is much faster than GatherElements."""
        op = self._op
        flat = op("Add", op("Mul", steps, self._batch), op("Range", _ZERO, self._batch, _ONE))
        return op("Gather", op("Reshape", sequence, [-1, size]), flat)
