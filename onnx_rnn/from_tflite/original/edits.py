"""Edit a copy of a model so that LiteRT can run it, and computes it in floats. LiteRT's own ops do all arithmetic."""

from __future__ import annotations

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from onnx_rnn.from_tflite.file.subgraphs import ABSENT, Model, Operator, Subgraph, integers
from onnx_rnn.gate.judgement.noise import is_weight, perturbed


def dequantize_weights(model: Model) -> bool:
    """Put a DEQUANTIZE before each op that takes floats and quantized weights. Returns whether there was any."""
    found = False
    for graph in Subgraph(model).reachable():
        widened: dict[int, int] = {}
        for op in list(graph.ops):
            for tensor in (tensor for tensor in graph.hybrid_inputs(op) if tensor not in widened):
                stored, found = graph.tensors[tensor], True
                if not integers(stored.quantization.zeroPoint):
                    stored.quantization.zeroPoint = [0] * len(stored.quantization.scale)
                floats = graph.add_tensor("float32", integers(stored.shape))
                widened[tensor] = graph.add_op(op, "DEQUANTIZE", [tensor], floats)
            op.inputs = [widened.get(tensor, tensor) for tensor in op.inputs]
    return found


def replace_lists(model: Model) -> bool:
    """Write the Flex ops on lists, which LiteRT lacks, as its ops on dense tensors. Returns whether there were any."""
    found = False
    for graph in Subgraph(model).reachable():
        for op in [op for op in graph.ops if graph.kind(op) in _LIST_OPS]:
            _LIST_OPS[graph.kind(op)](graph, op)
            graph.ops.remove(op)
            found = True
        for tensor in (tensor for tensor in graph.tensors if tensor.type == schema.TensorType.VARIANT):
            tensor.type, tensor.variantTensors = schema.TensorType.FLOAT32, None
    return found


def _vector(graph: Subgraph, before: Operator, *parts: int) -> int:
    return graph.add_op(before, "CONCATENATION", parts, graph.add_tensor("int32"), "ConcatenationOptions")


def _numbers(graph: Subgraph, *numbers: int) -> int:
    return graph.add_constant(np.array(numbers, np.int32))


def _with_axis(graph: Subgraph, before: Operator, tensor: int) -> int:
    return graph.add_op(before, "EXPAND_DIMS", [tensor, _numbers(graph, 0)], graph.add_tensor(graph.dtype(tensor)))


def _shape(graph: Subgraph, before: Operator, tensor: int) -> int:
    return graph.add_op(
        before, "SHAPE", [tensor], graph.add_tensor("int32"), "ShapeOptions", outType=schema.TensorType.INT32
    )


def _reserve(graph: Subgraph, op: Operator) -> None:
    """Each element is a single zero, until the first write shows its sizes."""
    ones = _numbers(graph, *[1] * integers(graph.tensors[op.inputs[0]].shape)[0])
    sizes = _vector(graph, op, _with_axis(graph, op, op.inputs[1]), ones)
    graph.add_op(op, "FILL", [sizes, graph.add_constant(np.zeros((), np.float32))], op.outputs[0])


def _set_item(graph: Subgraph, op: Operator) -> None:
    items, index, item = op.inputs
    element = _with_axis(graph, op, item)
    both = [_shape(graph, op, items), _shape(graph, op, element)]
    sizes = graph.add_op(op, "MAXIMUM", both, graph.add_tensor("int32"))
    full = graph.add_op(op, "BROADCAST_TO", [items, sizes], graph.add_tensor("float32"))
    start = _vector(graph, op, _with_axis(graph, op, index), _numbers(graph, *[0] * len(graph.shape(item))))
    graph.add_op(op, "DYNAMIC_UPDATE_SLICE", [full, element, start], op.outputs[0])


def _stack(graph: Subgraph, op: Operator) -> None:
    graph.add_op(op, "CAST", op.inputs[:1], op.outputs[0])


_LIST_OPS = {"FlexTensorListReserve": _reserve, "FlexTensorListSetItem": _set_item, "FlexTensorListStack": _stack}


def perturb_weights(model: Model, random: np.random.Generator) -> None:
    """Change each weight by a rounding error. One that is stored in fewer bits is changed after its DEQUANTIZE."""
    for graph in Subgraph(model).reachable():
        # Subtracting a mean is exact in every runtime, where perturbing a large one would pass for heavy rounding.
        means = {op.inputs[1] for op in graph.with_kind("SUB")}
        for tensor in sorted({tensor for op in graph.ops for tensor in op.inputs} - means - {ABSENT}):
            if graph.dtype(tensor) == "float32" and (value := graph.constant(tensor)) is not None and is_weight(value):
                graph.store(tensor, perturbed(value, random))
        for op in graph.with_kind("DEQUANTIZE"):
            stored, (result,) = graph.constant(op.inputs[0]), op.outputs
            if stored is not None and result not in means and is_weight(stored.astype(np.float32)):
                exact = graph.add_op(op, "DEQUANTIZE", op.inputs, graph.add_tensor("float32", stored.shape))
                factors = graph.add_constant(perturbed(np.ones(stored.shape, np.float32), random))
                graph.add_op(op, "MUL", [exact, factors], result, "MulOptions")
                graph.ops.remove(op)
