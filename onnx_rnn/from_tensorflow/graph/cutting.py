"""Let go of the part of a graph that `--inputs` has cut off."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from onnx_rnn.from_tensorflow.graph.graph import Graph, Node, node_of
from onnx_rnn.from_tensorflow.graph.variables import assignments_by_variable


def drop_stranded_effects(graph: Graph, fed: Collection[str]) -> None:
    """Stop waiting for ops that read a placeholder which is not in `fed`, unless they can change the outputs.

    The outputs of a TensorFlow 2 function wait for each of its loops, assertions and assignments. So a decoder waits
    for its encoder's loop, even when it is given the encoder's states.
    """
    read = {node.name for node in graph.ancestors(graph.outputs.values())}
    updates = [node for name, nodes in assignments_by_variable(graph).items() if name in read for node in nodes]
    unfed = [node for node in graph.with_op("Placeholder") if node.output() not in fed]
    stranded = _descendants(graph, unfed, controls=False) - _descendants(graph, updates, controls=True)
    # A constant belongs to a branch only by waiting for that side of a Switch.
    dropped = {name for name in stranded if graph.maker(graph.origin(f"{name}:0")).op != "Switch"}
    for node in graph:
        node.controls = [name for name in node.controls if name not in dropped]
    graph.prune()


def _descendants(graph: Graph, starts: Iterable[Node], *, controls: bool) -> set[str]:
    """The names of these nodes, and of all that need them."""
    followers: dict[str, set[str]] = {}
    for node in graph:
        for earlier in (*map(node_of, node.inputs), *(node.controls if controls else ())):
            followers.setdefault(earlier, set()).add(node.name)
    found = {node.name for node in starts}
    pending = list(found)
    while pending:
        new = followers.get(pending.pop(), set()) - found
        found |= new
        pending += new
    return found
