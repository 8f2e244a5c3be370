"""Store the large matrices of an audio front end as small tables. A runtime rebuilds them as it loads the file."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from onnx_rnn.core.array import Array
from onnx_rnn.onnx_graph.builder import Builder, constant_of, remove_unused, replace, upstream_nodes

_SMALLEST = 2048
"""The fewest elements of a matrix that is worth it."""


def tabulate_transforms(graph: ir.Graph) -> None:
    """Replace the matrix of a Fourier transform, whose element [i, j] is `table[i * j % n]`, by that lookup.

    It applies only if every element is exactly equal. Run it before any scale is folded into the matrix.
    """
    for node, value, matrix in _stored_matrices(graph):
        rows, columns = matrix.shape
        for length in (rows, columns, 2 * rows - 2, 2 * columns - 2):
            if (table := _table_of(matrix, length)) is not None:
                op, sizes = Builder.beside(graph, node).op, (np.arange(size, dtype=np.int32) for size in matrix.shape)
                products = op("Mul", next(sizes)[:, None], next(sizes))
                replace(value, lookup := op("Gather", table, op("Mod", products, np.asarray(length, np.int32))))
                (lookup.producer() or node).meta["is_transform"] = True
                break
    remove_unused(graph)


def tabulate_filters(graph: ir.Graph) -> None:
    """Store only the non-zero elements of a mel filter bank.

    It applies to a matrix that comes after such a transform, and has at most two of them in each row.
    """
    if not any("is_transform" in node.meta for node in graph):
        return
    for node, value, matrix in _stored_matrices(graph):
        is_bank = np.count_nonzero(matrix, axis=1).max() <= 2 and matrix.shape[1] > 8
        if is_bank and any("is_transform" in earlier.meta for earlier in upstream_nodes(node)):
            op, places = Builder.beside(graph, node).op, np.flatnonzero(matrix).astype(np.int32)
            zeros = op("Expand", np.zeros((), matrix.dtype), [matrix.size])
            replace(value, op("Reshape", op("ScatterElements", zeros, places, matrix.flat[places]), list(matrix.shape)))
    remove_unused(graph)


def _stored_matrices(graph: ir.Graph) -> list[tuple[ir.Node, ir.Value, Array]]:
    """Each large constant matrix, with one product that uses it."""
    users = {node.inputs[1]: node for node in graph if node.op_type in ("MatMul", "Gemm")}
    found = ((node, value, constant_of(value)) for value, node in users.items() if value)
    return [(node, value, m) for node, value, m in found if m is not None and m.ndim == 2 and m.size >= _SMALLEST]


def _table_of(matrix: Array, length: int) -> Array | None:
    # The first test is cheap, and rules out weights.
    if min(matrix.shape) < 8 or matrix[1, 2] != matrix[2, 1] or not matrix[1].any() or matrix.size >= 1 << 31:
        return None
    places = np.outer(*map(np.arange, matrix.shape)) % length
    table = np.zeros(length, matrix.dtype)
    table[places] = matrix
    return table if np.array_equal(table[places], matrix) else None
