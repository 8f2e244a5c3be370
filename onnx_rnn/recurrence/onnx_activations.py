"""Read an ONNX recurrent node's `activations`, `activation_alpha` and `activation_beta`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from onnx_rnn.recurrence.evaluate import ACTIVATION_NAMES
from onnx_rnn.recurrence.value import DEFAULT_ACTIVATIONS, Activation, Kind

_PARAMETERS: Mapping[str, tuple[float | None, ...]] = {
    "Affine": (None, None),
    "LeakyRelu": (0.01,),
    "ThresholdedRelu": (None,),
    "ScaledTanh": (None, None),
    "HardSigmoid": (0.2, 0.5),
    "Elu": (1.0,),
}
"""The default of each parameter. None where ONNX states none, or ONNX Runtime uses another."""


def read_activations(
    kind: Kind, directions: int, names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> list[tuple[Activation, ...]]:
    """The activations of each direction. Raises ValueError unless the attributes settle them.

    As in ONNX Runtime, only an activation that has a parameter takes an entry from `alphas` or `betas`.
    """
    defaults = DEFAULT_ACTIVATIONS[kind]
    given, count = (iter(alphas), iter(betas)), len(defaults)
    listed = [_activation(name, given) for name in names]
    if listed and len(listed) < count * directions:
        raise ValueError(f"each direction needs {count} activations")
    return [tuple(listed[way * count : (way + 1) * count]) or defaults for way in range(directions)]


def _activation(written: str, given: Sequence[Iterator[float]]) -> Activation:
    name = next((name for name in ACTIVATION_NAMES if name.lower() == written.lower()), None)
    if name is None:
        raise ValueError(f"{written!r} is not an activation of ONNX")
    parameters = [next(values, default) for values, default in zip(given, _PARAMETERS.get(name, ()), strict=False)]
    if None in parameters:
        raise ValueError(f"its {name} activation has no stated parameters, and runtimes disagree on the defaults")
    return Activation(name, *parameters)
