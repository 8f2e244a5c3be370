"""Ops on the diagonals of matrices, as gathers. Diagonal d holds the elements whose column is their row plus d."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from onnx_rnn.from_tensorflow.graph.graph import Graph, Node
from onnx_rnn.from_tensorflow.to_onnx.rules.rule import Rule, constant, rank_of, setting, size_of


class _Band:
    """The diagonals `low` to `high` of a matrix. TensorFlow stores them as rows, the highest first."""

    def __init__(self, k: tf.Tensor, rows: Any, columns: Any, align: str) -> None:
        self.low, self.high = _limits(k)
        self.rows, self.columns, self.align = rows, columns, align
        self.longest = tf.minimum(rows + min(self.high, 0), columns - max(self.low, 0))

    def length(self, d: tf.Tensor) -> tf.Tensor:
        return tf.minimum(self.rows + tf.minimum(d, 0), self.columns - tf.maximum(d, 0))

    def indent(self, d: tf.Tensor) -> tf.Tensor:
        """How much padding comes before a diagonal in its row."""
        above, below = (side == "RIGHT" for side in self.align.split("_"))
        return tf.where(((d >= 0) & above) | ((d <= 0) & below), self.longest - self.length(d), 0)

    def placed(self, diagonals: tf.Tensor, rest: tf.Tensor) -> tf.Tensor:
        """Matrices with these diagonals, and with `rest` elsewhere."""
        row, column = tf.range(self.rows)[:, None], tf.range(self.columns)
        d = column - row
        is_inside = (self.low <= d) & (d <= self.high)
        places = (self.high - d) * self.longest + self.indent(d) + tf.minimum(row, column)
        flat = diagonals if self.low == self.high else _flat_matrices(diagonals)
        return tf.where(is_inside, tf.gather(flat, tf.where(is_inside, places, 0), axis=rank_of(flat) - 1), rest)


def _limits(k: tf.Tensor) -> tuple[int, int]:
    given = constant(k, "choice of diagonals")
    return given[0], given[-1]


def _flat_matrices(x: tf.Tensor) -> tf.Tensor:
    return tf.reshape(x, [*(size_of(x, axis) for axis in range(rank_of(x) - 2)), size_of(x, -2) * size_of(x, -1)])


def _read(x: tf.Tensor, k: Any = 0, padding: Any = 0, *, align: str = "LEFT_LEFT") -> tf.Tensor:
    band = _Band(tf.convert_to_tensor(k), size_of(x, -2), size_of(x, -1), align)
    d = tf.constant(band.low) if band.low == band.high else tf.range(band.high, band.low - 1, -1)[:, None]
    along = tf.range(band.longest) - band.indent(d)
    is_inside = (along >= 0) & (along < band.length(d))
    places = (along - tf.minimum(d, 0)) * band.columns + along + tf.maximum(d, 0)
    found = tf.gather(_flat_matrices(x), tf.where(is_inside, places, 0), axis=rank_of(x) - 2)
    return tf.where(is_inside, found, tf.cast(padding, x.dtype))


def _make(
    diagonals: tf.Tensor, k: Any = 0, rows: Any = -1, columns: Any = -1, padding: Any = 0, *, align: str = "LEFT_LEFT"
) -> tf.Tensor:
    """A size of -1 is the smallest that fits. If both are -1, the matrices are square."""
    k, rows, columns = map(tf.convert_to_tensor, (k, rows, columns))
    (low, high), longest = _limits(k), size_of(diagonals, -1)
    fewest_rows, fewest_columns = longest - min(high, 0), longest + max(low, 0)
    square = tf.where((rows < 0) & (columns < 0), tf.maximum(fewest_rows, fewest_columns), 0)
    rows, columns = (tf.maximum(tf.maximum(a, b), square) for a, b in ((rows, fewest_rows), (columns, fewest_columns)))
    return _Band(k, rows, columns, align).placed(diagonals, tf.cast(padding, diagonals.dtype))


def _set(x: tf.Tensor, diagonals: tf.Tensor, k: tf.Tensor, *, align: str) -> tf.Tensor:
    return _Band(k, size_of(x, -2), size_of(x, -1), align).placed(diagonals, x)


def _band_part(x: tf.Tensor, below: tf.Tensor, above: tf.Tensor) -> tf.Tensor:
    """A negative number keeps all the diagonals on its side."""
    d = tf.cast(tf.range(size_of(x, -1)) - tf.range(size_of(x, -2))[:, None], below.dtype)
    return tf.where(((below < 0) | (-d <= below)) & ((above < 0) | (d <= above)), x, tf.zeros((), x.dtype))


def _has_computed_limits(graph: Graph, node: Node) -> bool:
    return any(setting(graph, tensor) is None for tensor in node.inputs[1:])


RULES = {
    "MatrixBandPart": Rule(_band_part, _has_computed_limits),
    "MatrixDiag": Rule(_make),
    "MatrixDiagV3": Rule(_make),
    "MatrixDiagPart": Rule(_read),
    "MatrixDiagPartV3": Rule(_read),
    "MatrixSetDiagV3": Rule(_set),
}
