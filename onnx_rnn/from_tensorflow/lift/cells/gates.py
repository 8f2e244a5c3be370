"""What the matchers of all cells share: how to read a gate, and the `Match` that they return."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import permutations

from onnx_rnn.core.array import Array
from onnx_rnn.from_tensorflow.lift.cells.algebra import Algebra, Factors, Sum, product
from onnx_rnn.from_tensorflow.lift.cells.columns import NoMatch, Span
from onnx_rnn.recurrence.value import Activation, Kind


@dataclass(frozen=True)
class Match:
    """The ops of one step, read as a cell. `gates` holds what goes into each gate's activation.

    In an LSTM or a simple cell, h and the input look alike within one step. Then `h` is None, and the caller chooses
    among `candidates_for_h`.
    """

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
    projection: Array | None = None
    cell_clip: float | None = None

    def candidates_for_h(self) -> list[Span]:
        operands = dict.fromkeys(span for gate in self.gates.values() for span in operands_of(gate))
        return [self.h] if self.h else [span for span in operands if span.width == self.new_h.width]


def read_gate(algebra: Algebra, span: Span, keep: Span | None = None) -> tuple[Activation, Sum]:
    """The activation that makes `span`, and the sum that it is applied to. `keep` is not expanded in that sum."""
    activation, argument = algebra.activation(span)
    value = algebra.read(argument, keep)
    if not value.matrices and not any(len(factors) == 2 for factors in value.products):
        raise NoMatch
    return activation, value


def operands_of(value: Sum) -> list[Span]:
    """The spans that enter the sum linearly: through a matrix, or scaled elementwise."""
    return [*value.matrices, *(factors[0] for factors in value.products if len(factors) == 1)]


def is_affine(value: Sum) -> bool:
    return all(len(factors) == 1 for factors in value.products)


def mixtures(terms: dict[Factors, int]) -> Iterator[tuple[Span, Span, Span]]:
    """Each gate, a and b for which the terms are those of `gate * a + (1 - gate) * b`."""
    for gate, a, b in (
        permutations(sorted({span for factors in terms for span in factors}), 3) if len(terms) == 3 else ()
    ):
        if terms == {product(gate, a): 1, (b,): 1, product(gate, b): -1}:
            yield gate, a, b


def complement(activation: Activation, value: Sum) -> Sum:
    """The sum whose activation is 1 minus that of `value`. Only a function with `1 - f(x) = f(-x)` has one."""
    if activation.name != "Sigmoid" and (activation.name, activation.beta) != ("HardSigmoid", 0.5):
        raise NoMatch
    return value.scaled(-1)
