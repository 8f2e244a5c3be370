"""Name the layer that a node came from, and refuse a model because of it."""

from __future__ import annotations

import re

import onnx_ir as ir

from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.refusals import CannotStreamError
from onnx_rnn.onnx_graph.builder import is_source_layer
from onnx_rnn.onnx_graph.naming import stem

_INNER_SCOPES = r"(/(Stateful)?PartitionedCall(_\d+)?|/separable_conv2d(?=/depthwise$))(?=/)"
"""What Keras puts between the name of a convolution layer and its op."""


def layer_name(node: ir.Node) -> str:
    name = stem(node.name or node.op_type)
    if is_source_layer(node):
        return name
    return re.sub(_INNER_SCOPES, "", name).rpartition("/")[0] or name


def refusal(node: ir.Node, problem: str) -> RefusedError:
    cause = f"{_place(node)} {problem}"
    return CannotStreamError(
        f"The model cannot stream: {cause}. "
        "Convert it without --streaming, or leave that layer out with --inputs or --outputs.",
        cause,
    )


def _place(node: ir.Node) -> str:
    """Words that tell the user where the node is."""
    # A node that tf2onnx made, for an Einsum say, has no name from the source. The next named one is the best guide.
    later: ir.Node | None = node
    while later and re.fullmatch(r"[A-Za-z]+__\d+", later.name or ""):
        later = next(iter(later.successors()), None)
    if later and later is not node:
        return f"a {node.op_type} in or just before '{layer_name(later)}'"
    # A single scope may be the model and not a layer, so the op's own name is given then.
    name = layer_name(node)
    return f"'{name if '/' in name else stem(node.name or node.op_type)}' ({node.op_type})"
