"""Read the attributes and inputs of an ONNX file's nodes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, cast

import onnx

from onnx_rnn.recurrence.onnx_activations import read_activations
from onnx_rnn.recurrence.value import Activation, Kind

RECURRENT_OPS = ("LSTM", "GRU", "RNN")
LOOP_OPS = ("Loop", "Scan")
SEARCH_STEP = "search_step"
"""The name of the body of a loop that is a beam search."""

# The positions of a recurrent node's inputs.
X, LENGTHS, INITIAL_H, INITIAL_C = 0, 4, 5, 6
WEIGHTS = {"W": 1, "R": 2, "B": 3, "P": 7}


def opset_of(model: onnx.ModelProto) -> int:
    return max((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), default=0)


def attribute(node: onnx.NodeProto, name: str, default: Any = None) -> Any:
    return next((onnx.helper.get_attribute_value(item) for item in node.attribute if item.name == name), default)


def optional(names: Sequence[str], position: int) -> str:
    """An optional input or output of a node. It is empty if the node does not have it."""
    return names[position] if position < len(names) else ""


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [item.g for item in node.attribute if item.HasField("g")]


def all_graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """The graph, and the bodies of its loops and branches at any depth."""
    yield graph
    for node in graph.node:
        for inner in subgraphs(node):
            yield from all_graphs(inner)


def inner_nodes(node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
    """The nodes in the body of a loop, or in the branches of an If, at any depth."""
    return (inner for body in subgraphs(node) for graph in all_graphs(body) for inner in graph.node)


def reads_outer_values(node: onnx.NodeProto) -> bool:
    """Whether a body of the node reads a value of the graph around it."""
    graphs = [inner for body in subgraphs(node) for inner in all_graphs(body)]
    own = {value.name for graph in graphs for value in (*graph.input, *graph.initializer)}
    own |= {name for inner in inner_nodes(node) for name in inner.output}
    return any(name and name not in own for inner in inner_nodes(node) for name in inner.input)


def directions(node: onnx.NodeProto) -> int:
    return 2 if attribute(node, "direction") == b"bidirectional" else 1


def is_reverse(node: onnx.NodeProto, direction: int) -> bool:
    """Whether that direction of a recurrent node runs backwards in time."""
    return direction == 1 or bool(attribute(node, "direction") == b"reverse")


def kind_of(node: onnx.NodeProto) -> Kind:
    return cast(Kind, node.op_type)


def activations(node: onnx.NodeProto) -> list[tuple[Activation, ...]]:
    """Those of each direction of a recurrent node. Raises ValueError unless its attributes settle them."""
    names = [name.decode() for name in attribute(node, "activations", ())]
    alphas, betas = attribute(node, "activation_alpha", ()), attribute(node, "activation_beta", ())
    return read_activations(kind_of(node), directions(node), names, alphas, betas)
