"""Turn a TensorFlow.js graph model back into the frozen graph that it was made from."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf
from google.protobuf import json_format
from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.python.framework import op_def_registry

from onnx_rnn.core.array import Array
from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.malformed import refusing_malformed
from onnx_rnn.from_tensorflow.files.tfjs import TfjsModel

_FUSED = {
    "_FusedMatMul": "MatMul",
    "_FusedConv2D": "Conv2D",
    "FusedDepthwiseConv2dNative": "DepthwiseConv2dNative",
}
_OLD_MANIFEST = "weights_manifest.json"
_ACTIVATIONS = ("Relu", "Relu6", "Elu", "LeakyRelu", "Sigmoid", "Tanh")


@refusing_malformed("The TensorFlow.js model")
def frozen_graph(model: TfjsModel) -> Any:
    """A MetaGraphDef with the weights in its constants, only standard ops, and the model's signature if it has one."""
    meta, listed = tf.compat.v1.MetaGraphDef(), model.weights()
    if len(weights := dict(listed)) < len(listed):
        raise ValueError("two weights have one name")
    graph = _parse(model.topology, meta.graph_def)
    _fill_constants(graph.node, weights)
    _unfuse(graph.node)
    for function in graph.library.function:
        _fill_constants(function.node_def, weights)
        _drop_prefix(function.node_def, f"{function.signature.name}/")
    signature = model.document.get("signature") or (model.document.get("userDefinedMetadata") or {}).get("signature")
    if signature and signature.get("outputs"):
        _keep_real_inputs(_parse(signature, meta.signature_def["serving_default"]), graph)
    return meta


def refuse_first_format(path: Path, nodes: Any) -> None:
    """Before version 1.0, the converter wrote a binary graph. TensorFlow reads its emptied constants as zeros."""
    constants = [node.attr["value"].tensor for node in nodes if node.op == "Const"]
    is_emptied = not any(tensor.tensor_content or tensor.float_val for tensor in constants)
    if constants and is_emptied and (path.name == "tensorflowjs_model.pb" or path.with_name(_OLD_MANIFEST).exists()):
        raise RefusedError(
            f"'{path}' is a graph from TensorFlow.js before 1.0, which holds no weights. Give the model that it was "
            "converted from, or turn it into a model.json with the pb2json tool of tfjs-converter."
        )


def _parse(document: Any, message: Any) -> Any:
    try:
        return json_format.ParseDict(document, message, ignore_unknown_fields=True)
    except json_format.ParseError as error:
        raise ValueError(str(error)) from error


def _fill_constants(nodes: Any, weights: Mapping[str, Array]) -> None:
    """The shards hold 64-bit constants in 32 bits, so each gets its node's type back."""
    for node in nodes:
        if node.op != "Const":
            continue
        if node.name not in weights:
            raise RefusedError(f"The shards hold no value for the constant '{node.name}'. Export the model again.")
        tensor, value = node.attr["value"].tensor, weights[node.name]
        if (shape := tuple(axis.size for axis in tensor.tensor_shape.dim)) and shape != value.shape:
            raise ValueError(f"'{node.name}' has the shape {shape}, and its weight {value.shape}")
        tensor.CopyFrom(tf.make_tensor_proto(value.astype(tf.as_dtype(node.attr["dtype"].type).as_numpy_dtype)))


def _drop_prefix(nodes: Any, prefix: str) -> None:
    """The converter puts a function's name before its constants' names, but not before every mention of them."""
    for node in nodes:
        node.name = node.name.removeprefix(prefix)
        node.input[:] = [name.removeprefix(prefix) for name in node.input]


def _keep_real_inputs(signature: Any, graph: Any) -> None:
    """The converter lists placeholders that it has removed, and the handles of tables."""
    fed = {node.name for node in graph.node if node.op != "Const"}
    for key, tensor in list(signature.inputs.items()):
        if tensor.name.partition(":")[0] not in fed or tensor.dtype == tf.resource.as_datatype_enum:
            del signature.inputs[key]


def _unfuse(nodes: Any) -> None:
    """Write each fused op as its parts, of which the last takes its name. The converter fuses none in functions."""
    for node in [node for node in nodes if node.op in (*_FUSED, "Prelu")]:
        *steps, last = _Steps(node)
        last.name = node.name
        node.CopyFrom(last)
        nodes.extend(steps)


class _Steps:
    """The standard ops that compute a fused one."""

    def __init__(self, fused: Any) -> None:
        self._fused, self._nodes = fused, list[Any]()
        first, second, *extra = (name for name in fused.input if not name.startswith("^"))
        if fused.op == "Prelu":
            self._prelu(first, second)
            return
        tensor = self._add(_FUSED[fused.op], first, second)
        for op in (name.decode() for name in fused.attr["fused_ops"].list.s):
            if op == "BiasAdd":  # the "bias" of a product may be a matrix
                tensor = self._add("AddV2" if fused.op == "_FusedMatMul" else op, tensor, extra.pop(0))
            elif op == "Prelu":
                tensor = self._prelu(tensor, extra.pop(0))
            elif op in _ACTIVATIONS:
                tensor = self._add(op, tensor)
            elif op != "NoOp":
                raise RefusedError(
                    f"'{fused.name}' has a fused {op}, which TensorFlow.js does not run either. "
                    "Give the model that this one was converted from."
                )

    def __iter__(self) -> Iterator[Any]:
        return iter(self._nodes)

    def _prelu(self, x: str, slope: str) -> str:
        below_zero = self._add("Mul", slope, self._add("Relu", self._add("Neg", x)))
        return self._add("Sub", self._add("Relu", x), below_zero)

    def _add(self, op: str, *inputs: str) -> str:
        """Add a node with those of the fused op's attributes that it takes. Returns its output."""
        stated, controls = self._fused.attr, [name for name in self._fused.input if name.startswith("^")]
        node = NodeDef(name=f"{self._fused.name}/unfused_{len(self._nodes)}", op=op, input=[*inputs, *controls])
        node.attr["T"].type = tf.float32.as_datatype_enum  # the only type that TensorFlow.js fuses
        for attribute in op_def_registry.get(op).attr:
            if (
                key := "leakyrelu_alpha" if op == "LeakyRelu" and attribute.name == "alpha" else attribute.name
            ) in stated:
                node.attr[attribute.name].CopyFrom(stated[key])
        self._nodes.append(node)
        return str(node.name)
