"""Collect the weights of a matched step into a `Cell`."""

from __future__ import annotations

import numpy as np

from onnx_rnn.core.array import Array
from onnx_rnn.from_tensorflow.lift.cells.algebra import Sum
from onnx_rnn.from_tensorflow.lift.cells.columns import NoMatch, Span
from onnx_rnn.from_tensorflow.lift.cells.gates import Match, operands_of
from onnx_rnn.recurrence.value import Cell, Gate


def build_cell(match: Match, h: Span, dtype: np.dtype[np.generic]) -> tuple[Cell, list[Span]]:
    """The cell whose state is `h`, and the spans that make up its input from left to right."""
    found = [span for span in dict.fromkeys(s for gate in match.gates.values() for s in operands_of(gate)) if span != h]
    tensors = [span.tensor for span in found]
    inputs = sorted(found, key=lambda span: (tensors.index(span.tensor), span.start))
    width = (match.new_c or match.new_h).width
    if not inputs:
        raise NoMatch("the cell has no input")

    def matrix(value: Sum, span: Span) -> Array:
        dense = value.matrices.get(span, np.zeros((span.width, width), dtype))
        if (span,) in value.products:  # added as it is, like an input that was projected outside the loop
            dense = dense + np.diag(vector([value.products[span,]]))
        return np.asarray(dense, dtype)

    def vector(parts: list[Array]) -> Array:
        return np.asarray(sum(parts, np.zeros(width, dtype)), dtype)

    gates = {}
    for name, value in match.gates.items():
        side = match.reset_side if name == "candidate" else None
        # A second constant, such as the forget bias, goes in the second bias, so that neither is rounded.
        biases = (value.constants, side.constants) if side else (value.constants[:1], value.constants[1:])
        peephole = vector([match.peepholes[name]]) if name in match.peepholes else None
        kernel = np.concatenate([matrix(value, span) for span in inputs])
        gates[name] = Gate(kernel, matrix(side or value, h), vector(biases[0]), vector(biases[1]), peephole)
    projection = None if match.projection is None else np.asarray(match.projection, dtype)
    return Cell(match.kind, gates, match.activations, match.reset_side is not None, projection, match.cell_clip), inputs
