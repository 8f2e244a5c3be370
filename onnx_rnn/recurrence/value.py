"""`Recurrence`: one recurrent layer as plain data. Every reader produces it and every writer consumes it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from onnx_rnn.core.array import Array

Kind = Literal["LSTM", "GRU", "RNN"]
Padding = Literal["none", "lengths", "mask"]
Fill = Literal["zeros", "repeat", "repeat_initial"]


@dataclass(frozen=True)
class Activation:
    """An activation under its ONNX name. `alpha` and `beta` are None where it takes none."""

    name: str
    alpha: float | None = None
    beta: float | None = None

    def __str__(self) -> str:
        parameters = ", ".join(f"{value:.4g}" for value in (self.alpha, self.beta) if value is not None)
        return f"{self.name}({parameters})" if parameters else self.name


SIGMOID = Activation("Sigmoid")
TANH = Activation("Tanh")
RELU = Activation("Relu")
LINEAR = Activation("Affine", 1.0, 0.0)

DEFAULT_ACTIVATIONS: Mapping[Kind, tuple[Activation, ...]] = {
    "LSTM": (SIGMOID, TANH, TANH),  # gates, candidate, cell state
    "GRU": (SIGMOID, TANH),  # gates, candidate
    "RNN": (TANH,),
}


def activations_for(kind: Kind, gates: Activation, main: Activation) -> tuple[Activation, ...]:
    """A cell's activations, given the one for its gates and the one for everything else."""
    return (main,) if kind == "RNN" else (gates, main, main)[: len(DEFAULT_ACTIVATIONS[kind])]


@dataclass(frozen=True, eq=False)
class Gate:
    """The weights of one gate.

    Before its activation, the gate is `x @ kernel + input_bias + h @ recurrent + recurrent_bias + peephole * c`.
    """

    kernel: Array
    recurrent: Array
    input_bias: Array
    recurrent_bias: Array
    peephole: Array | None = None


@dataclass(frozen=True, eq=False)
class Cell:
    """The weights and settings that define one step of a layer, in one direction.

    The gates are input, forget, candidate and output for an LSTM; update, reset and candidate for a GRU;
    and candidate alone for a simple RNN. A GRU's update gate weights the *old* state.
    """

    kind: Kind
    gates: Mapping[str, Gate]
    activations: tuple[Activation, ...]
    reset_after: bool = False
    projection: Array | None = None
    cell_clip: float | None = None

    @property
    def input_size(self) -> int:
        return int(self.gates["candidate"].kernel.shape[0])

    @property
    def width(self) -> int:
        return int(self.gates["candidate"].kernel.shape[1])

    @property
    def state_sizes(self) -> tuple[int, ...]:
        """The size of h, then of c if there is one."""
        hidden = self.width if self.projection is None else int(self.projection.shape[1])
        return (hidden, self.width) if self.kind == "LSTM" else (hidden,)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.gates["candidate"].kernel.dtype

    @property
    def has_peepholes(self) -> bool:
        return any(gate.peephole is not None for gate in self.gates.values())

    @property
    def settings(self) -> tuple[object, ...]:
        """Everything that decides what the cell computes, apart from the values of its weights."""
        sizes = (self.input_size, self.state_sizes, self.projection is None)
        return (self.kind, sizes, self.activations, self.reset_after, self.cell_clip, self.has_peepholes)

    @property
    def obstacle(self) -> str | None:
        """Why no ONNX node computes this cell, or None if one does."""
        if self.projection is not None:
            return "ONNX's LSTM has no projection"
        if self.cell_clip is not None:
            return "ONNX's LSTM cannot clip the cell state"
        if any(activation.name == "Softplus" for activation in self.activations):
            return "softplus overflows inside ONNX Runtime's recurrent nodes"
        return None


@dataclass(frozen=True, eq=False)
class Recurrence:
    """A cell run over a time-major sequence. Output t belongs to input t, whichever way the cell runs.

    A padded step leaves the state as it was. `fill` says what that step outputs:

    - "zeros": zeros.
    - "repeat": the previous output, or zeros before the first real step.
    - "repeat_initial": the previous output, or the initial state before the first real step.
    """

    name: str
    cell: Cell
    origin: str
    """What the source called this kind of layer, such as "CuDNNLSTM"."""
    reverse: bool = False
    padding: Padding = "none"
    fill: Fill = "zeros"
    layer: str | None = None
    """The bidirectional layer that this is half of. If None, it may share a node with any opposite that fits."""

    @property
    def repeats_output(self) -> bool:
        """Whether a padded step outputs what the last real step did, instead of zeros."""
        return self.fill != "zeros"

    @property
    def outputs_initial_state(self) -> bool:
        """Whether padding before the first real step outputs the initial state, instead of zeros."""
        return self.fill == "repeat_initial"


def same_cell(one: Cell, other: Cell) -> bool:
    """Whether two cells have equal settings and exactly equal weights."""

    def weights(cell: Cell) -> list[Array | None]:
        return [cell.projection, *(array for name in sorted(cell.gates) for array in vars(cell.gates[name]).values())]

    return one.settings == other.settings and all(
        a is b or (a is not None and b is not None and np.array_equal(a, b))
        for a, b in zip(weights(one), weights(other), strict=True)
    )
