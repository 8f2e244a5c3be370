"""Recognise a layer normalization by what it computes, and write it as one op.

Each framework arranges the arithmetic in its own way. So every value is expanded into a polynomial in four atoms: a
matrix x, the mean m of each row, the mean q of its squares, and `1 / sqrt(q - m * m + epsilon)`.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product

import numpy as np
import onnx_ir as ir

from onnx_rnn.core.array import Array
from onnx_rnn.onnx_graph.builder import Builder, constant_of, remove_unused, replace
from onnx_rnn.onnx_graph.passes.rules import is_along_features, is_filled_with, operand
from onnx_rnn.onnx_graph.sizes import Sizes

_FIRST_OPSET = 17
_Polynomial = dict[str, Array]
"""A coefficient for each product of atoms, which is spelled in order: "mx" is m * x, and "" is the constant."""
_INVERSE, _DEVIATION = "i", "s"
_LONGEST_PRODUCT = 2
_ONE = np.ones((), np.float64)
_SATURATING = ("Tanh", "Sigmoid", "HardSigmoid", "Clip")
_ELEMENTWISE = ("Add", "Sub", "Mul", "Where")
_LEAST_SAFE_EPSILON = 1e-6
"""Saturated units can make all of a row equal. With a smaller epsilon, the original then gives magnified rounding
errors, which only its own arithmetic repeats."""


def fuse_layer_norms(body: ir.Graph, sizes: Sizes) -> None:
    """It applies to float32 matrices that are normalized along their rows, and then scaled and shifted by constants."""
    means = [node for node in body if _reduces_rows(node, sizes, "ReduceMean")] if sizes.opset >= _FIRST_OPSET else []
    for mean in (mean for mean in means if mean.graph is body):
        if found := _Expansion(operand(mean), sizes).last_norm(body):
            result, scale, shift, epsilon = found
            if epsilon < _LEAST_SAFE_EPSILON and operand(mean) in _saturable(body):
                continue
            replace(result, Builder(body).op("LayerNormalization", mean.inputs[0], scale, shift, epsilon=epsilon))
            remove_unused(body)


def _saturable(body: ir.Graph) -> set[ir.Value]:
    found: set[ir.Value] = set()
    for node in body:
        if node.op_type in _SATURATING or (node.op_type in _ELEMENTWISE and any(v in found for v in node.inputs)):
            found.update(node.outputs)
    return found


def _reduces_rows(node: ir.Node, sizes: Sizes, *ops: str) -> bool:
    return node.op_type in ops and is_along_features(node, sizes) and sizes.rank(node.inputs[0]) == 2


@dataclass
class _Expansion:
    x: ir.Value
    sizes: Sizes
    epsilon: float | None = None

    def last_norm(self, body: ir.Graph) -> tuple[ir.Value, Array, Array, float] | None:
        """The last value that is `scale * (x - m) * i + shift`, with its scale, shift and epsilon."""
        width, known, found = (self.sizes.shape(self.x) or ())[-1].fixed, {self.x: {"x": _ONE}}, None
        for node in body if width and self.sizes.facts(self.x).dtype == ir.DataType.FLOAT else ():
            given = [known.get(value) or _constant(value, width or 0) for value in node.inputs if value]
            if not any(value in known for value in node.inputs) or not (result := self._apply(node, given)):
                continue
            known[node.outputs[0]] = result
            if result.keys() - {""} == {"ix", "im"} and not (result["ix"] + result["im"]).any() and self.epsilon:
                scale, shift = (
                    np.broadcast_to(result.get(key, 0), width or 0).astype(np.float32) for key in ("ix", "")
                )
                found = node.outputs[0], scale, shift, self.epsilon
        return found

    def _apply(self, node: ir.Node, given: list[_Polynomial | None]) -> _Polynomial | None:
        op, first, second = node.op_type, given[0], given[-1]
        if first is not None and _reduces_rows(node, self.sizes, "ReduceMean", "ReduceSum"):
            count = (self.sizes.shape(node.inputs[0]) or ())[-1].factor if op == "ReduceSum" else 1
            return _mean({key: value * count for key, value in first.items()})
        if first is None or second is None or len(given) > 2:
            return None
        if op in ("Add", "Sub"):
            return _sum([*first.items(), *((key, -value if op == "Sub" else value) for key, value in second.items())])
        if op == "Mul" or (op == "Pow" and second.keys() == {""} and (second[""] == 2).all()):
            return _product(first, second if op == "Mul" else first)
        if op == "Div" and second.keys() == {""} and second[""].all():
            return {key: value / second[""] for key, value in first.items()}
        if op in ("Div", "Reciprocal") and _is(second, {_DEVIATION: 1}):
            return _product(first if op == "Div" else {"": _ONE}, {_INVERSE: _ONE})
        if op == "Max" and is_filled_with(operand(node, -1), 0) and _is(first, {"q": 1, "mm": -1}):
            return first
        return self._root(first) if op == "Sqrt" else None

    def _root(self, value: _Polynomial) -> _Polynomial | None:
        epsilon = value.get("", np.zeros(()))
        if (
            epsilon.ndim
            or not _is(value, {"q": 1, "mm": -1, "": float(epsilon)})
            or self.epsilon not in (None, epsilon)
        ):
            return None
        self.epsilon = float(epsilon)
        return {_DEVIATION: _ONE} if epsilon > 0 else None


def _constant(value: ir.Value, width: int) -> _Polynomial | None:
    array = constant_of(value)
    if array is None or array.shape not in ((), (1,), (1, 1), (width,), (1, width)):
        return None
    return {"": array.astype(np.float64).reshape(() if array.size == 1 else width)}


def _is(value: _Polynomial, coefficients: dict[str, float]) -> bool:
    return value.keys() == coefficients.keys() and all((value[key] == c).all() for key, c in coefficients.items())


def _sum(terms: list[tuple[str, Array]]) -> _Polynomial:
    """Zero is the constant 0."""
    total: _Polynomial = {}
    for key, coefficient in terms:
        total[key] = total.get(key, 0) + coefficient
    return {key: np.asarray(value) for key, value in total.items() if value.any()} or {"": 0 * _ONE}


def _product(one: _Polynomial, other: _Polynomial) -> _Polynomial | None:
    terms = [("".join(sorted(a + b)), x * y) for (a, x), (b, y) in product(one.items(), other.items())]
    return _sum(terms) if all(len(key) <= _LONGEST_PRODUCT for key, _ in terms) else None


def _mean(value: _Polynomial) -> _Polynomial | None:
    """Only x varies along a row, if every coefficient is a single number."""
    if any(coefficient.ndim for coefficient in value.values()):
        return None
    return _sum([("q" if key == "xx" else "".join(sorted(key.replace("x", "m"))), c) for key, c in value.items()])
