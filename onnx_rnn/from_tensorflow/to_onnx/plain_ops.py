"""Convert every op that is not a stand-in, through tf2onnx.

The graph is cut open at each stand-in: what it reads becomes an output, and what it gives becomes a placeholder. So
tf2onnx never meets a recurrence, a loop or a branch. Large constants are cut out too, to save memory. The pieces are
joined again in ONNX.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np
import onnx_ir as ir
import tensorflow as tf

from onnx_rnn.from_tensorflow.graph.graph import Graph, Node
from onnx_rnn.from_tensorflow.graph.protos import is_bulky, placeholder_name, write_graph
from onnx_rnn.from_tensorflow.to_onnx.lowering import lower_ops
from onnx_rnn.from_tensorflow.to_onnx.running import (
    run_tf2onnx,
)
from onnx_rnn.onnx_graph.builder import Builder, replace

STAND_IN_DOMAIN = "onnx_rnn"
LAST_OPSET_OF_TF2ONNX = 18
"""Later opsets only add types and options to the ops that we write. The test of every op shows that."""
_BULKY_BYTES = 4 << 20


def convert_plain_ops(graph: Graph, opset: int) -> ir.Graph:
    """An ONNX graph with the same inputs and outputs, in order. `meta["source"]` of a stand-in is its Node."""
    graph = graph.copy()
    lower_ops(graph)
    stand_ins = [node for node in graph if node.output_types is not None]
    bulky = {node.name: node for node in graph if is_bulky(node, _BULKY_BYTES)}
    exits = _add_exits(graph, stand_ins)
    entries = [entry for node in stand_ins for entry in _entries(node)]
    entries += [*graph.inputs.values(), *(node.output() for node in bulky.values())]
    result = run_tf2onnx(graph, write_graph(graph, graph.producer, bulky), entries, list(exits.values()), opset)
    values = {value.name: value for value in (*result.inputs, *result.outputs)}
    converted = {tensor: values[name] for tensor, name in exits.items()}
    result.inputs.clear()
    result.outputs.clear()
    result.inputs.extend(values.get(tensor) or _unused_input(graph, tensor) for tensor in graph.inputs.values())
    result.outputs.extend(converted[tensor] for tensor in graph.outputs.values())
    for name, value in _put_back(result, bulky.values(), stand_ins, converted).items():
        if name in values:
            replace(values[name], value)
    result.sort()
    return result


def _add_exits(graph: Graph, stand_ins: list[Node]) -> dict[str, str]:
    """Add an Identity after each tensor that tf2onnx must give as an output. Returns them by that tensor."""
    wanted = [*graph.outputs.values(), *(tensor for node in stand_ins for tensor in node.inputs if tensor)]
    return {t: graph.add("exit", "Identity", [t], T=graph.dtype(t)).output() for t in dict.fromkeys(wanted)}


def _entries(stand_in: Node) -> list[str]:
    return [f"{placeholder_name(tensor)}:0" for tensor in stand_in.outputs()]


def _put_back(
    result: ir.Graph, constants: Iterable[Node], stand_ins: list[Node], converted: Mapping[str, ir.Value]
) -> dict[str, ir.Value]:
    """Add what was cut out. Returns the new values by the name of the placeholder that each replaces."""
    joins = {node.output(): Builder(result).constant(node.value, node.name) for node in constants}
    for node in stand_ins:
        inputs = [converted.get(tensor) for tensor in node.inputs]
        joined = ir.node(node.op, inputs, domain=STAND_IN_DOMAIN, num_outputs=len(node.outputs()), name=node.name)
        joined.meta["source"] = node
        result.append(joined)
        joins.update(zip(_entries(node), joined.outputs, strict=True))
    return joins


def onnx_dtype(dtype: tf.DType) -> ir.DataType:
    return ir.DataType.from_numpy(np.dtype(dtype.as_numpy_dtype))


def _unused_input(graph: Graph, tensor: str) -> ir.Value:
    return ir.Value(name=tensor, type=ir.TensorType(onnx_dtype(graph.dtype(tensor))))
