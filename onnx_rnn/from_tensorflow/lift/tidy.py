"""Simplify a graph so that equal values are the same tensor. The graph must have no control edges."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from onnx_rnn.from_tensorflow.graph.constants import is_pure
from onnx_rnn.from_tensorflow.graph.graph import CHOICE, Graph, Node

_SMALL_BYTES = 1 << 12
_MIRRORED = {"Greater": "Less", "LessEqual": "GreaterEqual"}
_NEUTRAL = {"Mul": 1, "RealDiv": 1, "Div": 1, "Add": 0, "AddV2": 0, "Sub": 0}


def tidy(graph: Graph) -> None:
    """Drop ops that change nothing, and compute only once what is computed twice."""
    graph.prune()
    same: dict[str, str] = {}
    first: dict[Hashable, Node] = {}
    for node in graph:
        node.inputs = [same.get(tensor, tensor) for tensor in node.inputs]
        if node.op in _MIRRORED:
            node.op, node.inputs = _MIRRORED[node.op], node.inputs[::-1]
        if passed := _passes_on(graph, node):
            same |= {node.output(index): tensor for index, tensor in enumerate(passed)}
        elif (key := _key(node)) and (twin := first.setdefault(key, node)) is not node:
            same |= dict(zip(node.outputs(), twin.outputs(), strict=True))
    # A NextIteration comes before its input, so that edge is only now up to date.
    graph.redirect(same)
    graph.prune()


def _scalar(graph: Graph, tensor: str) -> object:
    node = graph.maker(tensor)
    return node.value.item() if node.op == "Const" and node.value.ndim == 0 else None


def _passes_on(graph: Graph, node: Node) -> list[str]:
    """The tensors that the node's outputs equal, if it changes nothing. Otherwise an empty list."""
    if node.op == "Identity" or (node.op == "Cast" and node.attrs["SrcT"] == node.attrs["DstT"]):
        return node.inputs
    if node.op in _NEUTRAL and node.attrs["T"].is_floating:
        for position in (0, 1) if node.op in ("Mul", "Add", "AddV2") else (0,):
            if _scalar(graph, node.inputs[1 - position]) == _NEUTRAL[node.op]:
                return [node.inputs[position]]
    if node.op == CHOICE and (taken := _scalar(graph, node.inputs[0])) is not None:
        return [node.inputs[1 if taken else 2]]
    if node.op == "SelectV2" and _scalar(graph, node.inputs[0]) is True and _scalar(graph, node.inputs[2]) is not None:
        return [node.inputs[1]]  # dropout that keeps everything
    if node.op == "Unpack" and (packed := graph.maker(node.inputs[0])).op == "Pack":
        return packed.inputs if packed.attrs["axis"] == node.attrs["axis"] else []
    return []


def _key(node: Node) -> Hashable | None:
    """A key that nodes share if they compute the same. None for a node that must not be merged."""
    if node.op == "Const":
        value = np.asarray(node.value)
        return (
            (str(value.dtype), value.shape, value.tobytes())
            if value.nbytes <= _SMALL_BYTES and value.dtype != object
            else None
        )
    if node.op == "Enter":
        return (node.inputs[0], node.attrs["frame_name"]) if node.attrs["is_constant"] else None
    return (node.op, tuple(node.inputs), repr(sorted(node.attrs.items()))) if is_pure(node) else None
