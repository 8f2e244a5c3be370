"""Read what a span of columns computes, as a sum of matrix products, elementwise products and constants.

Weights are sliced but never added or scaled, unless the graph itself does that. So they stay bit for bit the same.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from onnx_rnn.core.array import Array
from onnx_rnn.from_tensorflow.graph.graph import Node
from onnx_rnn.from_tensorflow.lift.cells.columns import Columns, NoMatch, Span
from onnx_rnn.recurrence.value import LINEAR, Activation

Factors = tuple[Span, ...]

_ADDITIONS = ("Add", "AddV2", "AddN", "BiasAdd", "BiasAddV1", "Sub")
_PRODUCTS = ("Mul", "RealDiv", "Div", "Neg")
_PLAIN_ACTIVATIONS = ("Sigmoid", "Tanh", "Relu", "Softsign", "Softplus")
_DEPTH = 10
_TERMS = 16


@dataclass
class Sum:
    matrices: dict[Span, Array] = field(default_factory=dict)
    """`span @ matrix`"""
    products: dict[Factors, Array] = field(default_factory=dict)
    """The elementwise product of the factors, times a scalar or a vector."""
    constants: list[Array] = field(default_factory=list)

    def __add__(self, other: Sum) -> Sum:
        products = self.products | {key: self.products.get(key, 0) + value for key, value in other.products.items()}
        matrices = self.matrices | {
            key: self.matrices[key] + m if key in self.matrices else m for key, m in other.matrices.items()
        }
        return Sum(
            matrices, {key: value for key, value in products.items() if value.any()}, self.constants + other.constants
        )

    def scaled(self, factor: Array | float) -> Sum:
        return Sum(
            {span: matrix * factor for span, matrix in self.matrices.items()},
            {factors: value * factor for factors, value in self.products.items()},
            [constant * factor for constant in self.constants],
        )

    @property
    def constant(self) -> Array | None:
        return None if self.matrices or self.products else np.asarray(sum(self.constants))

    def signs(self) -> dict[Factors, int]:
        """The products, if the sum is nothing but products that are added or subtracted."""
        signs = {key: sign for key, value in self.products.items() for sign in (1, -1) if (value == sign).all()}
        if self.matrices or len(signs) != len(self.products) or np.any(sum(self.constants)):
            raise NoMatch
        return signs


def _atom(span: Span) -> Sum:
    return Sum(products={(span,): np.ones((), np.float32)})


def product(*factors: Span) -> Factors:
    return tuple(sorted(factors))


class Algebra:
    def __init__(self, columns: Columns, opaque: Collection[Span] = ()) -> None:
        """Nothing is read into the `opaque` spans, such as the results of earlier steps."""
        self.columns, self.graph, self.opaque = columns, columns.graph, opaque

    def operand(self, span: Span, position: int) -> Span:
        """The same columns of an input of the elementwise op that makes `span`."""
        tensor = self.graph.maker(span.tensor).inputs[position]
        if self.columns.whole(tensor).width != self.columns.whole(span.tensor).width:
            raise NoMatch
        return self.columns.source(Span(tensor, span.start, span.stop))

    def read(self, span: Span, keep: Span | None = None, depth: int = _DEPTH) -> Sum:
        """Expand `span` into a sum, through at most `depth` ops. `keep` and what cannot be expanded stay as terms."""
        node = self.graph.maker(span.tensor)
        if span in self.opaque or span == keep or not depth:
            return _atom(span)
        try:
            if node.op == "MatMul":
                return self._matrix_product(node, span)
            if node.op in _ADDITIONS + _PRODUCTS and not self._hard_sigmoid(span):
                terms = [
                    self._term(span, position, keep, depth - 1, node.op in _PRODUCTS)
                    for position in range(len(node.inputs))
                ]
                return _combine(node.op, terms)
        except NoMatch:
            pass
        return _atom(span)

    def _term(self, span: Span, position: int, keep: Span | None, depth: int, is_factor: bool) -> Sum:
        inputs = self.graph.maker(span.tensor).inputs
        if (vector := self._vector(inputs[position])) is not None:
            return Sum(constants=[vector if vector.ndim == 0 else vector[span.start : span.stop]])
        operand = self.operand(span, position)
        value = self.read(operand, keep, depth)
        is_scaled = any(self._vector(tensor) is not None for tensor in inputs) or len(inputs) == 1
        return _atom(operand) if is_factor and value.matrices and not is_scaled else value

    def _vector(self, tensor: str) -> Array | None:
        """The tensor's value, if it is a constant for all rows. One row of zeros is not: it is a state of batch 1."""
        node = self.graph.maker(tensor)
        if node.op != "Const" or node.value.ndim > 2 or (node.value.ndim == 2 and not node.value.any()):
            return None
        rows = np.atleast_2d(node.value)
        return None if len(rows) > 1 else np.asarray(rows[0] if rows.size > 1 else rows[0, 0])

    def _matrix_product(self, node: Node, span: Span) -> Sum:
        weights = self.graph.maker(node.inputs[1])
        if weights.op != "Const" or node.attrs["transpose_a"]:
            raise NoMatch
        matrix = (weights.value.T if node.attrs["transpose_b"] else weights.value)[:, span.start : span.stop]
        total, row = Sum(), 0
        for part in self.columns.sources(Span(node.inputs[0], 0, len(matrix))):
            total += Sum({part: matrix[row : row + part.width]})
            row += part.width
        return total

    def activation(self, span: Span) -> tuple[Activation, Span]:
        """The function that makes `span`, and its argument. Anything else is a linear function of itself."""
        node = self.graph.maker(span.tensor)
        if span in self.opaque:
            return LINEAR, span
        if node.op in _PLAIN_ACTIVATIONS:
            return Activation(node.op), self.operand(span, 0)
        if node.op in ("Elu", "LeakyRelu"):
            return Activation(node.op, node.attrs.get("alpha", 1.0)), self.operand(span, 0)
        return self._hard_sigmoid(span) or (LINEAR, span)

    def _hard_sigmoid(self, span: Span) -> tuple[Activation, Span] | None:
        """Recognise `scale * clip(slope * x + offset, low, high)`, where the result runs from 0 to 1."""
        scaled, scale, shift = self._peel(span)
        low, high, clipped = self.unclipped(scaled)
        if shift or low != 0 or not np.isclose(scale * high, 1, rtol=1e-6):
            return None
        argument, slope, offset = self._peel(clipped)
        return Activation("HardSigmoid", scale * slope, scale * offset), argument

    def unclipped(self, span: Span) -> tuple[float, float, Span]:
        """low, high and x such that the span is `clip(x, low, high)`. A bound that it does not have is infinite."""
        low, high = -np.inf, np.inf
        while (bounds := self._bounds(span)) is not None:
            low, high, span = max(low, bounds[0]), min(high, bounds[1]), bounds[2]
        return low, high, span

    def _scalar_side(self, node: Node) -> tuple[int, float] | None:
        """For an op on a tensor and a scalar: the tensor's position, and the scalar."""
        for position in (0, 1) if len(node.inputs) == 2 else ():
            if (value := self._vector(node.inputs[1 - position])) is not None and value.ndim == 0:
                return position, float(value)
        return None

    def _bounds(self, span: Span) -> tuple[float, float, Span] | None:
        node = self.graph.maker(span.tensor)
        if node.op == "Relu6":
            return 0, 6, self.operand(span, 0)
        if node.op == "ClipByValue":
            low, high = (self._vector(tensor) for tensor in node.inputs[1:])
            if low is not None and high is not None and low.ndim == high.ndim == 0:
                return float(low), float(high), self.operand(span, 0)
        if node.op in ("Minimum", "Maximum") and (side := self._scalar_side(node)):
            low_and_high = (side[1], np.inf) if node.op == "Maximum" else (-np.inf, side[1])
            return *low_and_high, self.operand(span, side[0])
        return None

    def _peel(self, span: Span) -> tuple[Span, float, float]:
        """x, a and b such that the span is `a * x + b`. An addition inside a multiplication is left in x, as a bias."""
        slope, offset = 1.0, 0.0
        node = self.graph.maker(span.tensor)
        if node.op in ("Add", "AddV2") and (side := self._scalar_side(node)):
            span, offset = self.operand(span, side[0]), side[1]
        node = self.graph.maker(span.tensor)
        if node.op == "Mul" and (side := self._scalar_side(node)):
            span, slope = self.operand(span, side[0]), side[1]
        elif node.op == "RealDiv" and (side := self._scalar_side(node)) and side[0] == 0 and side[1]:
            span, slope = self.operand(span, 0), 1 / side[1]
        return span, slope, offset


def _combine(op: str, terms: list[Sum]) -> Sum:
    if op in ("Neg", "Sub"):
        return sum(terms[:-1], Sum()) + terms[-1].scaled(-1)
    if op in _ADDITIONS:
        return sum(terms, Sum())
    left, right = terms
    if op != "Mul":
        if right.constant is None or not right.constant.all():
            raise NoMatch
        return left.scaled(1 / right.constant)
    if right.constant is not None or left.constant is not None:
        return left.scaled(right.constant) if right.constant is not None else right.scaled(sum(left.constants))
    if left.matrices or right.matrices or len(left.products) * len(right.products) > _TERMS:
        raise NoMatch
    total = Sum()
    for ours, a in (*left.products.items(), *(((), constant) for constant in left.constants)):
        for theirs, b in (*right.products.items(), *(((), constant) for constant in right.constants)):
            total += Sum(products={product(*ours, *theirs): a * b}) if ours or theirs else Sum(constants=[a * b])
    return total
