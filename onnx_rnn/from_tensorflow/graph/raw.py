"""A graph as its file gave it, before anything is chosen, frozen or pruned."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from tensorflow.core.framework.function_pb2 import FunctionDefLibrary

from onnx_rnn.core.array import Array
from onnx_rnn.core.errors import RefusedError
from onnx_rnn.from_tensorflow.graph.graph import Graph, Node

States = dict[str, tuple[str, str]]
"""For each state, by name: the placeholder that holds it before a call, and the tensor that holds it afterwards."""


def _no_contents(table: Node) -> tuple[Array, Array]:
    raise RefusedError("the source does not hold it")


@dataclass
class RawGraph:
    graph: Graph
    """Its inputs and outputs are empty where the file does not say."""
    library: FunctionDefLibrary
    value_of: Callable[[Node], Array]
    """The value of a variable."""
    names: dict[str, str] = field(default_factory=dict)
    """Further names by which the user may refer to tensors, such as those of Keras layers."""
    known_names: list[str] = field(default_factory=list)
    """What to suggest for a misspelt name, where node names would mean nothing to the user."""
    states: States = field(default_factory=dict)
    """The states that the graph already takes and gives as tensors, instead of keeping them in variables."""
    collected: list[str] = field(default_factory=list)
    """The last node of each collection. Authors put their prediction in one, to find it again."""
    scalars: set[str] = field(default_factory=set)
    """The nodes that the file records as giving a single number."""
    defaulted: list[str] = field(default_factory=list)
    """The placeholders that have been given their default value."""
    is_live: bool = False
    """Whether it was traced just now. Its variables then hold what the caller wants, and not what training left."""
    contents_of: Callable[[Node], tuple[Array, Array]] = _no_contents
    """The keys and values of a lookup table. The text of its refusal completes "The table cannot be read: ..."."""

    def pin(self, node: Node, value: Array) -> None:
        """Give a constant, a placeholder or a variable this value."""
        if node.op == "VarHandleOp":  # what reads it expects a handle, until the graph is frozen
            stored = self.value_of
            self.value_of = lambda variable: value if variable.name == node.name else stored(variable)
        else:
            node.become_constant(value)
