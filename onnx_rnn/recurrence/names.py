"""What other frameworks call an activation."""

from __future__ import annotations

import math
from collections.abc import Mapping

from onnx_rnn.recurrence.value import LINEAR, RELU, SIGMOID, TANH, Activation

HARD_SIGMOIDS = {2: Activation("HardSigmoid", 0.2, 0.5), 3: Activation("HardSigmoid", 1 / 6, 0.5)}
"""By generation of Keras. Both go under one name."""
BY_NAME: Mapping[str, Activation] = {
    "sigmoid": SIGMOID,
    "tanh": TANH,
    "relu": RELU,
    "linear": LINEAR,
    "softsign": Activation("Softsign"),
    "softplus": Activation("Softplus"),
    "elu": Activation("Elu", 1.0),
    "leaky_relu": Activation("LeakyRelu", 0.2),
}
"""As `keras.activations` has them."""


def is_same(one: Activation, other: Activation) -> bool:
    """Parameters that went through a float32 still count as the same."""
    pairs = ((one.alpha, other.alpha), (one.beta, other.beta))
    return one.name == other.name and all(math.isclose(a or 0, b or 0, rel_tol=1e-6) for a, b in pairs)


def name_of(activation: Activation) -> str | None:
    known = [*BY_NAME.items(), *(("hard_sigmoid", hard) for hard in HARD_SIGMOIDS.values())]
    return next((name for name, candidate in known if is_same(activation, candidate)), None)
