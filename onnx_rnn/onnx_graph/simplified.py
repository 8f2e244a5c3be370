"""A model as it is between the main passes and the final ones."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import onnx_ir as ir

from onnx_rnn.core.inputs import InputSpec
from onnx_rnn.onnx_graph.strings import Strings


@dataclass(frozen=True)
class Simplified:
    """A copy of the graph that `cleanup.simplify` left. It shares its weights with the model."""

    graph: ir.Graph
    specs: Sequence[InputSpec]
    """Its inputs, as the finished file takes them."""
    outputs: Sequence[str]
    strings: Strings = field(default_factory=Strings)
    """What `add_strings` has still to add."""


Keep = Callable[[Simplified], None] | None
