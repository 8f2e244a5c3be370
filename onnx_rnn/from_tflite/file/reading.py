"""Unpack a TFLite file, and refuse one whose parts do not fit together."""

from __future__ import annotations

import math
import struct
from pathlib import Path

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from onnx_rnn.core import files, limits
from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.malformed import refusing_malformed
from onnx_rnn.core.refusals import DamagedError
from onnx_rnn.from_tflite.file.subgraphs import ABSENT, NUMERIC_TYPES, Model, Subgraph, callees, integers

ORIGINAL = "the Keras model or SavedModel that the file was made from"
"""What a refusal asks for in place of the file."""


def damaged(problem: str) -> RefusedError:
    return DamagedError(f"The TFLite file is damaged or cut short: {problem.rstrip('.')}. Copy or download it again.")


def read_content(path: Path) -> bytes:
    with files.reading(path):
        if path.stat().st_size >= limits.PROTO_BYTES:
            raise RefusedError(
                f"'{path}' is larger than the limit of {limits.PROTO_BYTES >> 30} GiB for a TFLite file. "
                "Give the model that it was made from."
            )
        return path.read_bytes()


def unpack(content: bytes) -> Model:
    """LiteRT must have checked the bytes first, since the schema's reader follows any offset and any count."""
    with refusing_malformed("The TFLite file"):
        try:
            model = schema.ModelT.InitFromPackedBuf(content)
        except struct.error as error:
            raise damaged("it points past its own end") from error
        model.operatorCodes = model.operatorCodes or []
        for buffer in model.buffers:
            if buffer.offset > 1:  # its data lies after the flatbuffer
                buffer.data = np.frombuffer(content, np.uint8, buffer.size, buffer.offset)
                buffer.offset = buffer.size = 0
        for index, stored in enumerate(model.subgraphs):
            stored.tensors, stored.operators = stored.tensors or [], stored.operators or []
            for part in (stored, *stored.operators):
                part.inputs, part.outputs = integers(part.inputs), integers(part.outputs)
            _check_tensors(graph := Subgraph(model, index), len(content))
            _check_ops(graph)
            _relabel_signed_weights(graph)
        _check_calls(model)
    return model


def _check_tensors(graph: Subgraph, file_bytes: int) -> None:
    for index, tensor in enumerate(graph.tensors):
        sizes, data, dtype = integers(tensor.shape), graph.data(index), graph.dtype(index)
        declared = math.prod(sizes) * (np.dtype(dtype).itemsize if dtype in NUMERIC_TYPES else 1)
        limits.check_array(f"The tensor '{graph.name(index)}'", declared, file_bytes)
        is_plain = dtype in NUMERIC_TYPES and tensor.sparsity is None
        if min(sizes, default=0) < 0 or (is_plain and data is not None and data.size != declared):
            raise damaged(f"the tensor '{graph.name(index)}' does not have the size that it declares")
        stated = graph.shape(index)
        if len(stated) != len(sizes) or any(free not in (None, size) for free, size in zip(stated, sizes, strict=True)):
            raise damaged(f"the tensor '{graph.name(index)}' has two shapes")


def _check_ops(graph: Subgraph) -> None:
    every = range(len(graph.tensors))
    is_sound = all(tensor in every for tensor in (*graph.inputs, *graph.outputs)) and all(
        op.opcodeIndex < len(graph.model.operatorCodes)
        and all(tensor in every or tensor == ABSENT for tensor in op.inputs)
        and all(tensor in every for tensor in op.outputs)
        and all(index in range(1, len(graph.model.subgraphs)) for index in callees(op))
        for op in graph.ops
    )
    if not is_sound:
        raise damaged("it refers to a tensor, an op or a subgraph that it does not hold")


def _relabel_signed_weights(graph: Subgraph) -> None:
    """The first converters labelled these bytes as unsigned. LiteRT reads them as signed, whatever their label."""
    for tensor in (tensor for op in graph.ops for tensor in graph.hybrid_inputs(op)):
        if graph.dtype(tensor) == "uint8" and graph.data(tensor) is not None:
            graph.tensors[tensor].type = schema.TensorType.INT8


def _check_calls(model: Model) -> None:
    """Count the ops with every loop and branch written out, as the translation will have them."""
    counts = [0] * len(model.subgraphs)
    for _ in range(limits.CALL_DEPTH):
        before = counts
        counts = [sum(1 + sum(before[i] for i in callees(op)) for op in one.operators) for one in model.subgraphs]
        if counts == before and max(counts) <= limits.GRAPH_NODES:
            return
    raise damaged("its subgraphs call each other without end")
