"""Save an ONNX model, with its weights in a second file if they do not fit in one."""

from __future__ import annotations

import hashlib
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes import common

from onnx_rnn.core.errors import OnnxRnnError, brief
from onnx_rnn.onnx_file.large_weights import LARGE_ELEMENTS, with_weights_added

EXTERNAL_DATA_BYTES = 2**31 - (64 << 20)
"""A protobuf must stay under 2 GB."""


def save_model(model: ir.Model, path: Path, final_name: str) -> None:
    """Write the model to `path`, and check that it is valid ONNX.

    Weights over the size limit go to `FINAL_NAME.HASH.data` beside it. With the hash in its name, that file never
    replaces the weights of another model.
    """
    graphs = (model.graph, *model.graph.subgraphs())
    tensors = [
        value.const_value for graph in graphs for value in graph.initializers.values() if value.const_value is not None
    ]
    if sum(tensor.nbytes for tensor in tensors) > EXTERNAL_DATA_BYTES:
        hasher = hashlib.sha256()
        for tensor in tensors:
            hasher.update(np.ascontiguousarray(tensor.numpy()).data)
        ir.save(model, path, format="protobuf", external_data=f"{final_name}.{hasher.hexdigest()[:12]}.data")
    else:
        _save_in_one_file(model, path)
    try:
        common.CheckerPass(full_check=True)(model)  # without the weights, of which the checker would make copies
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise OnnxRnnError(f"The converter wrote invalid ONNX: {brief(error)}") from error


def _save_in_one_file(model: ir.Model, path: Path) -> None:
    """Large weights go straight to the file, one at a time."""
    stored = model.graph.initializers
    large = {
        name: value.const_value
        for name, value in stored.items()
        if value.const_value is not None and value.const_value.size >= LARGE_ELEMENTS
    }
    if not large:
        ir.save(model, path, format="protobuf")
        return
    for name in large:
        stored[name].const_value = ir.tensor([0])
    try:
        proto = ir.to_proto(model)
    finally:
        for name, tensor in large.items():
            stored[name].const_value = tensor
    for placeholder in [tensor for tensor in proto.graph.initializer if tensor.name in large]:
        proto.graph.initializer.remove(placeholder)
    weights = [(onnx.TensorProto(name=k, dims=t.shape.numpy(), data_type=t.dtype), t) for k, t in large.items()]
    with path.open("wb") as stream:
        stream.writelines(with_weights_added(proto, weights))
