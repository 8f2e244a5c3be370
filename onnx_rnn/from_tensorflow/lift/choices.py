"""Turn each branch that is settled only at run time into a choice between two values."""

from __future__ import annotations

from onnx_rnn.from_tensorflow.graph.allowed import unsupported
from onnx_rnn.from_tensorflow.graph.graph import CHOICE, Graph, index_of, node_of

Guards = frozenset[tuple[str, int]]
"""The conditions under which a tensor is produced, each with the value that it must have."""


def lift_choices(graph: Graph) -> set[str]:
    """Returns the names of the nodes that were inside a branch."""
    graph.prune()
    guards: dict[str, Guards] = {}
    switches = {node.name: node for node in graph.with_op("Switch") if graph.maker(node.inputs[1]).op != "LoopCond"}
    conditions = {name: graph.origin(node.inputs[1], ("Identity", "Switch")) for name, node in switches.items()}

    def guards_of(tensor: str) -> Guards:
        name = node_of(tensor)
        own = {(conditions[name], index_of(tensor))} if name in switches else set()
        return guards.get(name, frozenset()) | own

    choices = {}
    for node in graph:
        if node.op == "Merge" and graph.maker(node.inputs[-1]).op != "NextIteration":
            sides = [guards_of(tensor) for tensor in node.inputs]
            guards[node.name] = frozenset.intersection(*sides)
            choices[node] = [side - guards[node.name] for side in sides]
        else:
            before = [
                *map(guards_of, filter(None, node.inputs)),
                *(guards.get(name, frozenset()) for name in node.controls),
            ]
            guards[node.name] = frozenset().union(*before)
    for node, sides in choices.items():
        opposed = [
            (test, taken) for test, taken in sorted(sides[0]) if len(sides) == 2 and (test, 1 - taken) in sides[1]
        ]
        if not opposed:
            raise unsupported(graph, node, "joins branches that are not the two sides of one condition")
        test, taken = opposed[0]
        node.become(CHOICE, [test, *(node.inputs if taken else node.inputs[::-1])], T=node.attrs["T"])
    graph.redirect({node.output(1): node.output(0) for node in switches.values()})
    for node in switches.values():
        node.become("Identity", node.inputs[:1], T=node.attrs["T"])
    return {name for name, conditions in guards.items() if conditions}
