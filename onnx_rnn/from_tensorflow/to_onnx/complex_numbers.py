"""ONNX has no complex arithmetic, so each complex tensor becomes a real and an imaginary one.

A Fourier transform becomes a product with its matrix, which every runtime can compute.
"""

from __future__ import annotations

from functools import partial

import numpy as np
import tensorflow as tf

from onnx_rnn.core.array import Array
from onnx_rnn.from_tensorflow.graph.allowed import unsupported
from onnx_rnn.from_tensorflow.graph.constants import constant_value, static_shapes
from onnx_rnn.from_tensorflow.graph.graph import Graph, Node
from onnx_rnn.from_tensorflow.graph.inline import splice

_MOVING = ("Identity", "Reshape", "Transpose", "StridedSlice", "Slice", "Squeeze", "ExpandDims", "EnsureShape", "Pad")
_LONGEST_TRANSFORM = 8192


def fourier_matrices(samples: int, length: int, bins: int) -> tuple[Array, Array]:
    """The real and imaginary parts, [samples, bins], of a transform that pads or cuts its input to `length`."""
    angles = -2 * np.pi * (np.outer(np.arange(samples), np.arange(bins)) % length) / length
    is_used = (np.arange(samples) < length)[:, None]
    return np.cos(angles) * is_used, np.sin(angles) * is_used


def times_matrix(x: tf.Tensor, matrix: Array) -> tf.Tensor:
    return tf.matmul(x, matrix.astype(x.dtype.as_numpy_dtype))


def lower_complex_numbers(graph: Graph) -> None:
    parts: dict[str, list[str]] = {}
    for node in graph:
        is_complex = any(dtype.is_complex for dtype in node.output_dtypes())
        if is_complex:
            parts[node.output()] = _split(graph, node, parts)
        elif any(tensor in parts for tensor in node.inputs):
            real, imaginary = parts.get(node.inputs[0]) or ("", "")
            if node.op in ("Shape", "Cast"):
                node.inputs[0], node.attrs["T" if node.op == "Shape" else "SrcT"] = real, graph.dtype(real)
                continue
            if node.op not in ("ComplexAbs", "Real", "Imag"):
                raise unsupported(graph, node, "works on complex numbers")
            size = splice(graph, node.name, lambda a, b: tf.sqrt(a * a + b * b), [real, imaginary])[0]
            node.become("Identity", [{"Real": real, "Imag": imaginary}.get(node.op, size)], T=graph.dtype(real))


def _split(graph: Graph, node: Node, parts: dict[str, list[str]]) -> list[str]:
    """The real and the imaginary part of the node's output. `parts` has those of the tensors before it."""
    operands = [part for tensor in node.inputs for part in parts.get(tensor, ())]
    dtype, build = node.output_dtypes()[0].real_dtype, partial(splice, graph, node.name)
    if node.op == "Const":
        return [graph.add_constant(node.name, part) for part in (node.value.real.copy(), node.value.imag.copy())]
    if node.op == "Complex":
        return build(lambda a, b: [a + tf.zeros_like(b), b + tf.zeros_like(a)], node.inputs)
    if node.op == "Cast":
        return build(
            lambda a, b=None: [tf.cast(p, dtype) for p in (a, tf.zeros_like(a) if b is None else b)],
            operands or node.inputs,
        )
    if node.op in ("RFFT", "FFT"):
        return _transform(graph, node, operands or node.inputs[:1])
    if node.op == "Conj":
        return build(lambda a, b: [a, -b], operands)
    if node.op == "Mul":
        return build(lambda a, b, c, d: [a * c - b * d, a * d + b * c], operands)
    if node.op in ("Add", "AddV2", "Sub"):
        return build(lambda a, b, c, d: [a - c, b - d] if node.op == "Sub" else [a + c, b + d], operands)
    if node.op not in _MOVING:
        raise unsupported(graph, node, "works on complex numbers")
    return [graph.add_like(node, [part, *node.inputs[1:]], T=dtype) for part in operands]


def _transform(graph: Graph, node: Node, operands: list[str]) -> list[str]:
    shape = static_shapes(graph, node.inputs[:1])[node.inputs[0]]
    stated = constant_value(graph, node.inputs[1]) if node.op == "RFFT" else None
    length = (shape and shape[-1]) if node.op == "FFT" else None if stated is None else int(stated[0])
    if not shape or not length or length > _LONGEST_TRANSFORM:
        raise unsupported(graph, node, f"needs a fixed length of at most {_LONGEST_TRANSFORM}")
    cos, sin = fourier_matrices(
        min(shape[-1] or length, length), length, length if node.op == "FFT" else length // 2 + 1
    )

    def transform(real: tf.Tensor, imaginary: tf.Tensor = None) -> list[tf.Tensor]:
        def times(x: tf.Tensor, matrix: Array) -> tf.Tensor:
            x = x if shape[-1] == len(cos) else x[..., :length]
            return times_matrix(x, matrix) if len(shape) > 1 else times_matrix(x[None], matrix)[0]

        if imaginary is None:
            return [times(real, cos), times(real, sin)]
        return [times(real, cos) - times(imaginary, sin), times(real, sin) + times(imaginary, cos)]

    return splice(graph, node.name, transform, operands, [len(shape)] * len(operands))
