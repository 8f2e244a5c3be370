"""Convert a lifted graph to ONNX: plain ops first, then its recurrences, loops and branches."""

from __future__ import annotations

import onnx_ir as ir

from onnx_rnn.from_tensorflow.graph.graph import Graph
from onnx_rnn.from_tensorflow.lift.stand_ins import LOOP, KeptLoop
from onnx_rnn.from_tensorflow.to_onnx.branches import own_outputs, write_branches
from onnx_rnn.from_tensorflow.to_onnx.plain_ops import convert_plain_ops
from onnx_rnn.onnx_file.nodes import SEARCH_STEP
from onnx_rnn.onnx_graph.builder import Builder, remove_unused, replace
from onnx_rnn.onnx_graph.recurrences import write_recurrences


def convert_graph(graph: Graph, opset: int) -> ir.Graph:
    result = convert_plain_ops(graph, opset)
    builder = Builder(result)
    write_recurrences(result)
    for node in [node for node in result if node.op_type == LOOP]:
        for old, new in zip(node.outputs, _write_loop(builder, node, opset).outputs, strict=True):
            replace(old, new)
        result.remove(node, safe=True)
    write_branches(result)
    remove_unused(result)
    return result


def _scalar(name: str, dtype: ir.DataType) -> ir.Value:
    return ir.Value(name=name, type=ir.TensorType(dtype), shape=ir.Shape([]))


def _write_loop(builder: Builder, node: ir.Node, opset: int) -> ir.Node:
    loop: KeptLoop = node.meta["source"].value
    body, count = convert_graph(loop.body, opset), loop.carried_count
    carried, captured = body.inputs[:count], body.inputs[count:]
    own_outputs(body, list(body.outputs))
    for inner, outer in zip(captured, node.inputs[1 + count :], strict=True):
        assert outer is not None
        replace(inner, outer)
    body.inputs.clear()
    body.inputs.extend([_scalar("iteration", ir.DataType.INT64), _scalar("going", ir.DataType.BOOL), *carried])
    body.name = SEARCH_STEP if loop.is_search else "step"
    written = builder.node("Loop", [None, *node.inputs[: 1 + count]], len(node.outputs), body=body)
    written.name, written.meta["loop"] = loop.name, loop
    return written
