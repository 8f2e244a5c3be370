"""Tell the gates of an LSTM, a GRU or a simple cell apart by their roles in making the new state."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import permutations

import numpy as np

from onnx_rnn.core.array import Array
from onnx_rnn.from_tensorflow.graph.constants import evaluate_constants
from onnx_rnn.from_tensorflow.graph.graph import Graph
from onnx_rnn.from_tensorflow.lift.cells.algebra import Algebra, Sum, product
from onnx_rnn.from_tensorflow.lift.cells.columns import Columns, NoMatch, Span
from onnx_rnn.recurrence.evaluate import step
from onnx_rnn.recurrence.value import Activation, Cell, Gate, Kind


@dataclass(frozen=True)
class Match:
    """One step of a cell. An LSTM and a simple cell do not show which operand is h, and leave `h` None."""

    kind: Kind
    gates: dict[str, Sum]
    activations: tuple[Activation, ...]
    new_h: Span
    h: Span | None = None
    c: Span | None = None
    new_c: Span | None = None
    peepholes: dict[str, Array] = field(default_factory=dict)
    reset_side: Sum | None = None
    """What a GRU that resets after the product multiplies by its reset gate."""

    def candidates_for_h(self) -> list[Span]:
        operands = dict.fromkeys(span for gate in self.gates.values() for span in _operands(gate))
        return [self.h] if self.h else [span for span in operands if span.width == self.new_h.width]


def find_matches(algebra: Algebra, new_h: Span) -> Iterator[Match]:
    for matcher in (_lstm, _gru, _simple):
        with suppress(NoMatch):
            yield from matcher(algebra, new_h)


def _gate(algebra: Algebra, span: Span, keep: Span | None = None) -> tuple[Activation, Sum]:
    activation, argument = algebra.activation(span)
    value = algebra.read(argument, keep)
    if not value.matrices and not any(len(factors) == 2 for factors in value.products):
        raise NoMatch
    return activation, value


def _operands(value: Sum) -> list[Span]:
    return [*value.matrices, *(factors[0] for factors in value.products if len(factors) == 1)]


def _is_affine(value: Sum) -> bool:
    return all(len(factors) == 1 for factors in value.products)


def _simple(algebra: Algebra, new_h: Span) -> Iterator[Match]:
    activation, value = _gate(algebra, new_h)
    if _is_affine(value):
        yield Match("RNN", {"candidate": value}, (activation,), new_h)


def _lstm(algebra: Algebra, new_h: Span) -> Iterator[Match]:
    """h' = output * act(c'), where c' = forget * c + input * candidate."""
    if algebra.graph.maker(new_h.tensor).op != "Mul":
        return
    for output, squashed in permutations(algebra.operand(new_h, position) for position in (0, 1)):
        with suppress(NoMatch):
            last, new_c = algebra.activation(squashed)
            terms = algebra.read(new_c).signs()
            if sorted((len(factors), sign) for factors, sign in terms.items()) != [(2, 1), (2, 1)]:
                continue
            for kept, added in permutations(terms):
                for (forget, c), (admit, candidate) in (
                    (a, b) for a in permutations(kept) for b in permutations(added)
                ):
                    spans = {"input": admit, "forget": forget, "candidate": candidate, "output": output}
                    with suppress(NoMatch):
                        yield _lstm_with_roles(algebra, spans, last, new_h, c, new_c)


def _lstm_with_roles(
    algebra: Algebra, spans: dict[str, Span], last: Activation, new_h: Span, c: Span, new_c: Span
) -> Match:
    activations, gates, peepholes = {}, {}, {}
    for name, span in spans.items():
        seen = new_c if name == "output" else c
        activations[name], gates[name] = _gate(algebra, span, seen)
        if name != "candidate" and (seen,) in gates[name].products:
            peepholes[name] = gates[name].products.pop((seen,))
    is_uniform = activations["input"] == activations["forget"] == activations["output"]
    if not is_uniform or not all(map(_is_affine, gates.values())):
        raise NoMatch
    return Match(
        "LSTM", gates, (activations["input"], activations["candidate"], last), new_h, None, c, new_c, peepholes
    )


def _gru(algebra: Algebra, new_h: Span) -> Iterator[Match]:
    """h' = update * a + (1 - update) * b, where one of a and b is h and the other the candidate."""
    terms = algebra.read(new_h).signs()
    for update, a, b in permutations({span for factors in terms for span in factors}, 3) if len(terms) == 3 else ():
        if terms == {product(update, a): 1, (b,): 1, product(update, b): -1}:
            for h, candidate in ((a, b), (b, a)):
                with suppress(NoMatch):
                    yield _gru_with_roles(algebra, new_h, update, h, candidate, weights_candidate=candidate == a)


def _gru_with_roles(
    algebra: Algebra, new_h: Span, update: Span, h: Span, candidate: Span, weights_candidate: bool
) -> Match:
    gate_activation, update_gate = _gate(algebra, update)
    activation, inner = _gate(algebra, candidate)
    if weights_candidate:  # 1 - f(x) = f(-x) for these
        if gate_activation.name != "Sigmoid" and (gate_activation.name, gate_activation.beta) != ("HardSigmoid", 0.5):
            raise NoMatch
        update_gate = update_gate.scaled(-1)
    if h in _operands(inner):
        raise NoMatch
    reset, reset_side = _take_reset(algebra, inner, h)
    reset_activation, reset_gate = _gate(algebra, reset)
    gates = {"update": update_gate, "reset": reset_gate, "candidate": inner}
    if reset_activation != gate_activation or not all(map(_is_affine, gates.values())):
        raise NoMatch
    return Match("GRU", gates, (gate_activation, activation), new_h, h, reset_side=reset_side)


def _take_reset(algebra: Algebra, inner: Sum, h: Span) -> tuple[Span, Sum | None]:
    """Find `reset * (h @ R + b)` or `(reset * h) @ R` in the candidate's sum, and take the reset gate out of it."""
    for factors, scale in inner.products.items():
        for reset, side in permutations(factors, 2) if len(factors) == 2 and (scale == 1).all() else ():
            if _operands(value := algebra.read(side)) == [h] and _is_affine(value):
                del inner.products[factors]
                return reset, value
    for span in inner.matrices:
        with suppress(NoMatch):
            for factors, sign in (terms := algebra.read(span, h).signs()).items():
                if len(terms) == 1 and sign == 1 and len(factors) == 2 and h in factors:
                    inner.matrices[h] = inner.matrices.pop(span)
                    return factors[factors[0] == h], None
    raise NoMatch


def build_cell(match: Match, h: Span, dtype: np.dtype[np.generic]) -> tuple[Cell, list[Span]]:
    """The cell, and the spans that make up its input from left to right."""
    found = [span for span in dict.fromkeys(s for gate in match.gates.values() for s in _operands(gate)) if span != h]
    tensors = [span.tensor for span in found]
    inputs = sorted(found, key=lambda span: (tensors.index(span.tensor), span.start))
    width = match.new_h.width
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
    return Cell(match.kind, gates, match.activations, reset_after=match.reset_side is not None), inputs


def confirm(columns: Columns, match: Match, cell: Cell, inputs: list[Span], h: Span) -> None:
    """Run the graph's own ops on random values, and require what the cell gives."""
    graph, random = columns.graph, np.random.default_rng(0)
    states, results = ([h, match.c], [match.new_h, match.new_c]) if match.c and match.new_c else ([h], [match.new_h])
    tensors = dict.fromkeys(span.tensor for span in (*inputs, *states))
    batch = next((shape[-2] for tensor in tensors if (shape := columns.shapes[tensor]) and shape[-2]), 3)
    scale = 1 / max(
        1.0, *(float(np.linalg.norm(np.vstack([g.kernel, g.recurrent]), axis=0).max()) for g in cell.gates.values())
    )
    values = {}
    for tensor in tensors:
        *parts, _, width = columns.shapes[tensor] or (batch, None)
        if width is None or None in parts:
            raise NoMatch(f"the width of '{tensor}' is not known")
        values[tensor] = (scale * random.standard_normal([*filter(None, parts), batch, width])).astype(cell.dtype)
    trial = Graph(producer=graph.producer)
    bound = {tensor: trial.add_constant("given", value) for tensor, value in values.items()}
    outputs = trial.copy_from(graph, [span.tensor for span in results], bound)
    if trial.with_op("Placeholder") or any(node.output_types for node in trial):
        raise NoMatch("its step reads more than its input and its state")

    def take(array: Array, span: Span) -> Array:
        return (np.hstack(list(array)) if array.ndim == 3 else array)[:, span.start : span.stop]

    x = np.hstack([take(values[span.tensor], span) for span in inputs])
    expected = step(cell, x, [take(values[span.tensor], span) for span in states])
    for actual, span, wanted in zip(evaluate_constants(trial, outputs), results, expected, strict=True):
        if not np.allclose(take(actual, span), wanted, rtol=1e-4, atol=1e-5):
            raise NoMatch("its step looks like a standard cell but computes something else")
