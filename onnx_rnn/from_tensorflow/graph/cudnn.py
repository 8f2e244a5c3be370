"""Work out the sizes of a cuDNN op. It does not state them, but they follow from its state and its weights."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from onnx_rnn.from_tensorflow.graph.allowed import unsupported
from onnx_rnn.from_tensorflow.graph.building import Ops
from onnx_rnn.from_tensorflow.graph.constants import constant_value, static_shapes
from onnx_rnn.from_tensorflow.graph.graph import Graph, Node, Shape

CUDNN_OPS = ("CudnnRNN", "CudnnRNNV2", "CudnnRNNV3")
_GATES = {"lstm": 4, "gru": 3, "rnn_tanh": 1, "rnn_relu": 1}


@dataclass(frozen=True)
class Geometry:
    gates: int
    layers: int
    directions: int
    input_size: int
    width: int
    projected: int | None
    is_time_major: bool

    @property
    def output_size(self) -> int:
        return self.projected or self.width


def pack_buffers(graph: Graph) -> None:
    """Replace each op that packs cuDNN's weights by its inputs laid end to end. That op has no CPU kernel."""
    for node in graph.with_op("CudnnRNNCanonicalToParams", "CudnnRNNCanonicalToParamsV2"):
        parts = [constant_value(graph, tensor) for tensor in node.inputs[3:]]
        if any(part is None for part in parts):
            raise unsupported(graph, node, "packs weights that are not constant")
        anchor = Ops(graph, node.name).plain("Identity", node.inputs[-1])
        node.become_constant(np.concatenate([part.ravel() for part in parts if part is not None]))
        node.controls = [graph.maker(anchor).name] if _is_in_frame(graph, anchor) else []
    graph.prune()


def _is_in_frame(graph: Graph, tensor: str) -> bool:
    return any(node.op in ("Enter", "Switch") for node in graph.ancestors([tensor], controls=True))


def geometry(graph: Graph, node: Node) -> Geometry:
    x, h, c, weights = node.inputs[:4]
    buffer, shapes = constant_value(graph, weights), static_shapes(graph, [x, h, c])
    if buffer is None:
        raise unsupported(graph, node, "has weights that are computed from an input")
    is_time_major, gates = node.attrs.get("time_major", True), _GATES[node.attrs["rnn_mode"]]
    directions = 2 if node.attrs["direction"] == "bidirectional" else 1
    projected = node.attrs.get("num_proj") or None
    stacked, size = _state_size(shapes[h], 0 if is_time_major else 1), _state_size(shapes[h], 2)
    width = _state_size(shapes[c], 2) if projected else size
    if not stacked or not size or not width or stacked % directions:
        raise unsupported(graph, node, "takes its depth and width from a state whose shape is not known (see --shape)")
    layers, stated = stacked // directions, (shapes[x] or (None,))[-1]
    if _skips_input(node, stated, width):
        raise unsupported(graph, node, "skips its input's matrices, and how cuDNN stores its weights then is not known")
    # Count every weight but the first layer's input matrices. What is left gives the size of the input.
    known = stacked * (gates * width * (size + 2) + (projected or 0) * width)
    known += (layers - 1) * directions * gates * width * directions * size
    input_size, rest = divmod(buffer.size - known, directions * gates * width)
    if rest or input_size < 1 or stated not in (None, input_size):
        raise unsupported(graph, node, f"has {buffer.size} weights, which do not fit {layers} layers of {width} units")
    return Geometry(gates, layers, directions, input_size, width, projected, is_time_major)


def _state_size(shape: Shape, axis: int) -> int | None:
    return shape[axis] if shape and len(shape) == 3 else None


def _skips_input(node: Node, input_size: int | None, width: int) -> bool:
    """Whether cuDNN may add the input to the gates as it is, without multiplying it by a matrix."""
    mode = node.attrs["input_mode"]
    return bool(mode == "skip_input" or (mode == "auto_select" and input_size in (None, width)))
