"""Check a match by running the graph's own ops, so that a step which only looks like a cell is never lifted."""

from __future__ import annotations

import numpy as np

from onnx_rnn.core.array import Array
from onnx_rnn.from_tensorflow.graph.constants import evaluate_constants
from onnx_rnn.from_tensorflow.graph.graph import Graph
from onnx_rnn.from_tensorflow.lift.cells.columns import Columns, NoMatch, Span
from onnx_rnn.from_tensorflow.lift.cells.gates import Match
from onnx_rnn.recurrence.evaluate import step
from onnx_rnn.recurrence.value import Cell


def confirm(columns: Columns, match: Match, cell: Cell, inputs: list[Span], h: Span) -> None:
    """Run the graph's own ops on random values. Raises NoMatch unless they give what `cell` does."""
    states, results = ([h, match.c], [match.new_h, match.new_c]) if match.c and match.new_c else ([h], [match.new_h])
    confirm_step(columns, cell, inputs, states, results)


def confirm_step(columns: Columns, cell: Cell, inputs: list[Span], states: list[Span], results: list[Span]) -> None:
    """The same for any tensors. With no `states`, the step must start from zeros."""
    values = _random_values(columns, cell, [span.tensor for span in (*inputs, *states)])
    trial = Graph(producer=columns.graph.producer)
    bound = {tensor: trial.add_constant("given", value) for tensor, value in values.items()}
    outputs = trial.copy_from(columns.graph, [span.tensor for span in results], bound)
    if trial.with_op("Placeholder") or any(node.output_types for node in trial):
        raise NoMatch("its step reads more than its input and its state")
    x = np.hstack([_take(values[span.tensor], span) for span in inputs])
    before = [_take(values[span.tensor], span) for span in states]
    expected = step(cell, x, before or [np.zeros((len(x), size)) for size in cell.state_sizes])
    for actual, span, wanted in zip(evaluate_constants(trial, outputs), results, expected, strict=True):
        if not np.allclose(_take(actual, span), wanted, rtol=1e-4, atol=1e-5):
            raise NoMatch("its step looks like a standard cell but computes something else")


def _random_values(columns: Columns, cell: Cell, tensors: list[str]) -> dict[str, Array]:
    """A value for each tensor, small enough that the cell's gates do not saturate."""
    random = np.random.default_rng(0)
    batch = next((shape[-2] for tensor in tensors if (shape := columns.shapes[tensor]) and shape[-2]), 3)
    norms = (np.linalg.norm(np.vstack([gate.kernel, gate.recurrent]), axis=0) for gate in cell.gates.values())
    scale = 1 / max(1.0, *(float(norm.max()) for norm in norms))
    values = {}
    for tensor in dict.fromkeys(tensors):
        *parts, _, width = columns.shapes[tensor] or (batch, None)
        if width is None or None in parts:
            raise NoMatch(f"the width of '{tensor}' is not known")
        values[tensor] = (scale * random.standard_normal([*filter(None, parts), batch, width])).astype(cell.dtype)
    return values


def _take(array: Array, span: Span) -> Array:
    return (np.hstack(list(array)) if array.ndim == 3 else array)[:, span.start : span.stop]
