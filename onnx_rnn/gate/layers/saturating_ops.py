"""The ops that a head leaves out, by their ONNX names. The original and the ONNX file must leave out the same."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

ACTIVATIONS = ("Softmax", "Sigmoid", "Tanh", "Relu")
DECISIONS = ("ArgMax", "ArgMin", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Round")
"""An activation may come before one of these, and is then left out as well."""

Skipped = frozenset[str]
HeadOps = Mapping[str, Sequence[str]]
"""By output, the ops that its head leaves out."""
