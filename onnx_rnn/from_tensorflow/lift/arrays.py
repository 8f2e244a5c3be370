"""Treat TensorArrays (TensorFlow 1) and tensor lists (TensorFlow 2) as ordinary tensors, so that all loops look alike.

An array made from a tensor becomes that tensor, and reading from it becomes a gather. Creating an empty array and
writing to it become ops of our own, which disappear when their loop is lifted.
"""

from __future__ import annotations

import numpy as np

from onnx_rnn.from_tensorflow.graph.allowed import unsupported
from onnx_rnn.from_tensorflow.graph.building import Ops
from onnx_rnn.from_tensorflow.graph.constants import constant_value
from onnx_rnn.from_tensorflow.graph.graph import Graph, Node, TensorType

EMPTY_ARRAY = "onnx_rnn.EmptyArray"
"""An array that nothing has written yet. Its input is its size."""
ARRAY_WRITE = "onnx_rnn.ArrayWrite"
"""An array with one more element written. Its inputs are the array, the index and the value."""

_SIZE_OPS = ("TensorArraySizeV3", "TensorListLength")
_READING_OPS = ("TensorArrayReadV3", "TensorArrayGatherV3", "TensorListGetItem", "TensorListStack", *_SIZE_OPS)
_WRITING_OPS = {  # the op that each becomes, and which of its inputs that takes
    "TensorListFromTensor": ("Identity", [0]),
    "TensorArrayScatterV3": ("Identity", [2]),
    "TensorListReserve": (EMPTY_ARRAY, [1]),
    "TensorListSetItem": (ARRAY_WRITE, [0, 1, 2]),
    "TensorArrayWriteV3": (ARRAY_WRITE, [3, 1, 2]),
}


def make_arrays_dense(graph: Graph) -> None:
    whole = {node for node in graph.with_op("TensorArrayGatherV3") if _takes_every_element(graph, node)}
    _rewrite_writes(graph)
    results = {node: _read(graph, node, is_whole=node in whole) for node in graph.with_op(*_READING_OPS)}
    for node, result in results.items():
        node.become("Identity", [result], T=graph.dtype(result))
    graph.prune()


def _rewrite_writes(graph: Graph) -> None:
    for node in graph.with_op("TensorArrayV3"):
        empty = graph.add(
            f"{node.name}/empty", "TensorListReserve", ["", node.inputs[0]], element_dtype=node.attrs["dtype"]
        )
        graph.redirect({node.output(1): empty.output()})
    consumers = graph.consumers()
    for node in graph.with_op(*_WRITING_OPS):
        dtype = node.attrs.get("element_dtype") or node.attrs["T"]
        graph.retype_forwarding(node.output(), dtype, consumers)
        if node.op == "TensorArrayScatterV3" and not _counts_from_zero(graph, node.inputs[1]):
            raise unsupported(graph, node, "fills an array out of order")
        op, positions = _WRITING_OPS[node.op]
        node.become(op, [node.inputs[position] for position in positions], T=dtype)
        if op != "Identity":
            node.output_types = (TensorType(dtype, None),)


def _read(graph: Graph, node: Node, is_whole: bool) -> str:
    ops, array = Ops(graph, node.name), node.inputs[-1 if node.op.startswith("TensorArray") else 0]
    if node.op in _SIZE_OPS:
        return ops.size(array, 0)
    return array if node.op == "TensorListStack" or is_whole else ops.gather(array, node.inputs[1])


def _counts_from_zero(graph: Graph, indices: str) -> bool:
    node = graph.maker(graph.origin(indices))
    if node.op == "Range":
        return bool(constant_value(graph, node.inputs[0]) == 0 and constant_value(graph, node.inputs[2]) == 1)
    return node.op == "Const" and np.array_equal(node.value, np.arange(node.value.size))


def _takes_every_element(graph: Graph, gather: Node) -> bool:
    if not _counts_from_zero(graph, gather.inputs[1]):
        return False
    indices, array = (graph.maker(graph.origin(tensor, ("Identity", "Enter"))) for tensor in gather.inputs[1::-1])
    if indices.op == "Range" and graph.maker(indices.inputs[1]).op == "TensorArraySizeV3":
        return True
    if array.op != "TensorArrayV3" or array.attrs["dynamic_size"]:
        return False
    count, size = constant_value(graph, indices.output()), constant_value(graph, array.inputs[0])
    return count is not None and size is not None and count.size == size
