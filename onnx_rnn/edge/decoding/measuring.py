"""Declare the sizes of a graph's inputs, and write the ops that read a free size from them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np
import onnx_ir as ir

from onnx_rnn.onnx_graph.builder import Builder
from onnx_rnn.onnx_graph.sizes import Size, Sizes


def declare_size(value: ir.Value, axis: int, size: int | str) -> None:
    value.shape = ir.Shape([size if position == axis else old for position, old in enumerate(value.shape or ())])


class Ruler:
    """Reads each free size from the first of some values that has it as an axis."""

    def __init__(self, values: Sequence[ir.Value], sizes: Sizes) -> None:
        self._places = {
            size.declared: (value, axis)
            for value in reversed(values)
            for axis, size in enumerate(sizes.shape(value) or ())
        }

    def measure(self, sizes: Iterable[Size], builder: Builder) -> ir.Value | None:
        """The sizes as a vector of int64. None if one of them does not follow from the values."""
        sizes = list(sizes)
        if any(symbol not in self._places for size in sizes for symbol in size.symbols):
            return None
        return builder.op("Concat", *(self._one(size, builder) for size in sizes), axis=0)

    def _one(self, size: Size, builder: Builder) -> ir.Value:
        factors = [builder.op("Unsqueeze", builder.size(*self._places[symbol]), [0]) for symbol in size.symbols]
        result = factors.pop() if factors and size.factor == 1 else builder.constant(np.array([size.factor], np.int64))
        for factor in factors:
            result = builder.op("Mul", result, factor)
        return result
