"""Refuse, by name, whatever in a TFLite model cannot be converted exactly."""

from __future__ import annotations

import shlex

from ai_edge_litert import schema_py_generated as schema

from onnx_rnn.core.errors import RefusedError
from onnx_rnn.from_tflite.file.choosing import Chosen, public_name, tensor_names
from onnx_rnn.from_tflite.file.fused import FUSED_OPS, SECOND_INPUT, fused_layers, input_at
from onnx_rnn.from_tflite.file.reading import ORIGINAL
from onnx_rnn.from_tflite.file.subgraphs import ABSENT, NUMERIC_TYPES, Operator, Subgraph, callees, integers
from onnx_rnn.from_tflite.translation.graphs import TRANSLATED_OPS

_RELU6, _TANH = schema.ActivationFunctionType.RELU6, schema.ActivationFunctionType.TANH
_MOVING_WEIGHTS = ("GATHER",)
"""The ops that may pass quantized or float16 weights on to a DEQUANTIZE."""


def check_support(chosen: Chosen) -> None:
    main = chosen.main
    for graph in main.reachable():
        _refuse_integer_arithmetic(graph)
    for op in reversed(main.ops):  # a cut after the last obstacle removes the most
        if obstacle := _obstacle(main, op):
            raise RefusedError(f"{obstacle}. {_advice(chosen, op)}.")
    for name, tensor in (chosen.inputs | chosen.outputs).items():
        if (dtype := main.dtype(tensor)) not in NUMERIC_TYPES or dtype == "float16" or main.is_quantized(tensor):
            raise RefusedError(f"'{name}' is of type {dtype}. Choose other --inputs or --outputs, or give {ORIGINAL}.")


def _refuse_integer_arithmetic(graph: Subgraph) -> None:
    computing = [
        op
        for op in graph.ops
        if any(map(graph.is_quantized, op.outputs))
        and not (graph.kind(op) in _MOVING_WEIGHTS and graph.data(op.inputs[0]) is not None)
    ]
    if op := next((op for op in computing if graph.kind(op) != "QUANTIZE"), next(iter(computing), None)):
        raise RefusedError(
            f"This is a fully integer model: its op {graph.kind(op)} computes in {graph.dtype(op.outputs[0])}, and "
            f"ONNX's recurrent nodes cannot round in the same way. Give {ORIGINAL}, or a TFLite file with float32, "
            "float16 or dynamically quantized weights."
        )


def _obstacle(graph: Subgraph, op: Operator) -> str | None:
    """What is wrong with the op, or with one inside it."""
    kind = graph.kind(op)
    if problem := _problem(graph, op, kind):
        what = "The op" if not graph.is_custom(op) else "The Flex op" if kind.startswith("Flex") else "The custom op"
        return f"{what} {kind}{f' (tensor {public_name(graph, op.outputs[0])!r})' if op.outputs else ''} {problem}"
    inner = [Subgraph(graph.model, index) for index in callees(op)]
    if fused := [part.kind(one) for part in inner for one in part.with_kind(*FUSED_OPS)]:
        return f"The op {fused[0]} lies inside a loop or a branch, and would keep its state from one pass to the next"
    return next(filter(None, (_obstacle(part, one) for part in inner for one in part.ops)), None)


def _problem(graph: Subgraph, op: Operator, kind: str) -> str | None:
    if kind not in TRANSLATED_OPS or graph.is_custom(op) != kind.startswith("Flex"):
        return "is not among LiteRT's own ops" if graph.is_custom(op) else "is not supported"
    for tensor in (tensor for tensor in (*op.inputs, *op.outputs) if tensor != ABSENT):
        if (dtype := graph.dtype(tensor)) not in (*NUMERIC_TYPES, "variant"):
            return f"works on tensors of type {dtype}"
    if "float16" in map(graph.dtype, op.outputs) and kind not in _MOVING_WEIGHTS:
        return "computes in float16"
    if getattr(op.builtinOptions, "fusedActivationFunction", 0) > (_TANH if kind in FUSED_OPS else _RELU6):
        return "has a fused activation that LiteRT ignores in some ops, or that ONNX lacks"
    if kind.startswith("Flex"):
        return _problem_of_list(graph, op, kind)
    return _problem_of_weights(graph, op) or (_problem_of_fused(graph, op, kind) if kind in FUSED_OPS else None)


def _problem_of_list(graph: Subgraph, op: Operator, kind: str) -> str | None:
    if kind == "FlexTensorListReserve":
        return None if len(graph.shape(op.inputs[0])) == 1 else "does not give the rank of its elements"
    values = op.inputs[2] if kind == "FlexTensorListSetItem" else op.outputs[0]
    return None if graph.dtype(values) == "float32" else f"handles a list of {graph.dtype(values)}"


def _problem_of_weights(graph: Subgraph, op: Operator) -> str | None:
    if any(graph.tensors[tensor].sparsity is not None for tensor in op.inputs if tensor != ABSENT):
        return "has sparse weights"
    for tensor in graph.hybrid_inputs(op):  # LiteRT ignores their zero point, where its DEQUANTIZE does not
        if graph.data(tensor) is None or any(integers(graph.tensors[tensor].quantization.zeroPoint)):
            return "reads quantized values that are not constant weights around zero"
    return None


def _problem_of_fused(graph: Subgraph, op: Operator, kind: str) -> str | None:
    if kind in SECOND_INPUT and input_at(op, SECOND_INPUT[kind]) != ABSENT:
        return "has an auxiliary input, which is not supported"
    if getattr(op.builtinOptions, "diagonalRecurrentTensors", False):
        return "has diagonal recurrent weights, which are not supported"
    states = [state for layer in fused_layers(graph) if layer.op is op for state in layer.states]
    read = [*graph.outputs, *(tensor for other in graph.ops for tensor in other.inputs)]
    return "shares the state that it overwrites" if any(read.count(state) > 1 for state in states) else None


def _advice(chosen: Chosen, op: Operator) -> str:
    """Where the model can be cut so as to leave out the op, if a cut there keeps a part that converts."""
    main = chosen.main
    names = {tensor: name for name, tensor in (tensor_names(main) | chosen.inputs).items()}

    def converts(outputs: list[int], inputs: list[int]) -> bool:
        kept, are_plain = main.needed(outputs, inputs), all(map(is_plain, (*inputs, *outputs)))
        return bool(kept) and are_plain and not any(_obstacle(main, one) for one in kept)

    def is_plain(tensor: int) -> bool:
        return tensor in names and main.dtype(tensor) in ("float32", "int32", "int64", "bool")

    read = {tensor for one in main.needed(main.outputs, op.outputs) for tensor in one.inputs}
    after = [tensor for tensor in (*op.outputs, *main.inputs) if tensor in read]
    cuts = []
    if not callees(op) and not chosen.states and not {*op.outputs} & {*main.outputs} and converts(main.outputs, after):
        cuts.append(f"--inputs {shlex.quote(','.join(names[tensor] for tensor in after))} to start after it, ")
    if not callees(op) and converts(op.inputs[:1], main.inputs):
        cuts.append(f"--outputs {shlex.quote(names[op.inputs[0]])} to end before it, ")
    return f"Give {''.join(cuts)}{'or ' if cuts else ''}{ORIGINAL}"
