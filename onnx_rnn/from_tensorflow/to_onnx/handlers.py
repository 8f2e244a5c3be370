"""Handlers that replace tf2onnx's own for some ops. Each turns one TensorFlow node into ONNX in place."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto
from tf2onnx import graph as tf2onnx_graph
from tf2onnx import utils
from tf2onnx.graph_builder import GraphBuilder
from tf2onnx.onnx_opset.nn import Resize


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


def _compare(context: tf2onnx_graph.Graph, node: tf2onnx_graph.Node, name: str, args: object) -> None:
    """Keep Less and Greater as they are. tf2onnx casts integers to float32, which is exact only up to 2^24."""
    node.domain = ""


def _remainder(context: tf2onnx_graph.Graph, node: tf2onnx_graph.Node, name: str, args: object) -> None:
    """Write Mod of floats, whose result has the sign of the dividend."""
    node.domain = ""
    node.set_attr("fmod", 1)


def _top_k(context: tf2onnx_graph.Graph, node: tf2onnx_graph.Node, name: str, args: object) -> None:
    """Write TopKV2 as TopK, in the input's own type. tf2onnx sorts everything as float32."""
    count = context.make_node("Cast", node.input[1:], {"to": TensorProto.INT64}).output[0]
    context.replace_input(node, node.input[1], GraphBuilder(context).make_unsqueeze({"data": count, "axes": [0]}), 1)
    node.type, node.domain = "TopK", ""
    node.set_attr("sorted", 1)
    indices, dtype = node.output[1], node.output_dtypes[1]
    cast = context.insert_new_node_on_output("Cast", indices, utils.make_name(name), to=dtype).output[0]
    context.set_dtype(cast, dtype)
    context.copy_shape(indices, cast)
    context.set_dtype(indices, TensorProto.INT64)


def _resize(context: tf2onnx_graph.Graph, node: tf2onnx_graph.Node, name: str, args: object) -> None:
    """Give Resize the new sizes, unless they are whole multiples. With tf2onnx's rounded scales it may miss a row."""
    x, old, new = node.input[0], context.get_shape(node.input[0]), context.get_shape(node.output[0])
    if old and new and any(after % before for before, after in zip(old[1:3], new[1:3], strict=True)):
        context.set_shape(x, [old[0], -1, -1, old[3]])
    node.domain = ""
    Resize.version_11(context, node)
    if old:
        context.set_shape(x, old)


HANDLERS = {
    "Greater": _compare,
    "Less": _compare,
    "Mod": _remainder,
    "ResizeBilinear": _resize,
    "ResizeNearestNeighbor": _resize,
    "ReverseV2": _reverse,
    "SelectV2": _select,
    "TopKV2": _top_k,
}
"""By the name of the TensorFlow op."""
