"""Compute a `Recurrence` in float64 NumPy. This is the definition of what one means."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from onnx_rnn.core.array import Array
from onnx_rnn.recurrence.value import Activation, Cell, Recurrence

_FUNCTIONS: dict[str, Callable[[Array, float, float], Array]] = {
    "Sigmoid": lambda x, alpha, beta: 0.5 + 0.5 * np.tanh(0.5 * x),
    "Tanh": lambda x, alpha, beta: np.tanh(x),
    "Relu": lambda x, alpha, beta: np.maximum(x, 0),
    "Affine": lambda x, alpha, beta: alpha * x + beta,
    "LeakyRelu": lambda x, alpha, beta: np.where(x >= 0, x, alpha * x),
    "ThresholdedRelu": lambda x, alpha, beta: np.where(x > alpha, x, 0),
    "ScaledTanh": lambda x, alpha, beta: alpha * np.tanh(beta * x),
    "HardSigmoid": lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1),
    "Elu": lambda x, alpha, beta: np.where(x >= 0, x, alpha * np.expm1(np.minimum(x, 0))),
    "Softsign": lambda x, alpha, beta: x / (1 + np.abs(x)),
    "Softplus": lambda x, alpha, beta: np.logaddexp(x, 0),
}
ACTIVATION_NAMES = tuple(_FUNCTIONS)


def activate(activation: Activation, x: Array) -> Array:
    return _FUNCTIONS[activation.name](x, activation.alpha or 0.0, activation.beta or 0.0)


def step(cell: Cell, x: Array, state: Sequence[Array]) -> list[Array]:
    """The state after one step: [h], or [h, c] for an LSTM."""
    x, h, c = (np.asarray(array, np.float64) for array in (x, state[0], state[-1]))

    def sides(name: str, hidden: Array) -> tuple[Array, Array]:
        gate = cell.gates[name]
        return x @ gate.kernel + gate.input_bias, hidden @ gate.recurrent + gate.recurrent_bias

    def gate(name: str, seen: Array = c) -> Array:
        peephole = cell.gates[name].peephole
        return activate(cell.activations[0], np.add(*sides(name, h)) + (0 if peephole is None else peephole * seen))

    if cell.kind == "RNN":
        return [gate("candidate")]
    if cell.kind == "GRU":
        update, reset = gate("update"), gate("reset")
        from_input, from_state = sides("candidate", h if cell.reset_after else reset * h)
        candidate = activate(cell.activations[1], from_input + (reset * from_state if cell.reset_after else from_state))
        return [update * h + (1 - update) * candidate]
    c = gate("forget") * c + gate("input") * activate(cell.activations[1], np.add(*sides("candidate", h)))
    if cell.cell_clip is not None:
        c = np.clip(c, -cell.cell_clip, cell.cell_clip)
    h = gate("output", c) * activate(cell.activations[2], c)
    return [h if cell.projection is None else h @ cell.projection, c]


def evaluate(
    recurrence: Recurrence, x: Array, mask: Array | None = None, initial: Sequence[Array] | None = None
) -> tuple[Array, list[Array]]:
    """The outputs [time, batch, size] and the final state, for x [time, batch, features] and mask [time, batch]."""
    steps, batch = x.shape[:2]
    sizes = recurrence.cell.state_sizes
    state = [np.zeros((batch, size)) for size in sizes] if initial is None else list(initial)
    previous = state[0] if recurrence.fill == "repeat_initial" else np.zeros((batch, sizes[0]))
    outputs = np.zeros((steps, batch, sizes[0]))
    for time in reversed(range(steps)) if recurrence.reverse else range(steps):
        real = True if mask is None else mask[time][:, None]
        new_state = step(recurrence.cell, x[time], state)
        state = [np.where(real, new, old) for new, old in zip(new_state, state, strict=True)]
        outputs[time] = previous = np.where(real, state[0], 0 if recurrence.fill == "zeros" else previous)
    return outputs, state
