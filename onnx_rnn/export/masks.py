"""Express any mask with `sequence_lens`: gather each row's real steps to the front, run, and gather back."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from onnx_rnn.export.builder import Builder
from onnx_rnn.recurrence.value import Fill

_ZERO, _ONE = np.asarray(0, np.int64), np.asarray(1, np.int64)


class Packing:
    """For a mask of shape [time, batch]."""

    def __init__(self, builder: Builder, mask: ir.Value) -> None:
        self._builder, op = builder, builder.op
        self._real = op("Cast", mask, to=ir.DataType.INT64)
        self._count = op("CumSum", self._real, _ZERO)  # real steps up to and including each step
        self._total = op("ReduceSum", self._real, [0], keepdims=0)
        self._time = op("Unsqueeze", builder.positions(mask, 0), [1])
        self._rows, self._batch = builder.positions(mask, 1), builder.size(mask, 1)
        # Padded steps go behind the real ones, so this is a permutation of each row.
        behind = op("Sub", op("Add", self._total, self._time), self._count)
        self._place = op("Where", mask, op("Sub", self._count, _ONE), behind)
        self.lengths = builder.cast(self._total, ir.DataType.INT32)

    def _gather(self, sequence: ir.Value, steps: ir.Value, size: int) -> ir.Value:
        """Whole vectors by flat index, which is much faster than GatherElements."""
        op = self._builder.op
        return op("Gather", op("Reshape", sequence, [-1, size]), op("Add", op("Mul", steps, self._batch), self._rows))

    def pack(self, x: ir.Value, size: int) -> ir.Value:
        op = self._builder.op
        times = op("Expand", self._time, op("Shape", self._place))
        return self._gather(x, op("ScatterElements", self._place, self._place, times, axis=0), size)

    def unpack(self, y: ir.Value, size: int, fill: Fill, reverse: bool, initial: ir.Value | None) -> ir.Value:
        """Past a row's length y is zero, so pointing there gives a zero output."""
        op = self._builder.op
        if fill == "zeros":
            return self._gather(y, self._place, size)
        if reverse:
            latest = op("Sub", self._count, self._real)
            has_started = op("Less", latest, self._total)
        else:
            has_started = op("Greater", self._count, _ZERO)
            latest = op("Where", has_started, op("Sub", self._count, _ONE), self._place)
        repeated = self._gather(y, latest, size)
        if fill == "repeat" or initial is None:
            return repeated
        return op("Where", op("Unsqueeze", has_started, [2]), repeated, initial)
