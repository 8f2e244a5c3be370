"""Run in float32, between casts, the ops for which ONNX Runtime has no float64 kernel."""

from __future__ import annotations

import onnx_ir as ir

from onnx_rnn.onnx_graph.builder import Builder, replace
from onnx_rnn.onnx_graph.sizes import Sizes

_SINGLE_ONLY = """
    Acos Acosh Asin Asinh Atan Atanh AveragePool Ceil Conv ConvTranspose Cos Cosh Elu Erf Floor GlobalAveragePool
    GlobalMaxPool HardSigmoid InstanceNormalization LeakyRelu LRN Resize Selu Sinh Softplus Softsign Tan ThresholdedRelu
"""


def narrow_doubles(graph: ir.Graph) -> None:
    nodes = list(graph.all_nodes())
    if not any(value and value.dtype == ir.DataType.DOUBLE for node in nodes for value in node.inputs):
        return
    sizes = Sizes(graph)  # tf2onnx leaves some values without a type

    def is_double(value: ir.Value | None) -> bool:
        return value is not None and ir.DataType.DOUBLE in (value.dtype, sizes.facts(value).dtype)

    for node in nodes:
        if node.graph and node.op_type in _SINGLE_ONLY.split() and is_double(node.inputs[0]):
            builder = Builder(node.graph, node.name or "")
            inputs = [builder.cast(v, ir.DataType.FLOAT) if v and is_double(v) else v for v in node.inputs]
            narrow = builder.op(node.op_type, *inputs, **node.attributes)
            narrow.dtype = ir.DataType.FLOAT
            replace(node.outputs[0], builder.cast(narrow, ir.DataType.DOUBLE))
