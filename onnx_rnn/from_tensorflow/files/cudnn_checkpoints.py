"""Restore cuDNN's opaque weight buffer, which a checkpoint may hold as it is, under canonical keys, or both."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import tensorflow as tf

from onnx_rnn.core.array import Array
from onnx_rnn.core.errors import RefusedError, brief
from onnx_rnn.core.notes import Notes
from onnx_rnn.from_tensorflow.files.checkpoints import Variables
from onnx_rnn.from_tensorflow.graph.graph import Graph, Node
from onnx_rnn.from_tensorflow.graph.session import Session

_PACKING_OPS = ("CudnnRNNCanonicalToParams", "CudnnRNNCanonicalToParamsV2")
_REARRANGING_OPS = {
    *("Const", "Identity", "Reshape", "Transpose", "Split", "SplitV", "Slice", "StridedSlice", "ConcatV2"),
    *("Mul", "RealDiv", "Add", "AddV2", "Sub", "Shape", "Rank", "Range", "Pack", "Unpack", "Cast"),
}


def restore_with_cudnn(variables: Variables, node: Node, notes: Notes) -> Array | None:
    """A variable's value. For a cuDNN buffer, the graph's own restore ops say how to pack the canonical keys."""
    graph = variables.restoring
    opaque = variables.direct(node)
    for tensor in variables.restored.get(node.name, ()):
        packer = graph.maker(graph.origin(tensor))
        if packer.op in _PACKING_OPS and (parts := _canonical_parts(variables, packer)):
            packed = np.concatenate([part.ravel() for part in parts])
            if opaque is not None:
                _check_agreement(node, opaque, parts, packer, notes)
            notes.add("assumption", "cuDNN's weights are restored from the checkpoint's canonical keys.")
            return packed
    return opaque


def _canonical_parts(variables: Variables, packer: Node) -> list[Array] | None:
    """The matrices and then the biases that the packing op is given, if the checkpoint holds all that they need."""
    source, wanted = variables.restoring, packer.inputs[3:]
    stored: dict[str, Array | None] = {}

    def is_restored(tensor: str) -> bool:
        if source.maker(tensor).op.startswith("Restore") and tensor not in stored:
            stored[tensor] = variables.stored(tensor)
        return tensor in stored

    nodes = source.ancestors(wanted, stop=is_restored)
    if (
        not stored
        or any(value is None for value in stored.values())
        or any(n.op not in _REARRANGING_OPS for n in nodes)
    ):
        return None
    graph = Graph(producer=source.producer)
    results = graph.copy_from(
        source, wanted, {tensor: graph.add_constant("stored", value) for tensor, value in stored.items()}
    )
    try:
        with Session((replace(node, controls=[]) for node in graph), graph.producer) as session:
            return session.run(results)
    except tf.errors.OpError as error:
        raise RefusedError(
            f"The checkpoint's cuDNN weights do not match the graph ({brief(error)}). Check that both are of one model."
        ) from error


def _check_agreement(node: Node, opaque: Array, parts: list[Array], packer: Node, notes: Notes) -> None:
    """Refuse a checkpoint whose opaque buffer differs from its canonical keys.

    cuDNN has two biases that are always added, and the canonical keys hold only their sum. So sums are compared.
    """
    matrix_count = packer.attrs.get("num_params_weights", packer.attrs.get("num_params"))
    matrices = np.concatenate([part.ravel() for part in parts[:matrix_count]])
    biases = np.stack([part.ravel() for part in parts[matrix_count:]])
    gates = {"lstm": 4, "gru": 3}.get(packer.attrs["rnn_mode"], 1)

    def sums(flat: Array) -> Array:
        total: Array = flat.reshape(-1, 2, gates * biases.shape[1]).sum(axis=1)
        return total

    end = matrices.size + biases.size
    matrices_agree = opaque.size >= end and np.array_equal(opaque[: matrices.size], matrices)
    if matrices_agree and np.allclose(sums(opaque[matrices.size : end]), sums(biases), rtol=1e-5, atol=1e-6):
        notes.add("info", f"The opaque buffer '{node.name}' agrees with its canonical keys.")
        return
    raise RefusedError(
        f"The checkpoint holds '{node.name}' twice, as cuDNN's opaque buffer and under canonical keys, and the two "
        "disagree. One of them was edited or damaged. Save the checkpoint again with only the one that you trust."
    )
