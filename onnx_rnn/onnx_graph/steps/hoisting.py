"""Move out of a Scan whatever does not depend on its state, to be computed for all steps at once."""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce

import onnx_ir as ir

from onnx_rnn.onnx_graph.builder import Builder, constant_of, is_used, remove_unused, replace, subgraphs
from onnx_rnn.onnx_graph.passes import constants
from onnx_rnn.onnx_graph.passes.rules import (
    ELEMENTWISE,
    RANDOM_OPS,
    has_one_reader,
    is_along_features,
    is_embedding,
    made_by,
    only_for,
    operand,
    sequence_inputs,
    sweep,
)
from onnx_rnn.onnx_graph.sizes import Sizes
from onnx_rnn.onnx_graph.steps.scanning import element_for

_ROUNDS = 3
"""A product that has been split can be hoisted, then its sum regrouped, and then that sum hoisted."""


class Hoister:
    """It edits the Scan's body and inputs in place. The Scan must read all its sequences forwards, along axis 0."""

    def __init__(self, scan: ir.Node, outside: Builder, sizes: Sizes) -> None:
        self._scan, self._outside, self._sizes = scan, outside, sizes
        self._body: ir.Graph = scan.attributes["body"].as_graph()
        carried = len(scan.inputs) - scan.attributes.get_int("num_scan_inputs", 0)
        pairs = [(inner, operand(scan, place)) for place, inner in enumerate(self._body.inputs)]
        self._states, self._sequences = dict(pairs[:carried]), dict(pairs[carried:])

    def run(self) -> None:
        body, sizes = self._body, self._sizes
        sweep(self._measure_outside)(body, sizes)
        for _ in range(_ROUNDS):
            for node in list(body):
                self._hoist(node)
            remove_unused(body)
            sweep(self._split_product, self._regroup_sum)(body, sizes)
            sweep(constants.fold_constants)(body, sizes)
        read = {inner: outer for inner, outer in self._sequences.items() if is_used(inner)}
        pairs = self._states | (read or dict([next(iter(self._sequences.items()))]))  # one says how many steps to run
        body.inputs.clear()
        body.inputs.extend(pairs)
        self._scan.resize_inputs(len(pairs))
        for place, outer in enumerate(pairs.values()):
            self._scan.replace_input_with(place, outer)
        self._scan.attributes["num_scan_inputs"] = ir.AttrInt64("num_scan_inputs", len(pairs) - len(self._states))

    def _measure_outside(self, node: ir.Node, builder: Builder, sizes: Sizes) -> ir.Value | None:
        """Write `Shape(v)` as the shape of an initial state, if that is the same."""
        shape = sizes.shape(node.inputs[0]) if node.op_type == "Shape" else None
        alike = (outer for outer in self._states.values() if shape is not None and sizes.shape(outer) == shape)
        return builder.op("Shape", outer, **node.attributes) if (outer := next(alike, None)) else None

    def _is_fixed(self, value: ir.Value | None) -> bool:
        if value in self._sequences or value in self._states:
            return False
        return value is None or value.is_initializer() or value.graph is not self._body

    def _is_early(self, value: ir.Value) -> bool:
        """Whether it can be part of a hoisted sum."""
        return value in self._sequences or (value.is_initializer() and (self._sizes.rank(value) or 0) <= 1)

    def _hoist(self, node: ir.Node) -> None:
        if subgraphs(node) or node.op_type.startswith(RANDOM_OPS) or any(out.is_graph_output() for out in node.outputs):
            return
        if all(map(self._is_fixed, node.inputs)):
            for old, new in zip(node.outputs, self._copy(node).outputs, strict=True):
                replace(old, new)
        elif self._is_for_each_step(node):
            changes = {} if node.op_type in (*ELEMENTWISE, "MatMul", "Gather") else {"axis": -1}
            self._sequences[element_for(node.outputs[0], self._sizes)] = self._copy(node, **changes).outputs[0]

    def _is_for_each_step(self, node: ir.Node) -> bool:
        """Whether it reads only elements and weights, and is not disturbed by a new first axis."""
        sizes = self._sizes
        if is_embedding(node, sizes):
            return node.inputs[1] in self._sequences
        if node.op_type.startswith("Reduce") or not is_along_features(node, sizes):
            return False
        varying = sequence_inputs(node, sizes).values()
        return all(value in self._sequences and sizes.rank(value) == sizes.rank(node.outputs[0]) for value in varying)

    def _copy(self, node: ir.Node, **changes: int) -> ir.Node:
        inputs = [
            constant_of(value)
            if value and value.is_initializer()
            else self._sequences.get(value, value)
            if value
            else None
            for value in node.inputs
        ]
        return self._outside.node(node.op_type, inputs, len(node.outputs), **{**node.attributes, **changes})

    def _split_product(self, node: ir.Node, builder: Builder, sizes: Sizes) -> ir.Value | None:
        """Write `concat(x, h) @ kernel` as `x @ kernel[:n] + h @ kernel[n:]`, if x is an element."""
        joined = made_by(node.inputs[0], "Concat") if node.op_type == "MatMul" else None
        kernel = constant_of(node.inputs[1]) if joined else None
        if not joined or kernel is None or kernel.ndim != 2 or not is_along_features(joined, sizes):
            return None
        first, *others = (operand(joined, place) for place in range(len(joined.inputs)))
        if first not in self._sequences or not others or not (width := (sizes.shape(first) or ())[-1].fixed):
            return None
        rest = builder.op("Concat", *others, axis=-1) if others[1:] else others[0]
        return builder.op(
            "Add", builder.op("MatMul", first, kernel[:width]), builder.op("MatMul", rest, kernel[width:])
        )

    def _regroup_sum(self, node: ir.Node, builder: Builder, sizes: Sizes) -> ir.Value | None:
        """Write `(a + h) + b` as `h + (a + b)`, if a and b do not depend on the state."""
        result = node.outputs[0]
        is_inner = has_one_reader(result) and any(reader.op_type == "Add" for reader in result.consumers())
        if node.op_type != "Add" or is_inner or sizes.facts(result).dtype != ir.DataType.FLOAT:
            return None
        terms = list(_terms(node))
        early, late = [term for term in terms if self._is_early(term)], [t for t in terms if not self._is_early(t)]
        if len(early) < 2 or not late:
            return None
        early.sort(key=lambda term: term not in self._sequences)
        sums = (reduce(lambda a, b: builder.op("Add", a, b), group) for group in (late, early))
        return builder.op("Add", *sums)


def _terms(add: ir.Node) -> Iterator[ir.Value]:
    for part in (operand(add), operand(add, 1)):
        inner = only_for(part, "Add")
        yield from _terms(inner) if inner and inner.graph is add.graph else [part]
