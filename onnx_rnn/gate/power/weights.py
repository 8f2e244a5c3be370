"""Find the weight tensors of an ONNX file, and make them replaceable from outside."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from onnx_rnn.core.array import Array
from onnx_rnn.onnx_file.layers import weight_names
from onnx_rnn.onnx_file.nodes import LOOP_OPS, RECURRENT_OPS, all_graphs, directions, subgraphs

_SMALL_CHANGE = 0.01
_LEAST_RECURRENT_SIZE = 0.1
_LEAST_BIAS_SIZE = 1.0
_FIRST_IR_WITH_REPLACEABLE_WEIGHTS = 4
_BLOCK = 1 << 20


@dataclass(frozen=True)
class Weight:
    name: str
    is_recurrent: bool
    """Whether it belongs to a recurrent node, or is a matrix that a loop applies in each step."""
    directions: int = 1
    least_size: float = 0.0
    """Its values count as at least this large. A bias near zero matters as much as any other."""

    def changed(self, stored: onnx.TensorProto, folder: Path, direction: int, is_drastic: bool) -> Array:
        """Its values, with each one of a direction moved up or down: by 1% of their typical size, or drastically."""
        values = np.require(onnx.numpy_helper.to_array(copy.copy(stored), str(folder)), requirements=["W", "C"])
        flat = values.reshape(self.directions, -1)[direction]
        sample = np.abs(flat[:: 1 + flat.size // _BLOCK], dtype=np.float64)
        size = max(float(sample[np.isfinite(sample)].sum()) / sample.size, self.least_size) or 1.0
        # More than 100 times would show as rounding even where it cancels, as a bias does in a softmax.
        step = size * _SMALL_CHANGE if not is_drastic else max(size, 1) * (1e6 if self.is_recurrent else 100)
        random = np.random.default_rng(0)
        flat[0] += step / 2  # so that a short bias never moves evenly, which a softmax would not show
        for start in range(0, flat.size, _BLOCK):
            block = flat[start : start + _BLOCK]
            block += np.where(random.integers(0, 2, block.size, np.bool_), step, -step).astype(block.dtype)
        return values


def make_replaceable(model: onnx.ModelProto) -> list[Weight]:
    """Move every weight to the main graph and list it among the inputs, so that a run can be given other values."""
    graph, weights = model.graph, list(_weights(model.graph))
    names = {weight.name for weight in weights}
    for inner in list(all_graphs(graph))[1:]:
        for tensor in [tensor for tensor in inner.initializer if tensor.name in names]:
            graph.initializer.append(tensor)
            inner.initializer.remove(tensor)
    unlisted = names - {value.name for value in graph.input}
    graph.input.extend(
        onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
        for tensor in graph.initializer
        if tensor.name in unlisted
    )
    model.ir_version = max(model.ir_version, _FIRST_IR_WITH_REPLACEABLE_WEIGHTS)
    return weights


def _weights(graph: onnx.GraphProto) -> Iterator[Weight]:
    """Each stored array of floats that a node reads. A scalar is a setting, such as an epsilon."""
    _give_unique_names(graph)
    nodes = [node for inner in all_graphs(graph) for node in inner.node]
    read, biases = {name for node in nodes for name in node.input}, _biases(nodes)
    of_nodes = {
        name: Weight(name, True, directions(node), 0.0 if label == "W" else _LEAST_RECURRENT_SIZE)
        for node in nodes
        if node.op_type in RECURRENT_OPS
        for label, name in weight_names(node).items()
    }
    bodies = [body for node in nodes if node.op_type in LOOP_OPS for body in subgraphs(node)]
    in_loops = {name for body in bodies for inner in all_graphs(body) for node in inner.node for name in node.input}
    for tensor in (tensor for inner in all_graphs(graph) for tensor in inner.initializer):
        is_float = tensor.data_type in (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE, onnx.TensorProto.FLOAT16)
        if is_float and tensor.dims and math.prod(tensor.dims) and tensor.name in read:
            is_matrix = sum(size > 1 for size in tensor.dims) > 1
            least = 0.0 if is_matrix or tensor.name not in biases else _LEAST_BIAS_SIZE
            yield of_nodes.get(tensor.name) or Weight(tensor.name, is_matrix and tensor.name in in_loops, 1, least)


def _biases(nodes: list[onnx.NodeProto]) -> set[str]:
    positions = {"Add": slice(None), "Gemm": slice(2, None), "Conv": slice(2, None)}
    return {name for node in nodes if node.op_type in positions for name in node.input[positions[node.op_type]]}


def _give_unique_names(graph: onnx.GraphProto) -> None:
    """Two loops' bodies may each store a tensor under the same name."""
    seen: set[str] = set()
    for number, owner in enumerate(all_graphs(graph)):
        renamed = {tensor.name: f"{tensor.name}#{number}" for tensor in owner.initializer if tensor.name in seen}
        seen |= {tensor.name for tensor in owner.initializer}
        for tensor in owner.initializer:
            tensor.name = renamed.get(tensor.name, tensor.name)
        for node in (node for inner in all_graphs(owner) for node in inner.node if renamed):
            node.input[:] = [renamed.get(name, name) for name in node.input]
