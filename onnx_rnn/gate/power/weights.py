"""Find the weight tensors of an ONNX file, and make them replaceable from outside."""

from __future__ import annotations

import copy
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from onnx_rnn.core.array import Array
from onnx_rnn.onnx_file.layers import weight_names
from onnx_rnn.onnx_file.nodes import LOOP_OPS, RECURRENT_OPS, all_graphs, attribute, directions, inner_nodes

_SMALL_CHANGE = 0.01
_LEAST_RECURRENT_SIZE = 0.1
_LEAST_BIAS_SIZE = 1.0
_DECAYED = 1e-5
"""Weight decay can leave one direction this much smaller than both. They read one input, so it is sized as both are.

Both count as no larger than an ordinary weight, or a huge value in one direction would make any other seem decayed.
"""
_FIRST_IR_WITH_REPLACEABLE_WEIGHTS = 4
_BLOCK = 1 << 20
_FLOATS = (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE, onnx.TensorProto.FLOAT16)


@dataclass(frozen=True)
class Weight:
    name: str
    is_recurrent: bool
    """Whether it belongs to a recurrent node, or is a matrix that is applied in each of several steps."""
    directions: int = 1
    least_size: float = 0.0
    """Its values count as at least this large. A bias near zero matters as much as any other."""

    @np.errstate(over="ignore")  # a beam search stores the lowest float, as the score of what cannot be
    def changed(self, stored: onnx.TensorProto, folder: Path, direction: int, is_drastic: bool) -> Array:
        """Its values, with each one of a direction moved up or down: by 1% of their typical size, or drastically."""
        values = np.require(onnx.numpy_helper.to_array(copy.copy(stored), str(folder)), requirements=["W", "C"])
        flat = values.reshape(self.directions, -1)[direction]
        own, of_both = _mean_size(flat), min(_mean_size(values.reshape(-1)), _LEAST_RECURRENT_SIZE)
        size = max(of_both if own < of_both * _DECAYED else own, self.least_size) or 1.0
        step = self._drastic_step(size, flat.dtype) if is_drastic else size * _SMALL_CHANGE
        random = np.random.default_rng(0)
        flat[0] += step / 2  # so that a short bias never moves evenly, which a softmax would not show
        for start in range(0, flat.size, _BLOCK):
            block = flat[start : start + _BLOCK]
            block += np.where(random.integers(0, 2, block.size, np.bool_), step, -step).astype(block.dtype)
        return values

    def _drastic_step(self, size: float, dtype: np.dtype[Any]) -> float:
        if self.is_recurrent:  # enough to open any gate, however far the inputs have pushed it
            return min(1e30, float(np.finfo(dtype).max) / 4)
        return 100 * max(size, 1)  # more would show as rounding even where it cancels, as in attention's scores


def _mean_size(flat: Array) -> float:
    sample = np.abs(flat[:: 1 + flat.size // _BLOCK], dtype=np.float64)
    return float(sample[np.isfinite(sample)].sum()) / sample.size


def make_replaceable(model: onnx.ModelProto) -> list[Weight]:
    """Move every weight to the main graph and list it among the inputs, so that a run can be given other values."""
    _store_constants(graph := model.graph)
    _give_unique_names(graph)
    weights = list(_weights(graph))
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
    nodes = [node for inner in all_graphs(graph) for node in inner.node]
    readers, biases = Counter(name for node in nodes for name in node.input), _biases(nodes)
    of_nodes = {
        name: Weight(name, True, directions(node), 0.0 if label == "W" else _LEAST_RECURRENT_SIZE)
        for node in nodes
        if node.op_type in RECURRENT_OPS
        for label, name in weight_names(node).items()
    }
    loops = [node for node in nodes if node.op_type in LOOP_OPS]
    in_loops = {name for loop in loops for node in inner_nodes(loop) for name in node.input}
    for tensor in (tensor for inner in all_graphs(graph) for tensor in inner.initializer):
        if tensor.data_type in _FLOATS and tensor.dims and math.prod(tensor.dims) and readers[tensor.name]:
            is_matrix = sum(size > 1 for size in tensor.dims) > 1
            least = 0.0 if is_matrix or tensor.name not in biases else _LEAST_BIAS_SIZE
            is_repeated = tensor.name in in_loops or readers[tensor.name] > 2  # as in an unrolled cell
            yield of_nodes.get(tensor.name) or Weight(tensor.name, is_matrix and is_repeated, 1, least)


def _biases(nodes: list[onnx.NodeProto]) -> set[str]:
    positions = {"Add": slice(None), "Gemm": slice(2, None), "Conv": slice(2, None)}
    return {name for node in nodes if node.op_type in positions for name in node.input[positions[node.op_type]]}


def _store_constants(graph: onnx.GraphProto) -> None:
    """Some converters keep weights in Constant nodes."""
    for owner in list(all_graphs(graph)):
        returned = {value.name for value in owner.output}
        for node in [node for node in owner.node if node.op_type == "Constant" and node.output[0] not in returned]:
            if (tensor := attribute(node, "value")) is not None and tensor.data_type in _FLOATS:
                owner.initializer.append(tensor)
                owner.initializer[-1].name = node.output[0]
                owner.node.remove(node)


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
