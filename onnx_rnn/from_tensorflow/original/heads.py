"""Mark what the original computes before a saturating op at its end. gate/layers/heads.py says what a head is."""

from __future__ import annotations

import tensorflow as tf

from onnx_rnn.from_tensorflow.graph.graph import Graph, Node
from onnx_rnn.gate.layers.saturating_ops import ACTIVATIONS, DECISIONS, Skipped

HEAD = "head:"
"""The mark `head:NAME` is the head of the output NAME."""

_ONNX_NAMES = {"GreaterEqual": "GreaterOrEqual", "LessEqual": "LessOrEqual"}
_MOVES = ("Identity", "Reshape", "Squeeze", "ExpandDims", "Transpose", "StridedSlice", "Slice", "EnsureShape")
_JOINS = ("Pack", "ConcatV2")


def mark_heads(graph: Graph) -> dict[str, list[str]]:
    """Add the marks. Returns, for each output that has a head, the ops that it leaves out."""
    ops = {}
    for name, tensor in graph.outputs.items():
        head, skipped = _unsaturated(graph, tensor)
        if skipped:
            graph.marks[HEAD + name], ops[name] = head, sorted(skipped)
    return ops


def _unsaturated(graph: Graph, tensor: str) -> tuple[str, Skipped]:
    """The tensor in float32 as it would be without its last saturating ops, and those ops."""
    node = graph.maker(tensor)
    op = _ONNX_NAMES.get(node.op, node.op)
    if op in ACTIVATIONS:
        return _as_float(graph, node.inputs[0]), Skipped([op])
    if op not in (*DECISIONS, *_MOVES, *_JOINS, "Cast") or _compares_no_floats(graph, node):
        return _as_float(graph, tensor), Skipped()
    before = [_unsaturated(graph, source) for source in node.inputs[: node.attrs["N"] if op in _JOINS else 1]]
    inputs, skipped = [name for name, _ in before], Skipped().union(*(ops for _, ops in before))
    if op in DECISIONS:
        return _in_place_of_decision(graph, node, inputs[0]), skipped | {op}
    if not skipped:
        return _as_float(graph, tensor), skipped
    if op == "Cast":
        return inputs[0], skipped
    return graph.add_like(node, [*inputs, *node.inputs[len(inputs) :]], T=tf.float32), skipped


def _compares_no_floats(graph: Graph, node: Node) -> bool:
    """Whole numbers are compared to make a mask, and tf2onnx may write that another way."""
    return _ONNX_NAMES.get(node.op, node.op) in DECISIONS and not graph.dtype(node.inputs[0]).is_floating


def _in_place_of_decision(graph: Graph, node: Node, scores: str) -> str:
    if not node.op.startswith("Arg"):
        return scores
    axis = node.inputs[1]
    return graph.add(
        "head/Mean", "Mean", [scores, axis], T=tf.float32, Tidx=graph.dtype(axis), keep_dims=False
    ).output()


def _as_float(graph: Graph, tensor: str) -> str:
    if (dtype := graph.dtype(tensor)) == tf.float32:
        return tensor
    return graph.add("head/Cast", "Cast", [tensor], SrcT=dtype, DstT=tf.float32, Truncate=False).output()
