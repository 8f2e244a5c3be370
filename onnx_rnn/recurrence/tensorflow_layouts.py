"""The weights of TensorFlow's fused ops, by gate."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from onnx_rnn.core.array import Array
from onnx_rnn.recurrence import layouts
from onnx_rnn.recurrence.value import Gate, Kind


def from_block_lstm(
    order: Sequence[str], kernel: Array, bias: Array, forget_bias: float, peepholes: Mapping[str, Array]
) -> dict[str, Gate]:
    """One kernel over [x, h]. The forget bias goes in the second bias, so that the stored one is not rounded."""
    width = len(bias) // 4
    gates = layouts.split_gates(order, kernel[:-width], kernel[-width:], bias)
    gates["forget"] = replace(gates["forget"], recurrent_bias=np.full(width, forget_bias, bias.dtype))
    return {name: replace(gate, peephole=peepholes.get(name)) for name, gate in gates.items()}


def from_cudnn_buffer(
    kind: Kind, buffer: Array, input_sizes: Sequence[int], width: int, projected: int | None
) -> list[tuple[dict[str, Gate], Array | None]]:
    """The gates and the projection of each direction of each layer, given the size of each one's input.

    All matrices come first, then all biases. A matrix is [width, fan-in], and the input's precede the state's.
    """
    order, position = layouts.CUDNN[kind], 0

    def take(*shape: int) -> Array:
        nonlocal position
        position += (size := int(np.prod(shape)))
        return buffer[position - size : position].reshape(shape).T

    rows = len(order) * width
    matrices = [
        (take(rows, size), take(rows, projected or width), take(projected, width) if projected else None)
        for size in input_sizes
    ]
    return [
        (layouts.split_gates(order, kernel, recurrent, take(rows), take(rows)), p) for kernel, recurrent, p in matrices
    ]
