"""Treat TensorArrays and tensor lists as ordinary tensors, so that both generations of loop look alike.

An array made from a tensor is that tensor, and reading it is a gather. Only writing keeps ops of its own,
which go when their loop is lifted.
"""

from __future__ import annotations

import numpy as np

from onnx_rnn.from_tensorflow.graph.allowed import unsupported
from onnx_rnn.from_tensorflow.graph.building import Ops
from onnx_rnn.from_tensorflow.graph.constants import constant_value
from onnx_rnn.from_tensorflow.graph.graph import Graph, Node, TensorType

EMPTY_ARRAY = "onnx_rnn.EmptyArray"
"""Reads its size."""
ARRAY_WRITE = "onnx_rnn.ArrayWrite"
"""Reads an array, an index and a value."""

_SIZE_OPS = ("TensorArraySizeV3", "TensorListLength")


def make_arrays_dense(graph: Graph) -> None:
    whole = {node for node in graph.with_op("TensorArrayGatherV3") if _takes_every_element(graph, node)}
    for node in graph.with_op("TensorArrayV3"):
        empty = graph.add(
            f"{node.name}/empty", "TensorListReserve", ["", node.inputs[0]], element_dtype=node.attrs["dtype"]
        )
        graph.redirect({node.output(1): empty.output()})
    consumers = graph.consumers()
    for node in graph.with_op(
        "TensorListReserve", "TensorListSetItem", "TensorListFromTensor", "TensorArrayScatterV3", "TensorArrayWriteV3"
    ):
        dtype = node.attrs.get("element_dtype") or node.attrs["T"]
        graph.retype_forwarding(node.output(), dtype, consumers)
        if node.op == "TensorListFromTensor":
            node.become("Identity", node.inputs[:1], T=dtype)
        elif node.op == "TensorArrayScatterV3":
            if not _counts_from_zero(graph, node.inputs[1]):
                raise unsupported(graph, node, "fills an array out of order")
            node.become("Identity", node.inputs[2:3], T=dtype)
        else:
            positions = {"TensorListReserve": (1,), "TensorListSetItem": (0, 1, 2), "TensorArrayWriteV3": (3, 1, 2)}[
                node.op
            ]
            node.become(EMPTY_ARRAY if len(positions) == 1 else ARRAY_WRITE, [node.inputs[i] for i in positions])
            node.output_types = (TensorType(dtype, None),)
    results = {}
    for node in graph.with_op(
        "TensorArrayReadV3", "TensorArrayGatherV3", "TensorListGetItem", "TensorListStack", *_SIZE_OPS
    ):
        ops, array = Ops(graph, node.name), node.inputs[-1 if node.op.startswith("TensorArray") else 0]
        if node.op in _SIZE_OPS:
            results[node] = ops.size(array, 0)
        else:
            results[node] = (
                array if node.op == "TensorListStack" or node in whole else ops.gather(array, node.inputs[1])
            )
    for node, result in results.items():
        node.become("Identity", [result], T=graph.dtype(result))
    graph.prune()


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
