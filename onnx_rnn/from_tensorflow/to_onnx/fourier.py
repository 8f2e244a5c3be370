"""A Fourier transform as a product with its matrix, which every runtime can compute.

The matrices have no window or weight folded in, so that `onnx_graph/passes/tables.py` can store them as small tables.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np
import tensorflow as tf

from onnx_rnn.core.array import Array
from onnx_rnn.from_tensorflow.graph.allowed import unsupported
from onnx_rnn.from_tensorflow.graph.constants import constant_value
from onnx_rnn.from_tensorflow.graph.graph import Graph, Node, Shape
from onnx_rnn.from_tensorflow.to_onnx.complex_arithmetic import Parts

_LONGEST_TRANSFORM = 8192


def fourier_matrices(samples: int, length: int, bins: int) -> tuple[Array, Array]:
    """The real and imaginary parts, [samples, bins], of a transform that pads its input to `length`."""
    steps = np.arange(length)
    cos, sin = np.cos(2 * np.pi * steps / length), -np.sin(2 * np.pi * steps / length)
    # A real signal's first and middle bins are real. The least rounding there would turn a phase of pi into -pi.
    sin[2 * steps % length == 0] = 0
    cos[4 * steps % (2 * length) == length] = 0
    turns = np.outer(np.arange(samples), np.arange(bins)) % length
    return cos[turns], sin[turns]


def times_matrix(x: tf.Tensor, matrix: Array) -> tf.Tensor:
    if x.shape.rank == 1:
        return times_matrix(x[None], matrix)[0]
    return tf.matmul(x, matrix.astype(x.dtype.as_numpy_dtype))


def _first(x: tf.Tensor, count: int) -> tf.Tensor:
    """TensorFlow cuts an input that is too long, and fails on one that is too short."""
    return x if x.shape[-1] == count else x[..., :count]


def _real(length: int, x: tf.Tensor, _: tf.Tensor) -> Parts:
    return Parts(*(times_matrix(_first(x, length), part) for part in fourier_matrices(length, length, length // 2 + 1)))


def _inverse_real(length: int, z: Parts, _: tf.Tensor) -> tf.Tensor:
    """Each bin stands for its mirror image too, except those that are their own."""
    bins = length // 2 + 1
    weights = np.where(2 * np.arange(bins) % length == 0, 1, 2).astype(z.real.dtype.as_numpy_dtype)
    real, imaginary = (_first(part, bins) * weights for part in (z.real, z.imaginary))
    cos, sin = fourier_matrices(bins, length, length)
    return times_matrix(real, cos / length) + times_matrix(imaginary, sin / length)


def _times_complex(z: Parts, real: Array, imaginary: Array) -> Parts:
    return Parts(
        times_matrix(z.real, real) - times_matrix(z.imaginary, imaginary),
        times_matrix(z.real, imaginary) + times_matrix(z.imaginary, real),
    )


def _complex(length: int, z: Parts) -> Parts:
    return _times_complex(z, *fourier_matrices(length, length, length))


def _inverse_complex(length: int, z: Parts) -> Parts:
    cos, sin = fourier_matrices(length, length, length)
    return _times_complex(z, cos / length, -sin / length)


TRANSFORMS: dict[str, Callable[..., Parts | tf.Tensor]] = {
    "FFT": _complex,
    "IFFT": _inverse_complex,
    "IRFFT": _inverse_real,
    "RFFT": _real,
}


def transform(graph: Graph, node: Node, shape: Shape) -> Callable[..., Parts | tf.Tensor]:
    """The formula of a node in `TRANSFORMS`, whose first input has this shape."""
    if len(node.inputs) == 1:
        length = shape[-1] if shape else None
    else:
        length = None if (stated := constant_value(graph, node.inputs[1])) is None else int(stated[0])
    if not shape or not length or length > _LONGEST_TRANSFORM:
        raise unsupported(graph, node, f"needs a fixed length of at most {_LONGEST_TRANSFORM} (see --shape)")
    return partial(TRANSFORMS[node.op], length)
