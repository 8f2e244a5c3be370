"""Write a dilated convolution as one convolution with `dilations`.

TensorFlow moves every d-th step into the batch (SpaceToBatchND), convolves, and moves the steps back. Over a free time
axis that takes some 70 ONNX nodes. One Pad and one dilated convolution compute the same, provided that the padding
minus the cropping is constant.
"""

from __future__ import annotations

import numpy as np

from onnx_rnn.core.array import Array
from onnx_rnn.from_tensorflow.graph.constants import constant_value, slice_index
from onnx_rnn.from_tensorflow.graph.graph import Graph, Node

_CONVOLUTIONS = ("Conv2D", "DepthwiseConv2dNative")
_SHAPES = [chain for op in _CONVOLUTIONS for chain in ([op], ["Squeeze", op, "ExpandDims"])]


def with_dilations(graph: Graph) -> Graph:
    if not graph.with_op("BatchToSpaceND"):
        return graph
    graph = graph.copy()
    consumers = graph.consumers()
    for last in graph.with_op("BatchToSpaceND"):
        chain = [graph.maker(last.inputs[0])]
        while chain[-1].op in ("Squeeze", "ExpandDims", *_CONVOLUTIONS):
            chain.append(graph.maker(chain[-1].inputs[0]))
        is_private = all(len(consumers[n.output()]) == 1 and n.output() not in graph.outputs.values() for n in chain)
        if is_private and chain[-1].op == "SpaceToBatchND" and [node.op for node in chain[:-1]] in _SHAPES:
            _restore(graph, chain, last)
    graph.prune()
    return graph


def _restore(graph: Graph, chain: list[Node], last: Node) -> None:
    """Rewrite one match, if it is exact. `chain` runs backwards from the input of `last` to the SpaceToBatchND."""
    first, is_1d = chain[-1], len(chain) == 4
    convolution, block = chain[is_1d], constant_value(graph, first.inputs[1])
    settings = [convolution.attrs[name] for name in ("padding", "data_format", "strides", "dilations")]
    if block is None or len(block) != 2 - is_1d or settings != ["VALID", "NHWC", [1] * 4, [1] * 4]:
        return
    axis = constant_value(graph, chain[2].inputs[1]) if is_1d else np.asarray(1)
    other_block = constant_value(graph, last.inputs[1])
    if axis is None or axis.item() not in (1, -3) or other_block is None or not np.array_equal(block, other_block):
        return
    if (padding := _net_padding(graph, first.inputs[2], last.inputs[2], len(block))) is None:
        return
    convolution.attrs["dilations"] = [1, *[1] * is_1d, *block.tolist(), 1]
    if padding.any():
        amounts = graph.add_constant(f"{first.name}/paddings", np.pad(padding, [(1, 1), (0, 0)]).astype(np.int32))
        first.become("Pad", [first.inputs[0], amounts], T=first.attrs["T"], Tpaddings=graph.dtype(amounts))
    else:
        first.become("Identity", first.inputs[:1], T=first.attrs["T"])
    last.become("Identity", last.inputs[:1], T=last.attrs["T"])


def _net_padding(graph: Graph, paddings: str, crops: str, axes: int) -> Array | None:
    """The padding minus the cropping, if that is constant and not negative."""
    # Both are linear in a remainder that rounds the length up to whole blocks. It must cancel in every position.
    remainders: set[str] = set()
    try:
        found = [
            _linear(graph, paddings, trial, remainders) - _linear(graph, crops, trial, remainders)
            for trial in np.eye(axes + 1, axes, dtype=np.int64)
        ]
    except _NotLinear:
        return None
    is_constant = len(remainders) <= 1 and (np.stack(found) == found[0]).all()
    return np.asarray(found[0]) if is_constant and (found[0] >= 0).all() else None


class _NotLinear(Exception):
    pass


def _linear(graph: Graph, tensor: str, remainder: Array, seen: set[str]) -> Array:
    """The tensor's value, if each FloorMod that it is made from gave `remainder`. Their names go to `seen`."""
    node = graph.maker(graph.origin(tensor))
    if node.op == "Const":
        return np.asarray(node.value)
    if node.op == "FloorMod":
        seen.add(node.name)
        return remainder
    if node.op == "StridedSlice" and (index := slice_index(graph, node)) is not None:
        return np.asarray(_linear(graph, node.inputs[0], remainder, seen)[index])
    if node.op not in ("Add", "AddV2", "Pack", "ConcatV2"):
        raise _NotLinear
    parts = [_linear(graph, part, remainder, seen) for part in node.inputs]
    if node.op == "Pack":
        return np.stack(parts, node.attrs["axis"])
    return np.concatenate(parts[:-1], parts[-1].item()) if node.op == "ConcatV2" else np.asarray(parts[0] + parts[1])
