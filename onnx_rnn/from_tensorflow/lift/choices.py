"""Turn each branch that is decided at run time into a CHOICE between two values, with both sides in the graph."""

from __future__ import annotations

from onnx_rnn.from_tensorflow.graph.allowed import unsupported
from onnx_rnn.from_tensorflow.graph.graph import CHOICE, Graph, Node, index_of, node_of

Conditions = frozenset[tuple[str, int]]
"""The conditions under which a tensor is produced, each with the value that it must have."""


def lift_choices(graph: Graph) -> set[str]:
    """Replace the Switch and Merge nodes of every branch. Returns the names of the nodes that were inside one."""
    graph.prune()
    switches = {node.name: node for node in graph.with_op("Switch") if graph.maker(node.inputs[1]).op != "LoopCond"}
    conditions = {name: graph.origin(node.inputs[1], ("Identity", "Switch")) for name, node in switches.items()}
    guards, merges = _follow_branches(graph, conditions)
    for node, sides in merges.items():
        _become_choice(graph, node, sides)
    graph.redirect({node.output(1): node.output(0) for node in switches.values()})
    for node in switches.values():
        node.become("Identity", node.inputs[:1], T=node.attrs["T"])
    return {name for name, own in guards.items() if own}


def _follow_branches(
    graph: Graph, conditions: dict[str, str]
) -> tuple[dict[str, Conditions], dict[Node, list[Conditions]]]:
    """The guards of each node and, for each Merge that ends a branch, the further guards of each of its inputs."""
    guards: dict[str, Conditions] = {}

    def guards_of(tensor: str) -> Conditions:
        name = node_of(tensor)
        own = {(conditions[name], index_of(tensor))} if name in conditions else set()
        return guards.get(name, frozenset()) | own

    merges = {}
    for node in graph:
        sides = [guards_of(tensor) for tensor in node.inputs if tensor]
        if node.op == "Merge" and graph.maker(node.inputs[-1]).op != "NextIteration":
            guards[node.name] = frozenset.intersection(*sides)
            merges[node] = [side - guards[node.name] for side in sides]
        else:
            guards[node.name] = frozenset().union(*sides, *(guards.get(name, ()) for name in node.controls))
    return guards, merges


def _become_choice(graph: Graph, merge: Node, sides: list[Conditions]) -> None:
    opposed = [(test, taken) for test, taken in sorted(sides[0]) if len(sides) == 2 and (test, 1 - taken) in sides[1]]
    if not opposed:
        raise unsupported(graph, merge, "joins branches that are not the two sides of one condition")
    test, taken = opposed[0]
    merge.become(CHOICE, [test, *(merge.inputs if taken else merge.inputs[::-1])], T=merge.attrs["T"])
