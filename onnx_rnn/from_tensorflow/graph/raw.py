"""A graph as its file gave it, before anything is chosen, frozen or pruned."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from onnx_rnn.core.array import Array
from onnx_rnn.core.errors import RefusedError
from onnx_rnn.from_tensorflow.graph.graph import Graph, Node


@dataclass
class RawGraph:
    graph: Graph
    """Its inputs and outputs are empty where the file does not say."""
    library: Any
    value_of: Callable[[Node], Array]
    """The value of a variable."""
    names: dict[str, str] = field(default_factory=dict)
    """Tensors that the user may name in other ways than by their nodes."""
    known_names: list[str] = field(default_factory=list)
    """What to suggest for a misspelt name, where node names would mean nothing to the user."""
    states: dict[str, tuple[str, str]] = field(default_factory=dict)
    """State that is already explicit: its placeholder and its final value."""


def unknown_name(flag: str, name: str, known: Iterable[str]) -> RefusedError:
    known = list(dict.fromkeys(known))
    near = difflib.get_close_matches(name, known, n=3) or [other for other in known if other.endswith(f"/{name}")][:3]
    if near:
        advice = f"Did you mean {' or '.join(repr(other) for other in near)}?"
    else:
        advice = f"It has {', '.join(repr(other) for other in known[:10])}{' and others' if len(known) > 10 else ''}."
    return RefusedError(f"{flag} names '{name}', which the model does not have. {advice}")
