"""Put nodes in one order and give everything a readable, unique name, so that equal models are equal bytes."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

import onnx_ir as ir

from onnx_rnn.onnx_graph.builder import is_used, subgraphs


def order_nodes(graph: ir.Graph) -> None:
    """Depth first from the outputs, which does not depend on the order in which nodes were made."""
    ordered: dict[ir.Node, None] = {}
    entered: set[ir.Node] = set()
    pending = [(value.producer(), False) for value in reversed(graph.outputs)]
    while pending:
        node, is_finished = pending.pop()
        if node is not None and is_finished:
            ordered[node] = None
        elif node is not None and node.graph is graph and node not in entered:
            entered.add(node)
            pending += [(node, True), *((value.producer(), False) for value in reversed(list(_reads(node))))]
    rest = [node for node in graph if node not in ordered]
    graph.remove(list(graph))
    graph.extend([*ordered, *rest])


def _reads(node: ir.Node) -> Iterator[ir.Value]:
    yield from (value for value in node.inputs if value is not None)
    for graph in subgraphs(node):
        order_nodes(graph)
        for inner in graph:
            yield from _reads(inner)


class _Names:
    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)
        self._counts: dict[str, int] = {}

    def unique(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            self._counts[wanted] = self._counts.get(wanted, 0) + 1
            name = f"{wanted}_{self._counts[wanted]}"
        self._taken.add(name)
        return name


def _stem(name: str | None) -> str:
    """Without the numbers that tf2onnx and the builder append."""
    return re.sub(r"__\d+|:\d+$", "", name or "")


def rename(graph: ir.Graph, inputs: Iterable[str], outputs: Iterable[str]) -> None:
    public = dict(zip((*graph.inputs, *graph.outputs), (*inputs, *outputs), strict=True))
    node_names, value_names = _Names(), _Names(public.values())
    nodes = list(graph.all_nodes())
    layers = [node for node in nodes if "recurrences" in node.meta or "loop" in node.meta]
    for node in layers:  # these get the first choice
        node.name = node_names.unique(node.name or node.op_type)
    names = dict(public)
    for node in nodes:
        if node not in layers:
            node.name = node_names.unique(_stem(node.name) or node.op_type)
        is_recurrent = node.op_type in ("LSTM", "GRU", "RNN")
        for position, value in enumerate(node.inputs):
            if value is not None and value.is_initializer() and value not in names:
                label = (
                    dict(enumerate("XWRB...P")).get(position)
                    if is_recurrent and position in (1, 2, 3, 7)
                    else f"input{position}"
                )
                names[value] = value_names.unique(f"{node.name}/{label}")
        for position, value in enumerate(node.outputs):
            if value not in names:
                label = ("/Y", "/Y_h", "/Y_c")[position] if is_recurrent else f":{position}"
                names[value] = "" if is_recurrent and not is_used(value) else value_names.unique(f"{node.name}{label}")
        for inner in subgraphs(node):
            names |= {value: value_names.unique(f"{node.name}/{_stem(value.name)}") for value in inner.inputs}
    for owner in (graph, *graph.subgraphs()):
        stored = [value for value in names if value.is_initializer() and value.graph is owner]
        owner.initializers.clear()
        for value in stored:
            value.name = names[value]
            owner.register_initializer(value)
    for value, name in names.items():
        value.name = name
