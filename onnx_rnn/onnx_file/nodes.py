"""Read the attributes and inputs of an ONNX file's nodes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import onnx

RECURRENT_OPS = ("LSTM", "GRU", "RNN")


def attribute(node: Any, name: str, default: Any = None) -> Any:
    return next((onnx.helper.get_attribute_value(item) for item in node.attribute if item.name == name), default)


def directions(node: Any) -> int:
    return 2 if attribute(node, "direction") == b"bidirectional" else 1


def is_reverse(node: Any, direction: int) -> bool:
    return direction == 1 or bool(attribute(node, "direction") == b"reverse")


def optional(names: Sequence[str], position: int) -> str:
    return names[position] if position < len(names) else ""
