"""Make a half-precision graph compute in float32. The ONNX file does so too, and is judged against that."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import tensorflow as tf

from onnx_rnn.from_tensorflow.graph.graph import Graph

_HALVES = (tf.float16, tf.bfloat16)


def _is_half(value: object) -> bool:
    return isinstance(value, tf.DType) and value in _HALVES


def has_half_precision(graph: Graph) -> bool:
    return any(_is_half(value) for node in graph for value in node.attrs.values())


def widen(graph: Graph) -> dict[str, str]:
    """Make every op compute in float32. Float16 inputs keep their type. Returns the outputs that were float16."""
    half_inputs = [name for name, tensor in graph.inputs.items() if graph.dtype(tensor) == tf.float16]
    half_outputs = {name: "float16" for name, tensor in graph.outputs.items() if graph.dtype(tensor) == tf.float16}
    for node in graph:
        if node.op == "Const" and _is_half(node.attrs["dtype"]):
            node.value = node.value.astype(np.float32)
        node.attrs = {key: tf.float32 if _is_half(value) else value for key, value in node.attrs.items()}
        if node.output_types:
            node.output_types = tuple(
                replace(t, dtype=tf.float32) if _is_half(t.dtype) else t for t in node.output_types
            )
    for name in half_inputs:
        node = graph.maker(graph.inputs[name])
        graph.inputs[name] = graph.add(node.name, "Placeholder", dtype=tf.float16, shape=node.attrs["shape"]).output()
        node.become("Cast", [graph.inputs[name]], SrcT=tf.float16, DstT=tf.float32)
    return half_outputs
