"""The names that Keras and other frameworks give to activations."""

from __future__ import annotations

import math
from collections.abc import Mapping

from onnx_rnn.recurrence.value import LINEAR, RELU, SIGMOID, TANH, Activation

HARD_SIGMOIDS = {2: Activation("HardSigmoid", 0.2, 0.5), 3: Activation("HardSigmoid", 1 / 6, 0.5)}
"""What `hard_sigmoid` means in Keras 2 and in Keras 3."""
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
"""The other activations that ONNX's recurrent nodes have, by their names in `keras.activations`."""


def is_same(one: Activation, other: Activation) -> bool:
    """Whether two activations are equal, allowing for parameters that were rounded to float32."""
    pairs = ((one.alpha, other.alpha), (one.beta, other.beta))
    return one.name == other.name and all(math.isclose(a or 0, b or 0, rel_tol=1e-6) for a, b in pairs)


def name_of(activation: Activation) -> str | None:
    known = [*BY_NAME.items(), *(("hard_sigmoid", hard) for hard in HARD_SIGMOIDS.values())]
    return next((name for name, candidate in known if is_same(activation, candidate)), None)
