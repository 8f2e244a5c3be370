"""Run a recurrent node over any mask, although ONNX only knows lengths (`sequence_lens`).

Each row's real steps are moved to the front ("packed"), the node runs, and the outputs are moved back ("unpacked"):

    . a . b  ->  a b . .  ->  node, with length 2  ->  A B 0 0  ->  0 A 0 B

These moves start as temporary ops of our own, so that a pass can cancel an unpacking against the next layer's packing.
`write_moves` turns those that remain into standard ops. Sequences are [time, batch, size]; ids and masks are [time,
batch].
"""

from __future__ import annotations

from functools import cached_property

import numpy as np
import onnx_ir as ir

from onnx_rnn.onnx_graph.builder import Builder, replace

PACK = "onnx_rnn.Pack"
"""Inputs: a sequence (or ids, if the attribute `size` is 0) and the mask. Past a row's length, its output is junk."""
UNPACK = "onnx_rnn.Unpack"
"""Inputs: a packed sequence with zeros past each row's length, the mask, and optionally a value to output before
the first real step. A padded step gives zeros or, if the attribute `repeat` is set, the last real step's output."""
LENGTHS = "onnx_rnn.Lengths"
"""Input: the mask. Gives the number of real steps in each row."""
MOVES = (PACK, UNPACK, LENGTHS)

_ZERO, _ONE = np.asarray(0, np.int32), np.asarray(1, np.int32)


def move(builder: Builder, op: str, *operands: ir.Value | None, **attributes: int) -> ir.Value:
    """Add a PACK, UNPACK or LENGTHS node."""
    node = builder.node(op, operands, 1, **attributes)
    node.domain = "onnx_rnn"
    return node.outputs[0]


def write_moves(graph: ir.Graph) -> None:
    """Replace every PACK, UNPACK and LENGTHS node by standard ops."""
    packings: dict[ir.Value, _Packing] = {}
    for node in list(graph):
        if node.op_type not in MOVES:
            continue
        mask = node.inputs[node.op_type != LENGTHS]
        assert mask is not None
        if mask not in packings:
            packings[mask] = _Packing(Builder.beside(graph, node), mask)
        replace(node.outputs[0], packings[mask].write(node))
        graph.remove(node, safe=True)


class _Packing:
    """Writes the moves for one mask, which share the ops that work out where each step goes."""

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
        """For each packed position, the step that it came from."""
        times = self._op("CumSum", self._op("Max", self._real, _ONE), _ZERO, exclusive=1)
        return self._op("ScatterElements", times, self._place, times, axis=0)

    @cached_property
    def _batch(self) -> ir.Value:
        return self._builder.cast(self._builder.size(self._mask, 1), ir.DataType.INT32)

    def _gather(self, sequence: ir.Value | None, steps: ir.Value, size: int) -> ir.Value:
        """Pick `steps` from each row. Taking whole vectors by flat index is much faster than GatherElements."""
        op = self._op
        flat = op("Add", op("Mul", steps, self._batch), op("Range", _ZERO, self._batch, _ONE))
        return op("Gather", op("Reshape", sequence, [-1, size]), flat)
