"""The ops that a head leaves out, by their names in ONNX and TensorFlow. Both sides must leave out the same."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

ACTIVATIONS = ("Softmax", "Sigmoid", "Tanh", "Relu")
_COMPARISONS = ("Greater", "GreaterOrEqual", "GreaterEqual", "Less", "LessOrEqual", "LessEqual")
DECISIONS = {**dict.fromkeys(_COMPARISONS, "Threshold"), **{op: op for op in ("ArgMax", "ArgMin", "Round")}}
"""Each with the name that a reference gives it. An activation before one of these is left out as well."""

Skipped = frozenset[str]
HeadOps = Mapping[str, Sequence[str]]
"""By output, the ops that its head leaves out."""
