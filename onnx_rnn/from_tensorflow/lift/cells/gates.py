"""What the matchers of all cells share: how to read a gate, and the `Match` that they return."""

from __future__ import annotations

from dataclasses import dataclass, field

from onnx_rnn.core.array import Array
from onnx_rnn.from_tensorflow.lift.cells.algebra import Algebra, Sum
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
