"""Convert every op that is not a stand-in. This is the only module that uses tf2onnx.

The graph is cut open at each stand-in: what it reads becomes an output, and what it gives a placeholder. So
tf2onnx never meets a recurrence, a loop or a branch, and the pieces are joined again in ONNX.
"""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx_ir as ir
import tensorflow as tf
from tf2onnx import graph as tf2onnx_graph
from tf2onnx import handler, optimizer, tfonnx, utils
from tf2onnx.optimizer.transpose_optimizer import TransposeOptimizer

from onnx_rnn.core.errors import RefusedError, brief
from onnx_rnn.from_tensorflow.graph.allowed import unsupported
from onnx_rnn.from_tensorflow.graph.graph import Graph, Node
from onnx_rnn.from_tensorflow.graph.protos import import_graph, is_bulky, placeholder_name, write_graph
from onnx_rnn.from_tensorflow.patching import patched
from onnx_rnn.from_tensorflow.to_onnx.lowering import lower_ops
from onnx_rnn.onnx_graph.builder import Builder, replace

STAND_IN_DOMAIN = "onnx_rnn"
_BULKY_BYTES = 4 << 20
_RECURRENT_REWRITERS = """
    rewriter_lstm_tf2 rewrite_gru_tf2 rewrite_single_direction_lstm rewrite_bi_direction_lstm
    rewrite_single_direction_gru rewrite_bi_direction_gru rewrite_custom_rnn_cell rewrite_generic_loop
"""


def convert_plain_ops(graph: Graph, opset: int) -> ir.Graph:
    """An ONNX graph with the same inputs and outputs, in order. `meta["source"]` of a stand-in is its Node."""
    graph = graph.copy()
    lower_ops(graph)
    stand_ins = [node for node in graph if node.output_types is not None]
    wanted = [*graph.outputs.values(), *(tensor for node in stand_ins for tensor in node.inputs if tensor)]
    exits = {t: graph.add("exit", "Identity", [t], T=graph.dtype(t)).output() for t in dict.fromkeys(wanted)}
    bulky = {node.name: node for node in graph if is_bulky(node, _BULKY_BYTES)}
    entries = [f"{placeholder_name(node.output(i))}:0" for node in stand_ins for i in range(len(node.output_dtypes()))]
    entries += [*graph.inputs.values(), *(node.output() for node in bulky.values())]
    result = _run_tf2onnx(graph, write_graph(graph, graph.producer, bulky), entries, list(exits.values()), opset)
    values = {value.name: value for value in (*result.inputs, *result.outputs)}
    result.inputs.clear()
    result.outputs.clear()
    result.inputs.extend(values.get(tensor) or _unused_input(graph, tensor) for tensor in graph.inputs.values())
    result.outputs.extend(values[exits[tensor]] for tensor in graph.outputs.values())
    builder = Builder(result)
    joins = {node.output(): builder.constant(node.value, node.name) for node in bulky.values()}
    for node in stand_ins:
        inputs = [values[exits[tensor]] if tensor else None for tensor in node.inputs]
        joined = ir.node(node.op, inputs, domain=STAND_IN_DOMAIN, num_outputs=len(node.output_dtypes()), name=node.name)
        joined.meta["source"] = node
        result.append(joined)
        joins |= {f"{placeholder_name(node.output(i))}:0": value for i, value in enumerate(joined.outputs)}
    for name, value in joins.items():
        if name in values:
            replace(values[name], value)
    result.sort()
    return result


def onnx_dtype(dtype: tf.DType) -> ir.DataType:
    return ir.DataType.from_numpy(np.dtype(dtype.as_numpy_dtype))


def _unused_input(graph: Graph, tensor: str) -> ir.Value:
    return ir.Value(name=tensor, type=ir.TensorType(onnx_dtype(graph.dtype(tensor))))


def _run_tf2onnx(graph: Graph, graph_def: Any, entries: list[str], exits: list[str], opset: int) -> ir.Graph:
    known = handler.tf_op.create_mapping(opset, None)
    for node in graph:
        if node.op not in known and node.output_types is None:
            raise unsupported(graph, node, f"has no counterpart in ONNX opset {opset}")
    with _contained() as failures, _names_of_convolutions() as first_names:
        try:
            converted = tfonnx.process_tf_graph(
                import_graph(graph_def), opset=opset, input_names=entries, output_names=exits,
                custom_op_handlers={"ReverseV2": (_reverse, []), "SelectV2": (_select, [])},
            )  # fmt: skip
            proto = optimizer.optimize_graph(converted, catch_errors=False).make_graph("")
        except Exception as error:  # tf2onnx raises whatever its handlers do
            failed: Node | None = next((graph.nodes[name] for name in failures if name in graph.nodes), None)
            if failed:
                raise unsupported(graph, failed, f"cannot be converted ({brief(error, 200)})") from error
            raise RefusedError(
                f"tf2onnx cannot convert this graph: {brief(error)}. "
                "Try --shape to state more sizes, or another --opset."
            ) from error
    for made in proto.node:
        made.name = first_names.get(made.name, made.name)
    return ir.serde.deserialize_graph(proto)


@contextmanager
def _names_of_convolutions() -> Iterator[dict[str, str]]:
    """To give a convolution its bias, tf2onnx makes a new node. Yields the name that each had before."""
    names: dict[str, str] = {}
    add_bias = TransposeOptimizer._add_handler

    def remembering(self: Any, transpose: Any, node: Any) -> Any:
        before = transpose.inputs[0]
        has_changed = add_bias(self, transpose, node)
        if before and before.graph is None:  # it was replaced. Any other change may have removed the transpose.
            names[transpose.inputs[0].name] = names.get(before.name, before.name)
        return has_changed

    with patched(TransposeOptimizer, _add_handler=remembering):
        yield names


@contextmanager
def _contained() -> Iterator[list[str]]:
    """Switch off tf2onnx's own search for recurrences and its logging. Yields the names of the nodes it fails on."""
    failures: list[str] = []

    class Collector(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if str(record.msg).startswith("Failed to convert node") and isinstance(record.args, tuple):
                failures.append(str(record.args[0]))

    skipped = {name: lambda graph, ops: ops for name in _RECURRENT_REWRITERS.split()}
    logger = logging.getLogger("tf2onnx")
    extract = tf2onnx_graph.Graph.extract_sub_graph_nodes

    def extract_in_order(*args: Any, **kwargs: Any) -> list[Any]:
        return sorted(extract(*args, **kwargs), key=lambda node: node.name)

    # The same input must give the same bytes, but its counter for names is global and it orders nodes by address.
    with (
        patched(tfonnx, **skipped),
        patched(tf2onnx_graph.Graph, extract_sub_graph_nodes=extract_in_order),
        patched(utils, INTERNAL_NAME=1),
        patched(logger, handlers=[Collector()], propagate=False),
    ):
        yield failures


def _reverse(context: Any, node: Any, name: str, args: Any) -> None:
    """One Slice with a step of -1, where tf2onnx would build a ReverseSequence from shape arithmetic."""
    utils.make_sure(node.inputs[1].is_const(), "the axes to reverse are not constant")
    axes = node.inputs[1].get_tensor_value(as_list=False).astype(np.int64).ravel()
    parts = (np.full_like(axes, -1), np.full_like(axes, np.iinfo(np.int64).min), axes, np.full_like(axes, -1))
    node.type, node.domain = "Slice", ""
    context.replace_inputs(
        node, [node.input[0], *(context.make_const(utils.make_name(name), part).output[0] for part in parts)]
    )


def _select(context: Any, node: Any, name: str, args: Any) -> None:
    """tf2onnx would multiply by the condition, and so spread an infinity or a NaN from the side not taken."""
    node.type, node.domain = "Where", ""
