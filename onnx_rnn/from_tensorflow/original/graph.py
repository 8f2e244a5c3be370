"""Rewrite the ops of the original graph that some builds of TensorFlow cannot run on a CPU."""

from __future__ import annotations

from functools import partial

import tensorflow as tf

from onnx_rnn.from_tensorflow.graph.block_ops import BLOCK_CELLS, BLOCK_SEQUENCES, expand_blocks
from onnx_rnn.from_tensorflow.graph.graph import Graph, Node
from onnx_rnn.from_tensorflow.graph.inline import splice

_LAYOUT_OPS = ("Conv2D", "Conv3D", "DepthwiseConv2dNative", "MaxPool", "AvgPool", "MaxPool3D", "AvgPool3D")


def expand_block_ops(graph: Graph) -> None:
    expand_blocks(graph, graph.with_op(*BLOCK_CELLS, *BLOCK_SEQUENCES))
    graph.prune()


def move_channels_last(graph: Graph) -> None:
    """Run each channels-first convolution or pooling as a channels-last one, between two transposes."""
    for node in graph.with_op(*_LAYOUT_OPS):
        if node.attrs["data_format"].startswith("NC"):
            _transpose_around(graph, node)


def _transpose_around(graph: Graph, node: Node) -> None:
    rank = len(node.attrs["data_format"])
    to_last, to_first = [0, *range(2, rank), 1], [0, rank - 1, *range(1, rank - 1)]
    attrs = node.attrs | {"data_format": "NHWC" if rank == 4 else "NDHWC"}
    attrs |= {key: [attrs[key][axis] for axis in to_last] for key in ("strides", "ksize", "dilations") if key in attrs}
    if pads := attrs.get("explicit_paddings"):
        attrs["explicit_paddings"] = [pad for axis in to_last for pad in pads[2 * axis : 2 * axis + 2]]
    (moved,) = splice(graph, node.name, partial(tf.transpose, perm=to_last), node.inputs[:1])
    inner = graph.add(f"{node.name}/channels_last", node.op, [moved, *node.inputs[1:]], **attrs)
    node.become(
        "Identity", splice(graph, node.name, partial(tf.transpose, perm=to_first), [inner.output()]), T=attrs["T"]
    )
