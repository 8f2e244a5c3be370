"""Handlers that replace tf2onnx's own for some ops. Each turns one TensorFlow node into ONNX in place."""

from __future__ import annotations

import numpy as np
from tf2onnx import graph as tf2onnx_graph
from tf2onnx import utils


def _reverse(context: tf2onnx_graph.Graph, node: tf2onnx_graph.Node, name: str, args: object) -> None:
    """Write ReverseV2 as one Slice with a step of -1. tf2onnx builds a ReverseSequence from shape arithmetic."""
    utils.make_sure(node.inputs[1].is_const(), "the axes to reverse are not constant")
    axes = node.inputs[1].get_tensor_value(as_list=False).astype(np.int64).ravel()
    parts = (np.full_like(axes, -1), np.full_like(axes, np.iinfo(np.int64).min), axes, np.full_like(axes, -1))
    node.type, node.domain = "Slice", ""
    context.replace_inputs(
        node, [node.input[0], *(context.make_const(utils.make_name(name), part).output[0] for part in parts)]
    )


def _select(context: tf2onnx_graph.Graph, node: tf2onnx_graph.Node, name: str, args: object) -> None:
    """Write SelectV2 as Where. tf2onnx multiplies by the condition, which lets a NaN through from the other side."""
    node.type, node.domain = "Where", ""


HANDLERS = {"ReverseV2": _reverse, "SelectV2": _select}
"""By the name of the TensorFlow op."""
