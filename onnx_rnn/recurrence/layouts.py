"""The order in which each framework stores a cell's gates, and how to split its arrays into gates."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from onnx_rnn.core.array import Array
from onnx_rnn.recurrence.value import Cell, Gate, Kind

GateOrder = Mapping[Kind, tuple[str, ...]]


def _order(lstm: str, gru: str) -> GateOrder:
    return {"LSTM": tuple(lstm.split()), "GRU": tuple(gru.split()), "RNN": ("candidate",)}


ONNX = _order("input output forget candidate", "update reset candidate")
KERAS = _order("input forget candidate output", "update reset candidate")
KERAS_1 = _order("input candidate forget output", "update reset candidate")
TF1 = _order("input candidate forget output", "reset update candidate")
CUDNN = _order("input forget candidate output", "reset update candidate")
PYTORCH = CUDNN
ONNX_PEEPHOLES = ("input", "output", "forget")


def split_gates(
    order: Sequence[str],
    kernel: Array,
    recurrent: Array,
    input_bias: Array | None = None,
    recurrent_bias: Array | None = None,
) -> dict[str, Gate]:
    """Split arrays whose gates lie side by side along the last axis, in this order. A missing bias is zero."""
    zeros = np.zeros(kernel.shape[-1], kernel.dtype)
    arrays = (kernel, recurrent, *(zeros if bias is None else bias for bias in (input_bias, recurrent_bias)))
    parts = zip(*(np.split(array, len(order), axis=-1) for array in arrays), strict=True)
    return {name: Gate(*part) for name, part in zip(order, parts, strict=True)}


def keras_layout(arrays: Sequence[Array]) -> str:
    """Which layout the arrays of one Keras cell are in. Only the length of the bias tells cuDNN's from the usual."""
    if len(arrays) > 3:
        return "keras 1"
    return "keras-cudnn" if len(arrays) == 3 and arrays[2].shape == (2 * arrays[0].shape[-1],) else "keras"


def from_keras(kind: Kind, kernel: Array, recurrent: Array, bias: Array | None = None) -> dict[str, Gate]:
    """Keras 2 and 3. A GRU that resets after the product has a bias of two rows."""
    biases = () if bias is None else tuple(np.atleast_2d(bias))
    return split_gates(KERAS[kind], kernel, recurrent, *biases)


def from_keras_1(kind: Kind, arrays: Sequence[Array]) -> dict[str, Gate]:
    """Keras 1 keeps a kernel, a recurrent kernel and a bias for each gate."""
    triples = zip(arrays[0::3], arrays[1::3], arrays[2::3], strict=True)
    return {
        name: Gate(kernel, recurrent, bias, np.zeros_like(bias))
        for name, (kernel, recurrent, bias) in zip(KERAS_1[kind], triples, strict=True)
    }


def as_cudnn_reads(block: Array) -> Array:
    """The [fan-in, width] matrix that cuDNN computes with, given one gate's block as Keras stores it."""
    return block.reshape(block.shape[::-1]).T


def as_cudnn_stores(matrix: Array) -> Array:
    """The inverse of `as_cudnn_reads`."""
    return matrix.T.reshape(matrix.shape)


def from_keras_cudnn(kind: Kind, kernel: Array, recurrent: Array, bias: Array) -> dict[str, Gate]:
    """`CuDNNLSTM` and `CuDNNGRU`: Keras's shapes, but cuDNN reads each gate's block as a [width, fan-in] matrix."""
    return {
        name: Gate(as_cudnn_reads(gate.kernel), as_cudnn_reads(gate.recurrent), gate.input_bias, gate.recurrent_bias)
        for name, gate in split_gates(KERAS[kind], kernel, recurrent, *np.split(bias, 2)).items()
    }


@dataclass(frozen=True, eq=False)
class OnnxWeights:
    """The inputs W, R, B and P of an ONNX node, each with a leading axis of directions."""

    w: Array
    r: Array
    b: Array
    p: Array | None


def to_onnx(cells: Sequence[Cell]) -> OnnxWeights:
    """Pack one cell, or a forward and a backward one."""
    ordered = [[cell.gates[name] for name in ONNX[cell.kind]] for cell in cells]
    # Each is built in one step and in row order, since any copy of it counts in a large model's peak memory.
    w = np.array([[gate.kernel.T for gate in gates] for gates in ordered])
    r = np.array([[gate.recurrent.T for gate in gates] for gates in ordered])
    w, r = (array.reshape(len(cells), array.shape[1] * array.shape[2], array.shape[3]) for array in (w, r))
    b = np.stack(
        [np.concatenate([g.input_bias for g in gates] + [g.recurrent_bias for g in gates]) for gates in ordered]
    )
    if not any(cell.has_peepholes for cell in cells):
        return OnnxWeights(w, r, b, None)

    def peephole(gate: Gate) -> Array:
        return np.zeros_like(gate.input_bias) if gate.peephole is None else gate.peephole

    p = np.stack([np.concatenate([peephole(cell.gates[name]) for name in ONNX_PEEPHOLES]) for cell in cells])
    return OnnxWeights(w, r, b, p)
