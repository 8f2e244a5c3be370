"""Read each recurrent layer's output from inside an ONNX model. A saturated softmax would hide its faults."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import onnx

from onnx_rnn.core.array import Array
from onnx_rnn.onnx_file.file import OnnxFile
from onnx_rnn.onnx_file.nodes import RECURRENT_OPS, is_reverse, optional
from onnx_rnn.onnx_file.runtimes.isolation import Runtime
from onnx_rnn.onnx_file.runtimes.session import Session


def reorder(sequence: Array, lengths: Array, reverse: bool) -> Array:
    """Between time order and the order of running, for [time, batch, ...]. Steps past a row's length become zeros."""
    time = np.arange(len(sequence))[:, None]
    real = time < lengths
    moved = sequence[np.where(real, lengths - 1 - time, time), np.arange(len(lengths))] if reverse else sequence
    return np.where(real.reshape(real.shape + (1,) * (sequence.ndim - 2)), moved, 0)


def pack(sequence: Array, real: Array) -> Array:
    """Move each row's real steps to the front, and zero the rest."""
    order = np.argsort(~real, axis=0, kind="stable")
    return reorder(np.take_along_axis(sequence, order[..., None], axis=0), real.sum(axis=0), reverse=False)


def expose(model: Any, names: Iterable[str]) -> None:
    present = {output.name for output in model.graph.output}
    model.graph.output.extend(
        onnx.ValueInfoProto(name=name) for name in dict.fromkeys(names) if name and name not in present
    )


class LayerReader:
    def __init__(self, file: OnnxFile, names: Iterable[str], runtime: Runtime | None = None, model: Any = None) -> None:
        """`model` is an edited copy of the file's, to run in its place."""
        found = file.layer_nodes()
        names = [name for name in names if name in found]
        self._outputs = [output.name for output in file.proto.graph.output]
        self._layers: dict[str, tuple[Any, int]] = {}
        self._session: Session | None = None
        if names or model is not None:
            serialized = self._exposing({name: found[name] for name in names}, model or file.edited())
            self._session = Session(file, serialized, runtime)

    def _exposing(self, layers: Mapping[str, tuple[Any, int]], model: Any) -> bytes:
        """It keeps no part of `model`, since that would keep all its weights in memory."""
        nodes = {node.name: node for node in model.graph.node if node.op_type in RECURRENT_OPS}
        for name, (original, direction) in layers.items():
            node = nodes[original.name]
            node.output[:1] = [optional(node.output, 0) or f"{node.name}/sequence"]
            expose(model, [node.output[0], optional(node.input, 4)])
            self._layers[name] = (copy.deepcopy(node), direction)
        return bytes(model.SerializeToString())

    def read(self, feed: Mapping[str, Array]) -> dict[str, Array]:
        """The layers' outputs, in the form in which a reference holds them."""
        return self.run(feed)[1]

    def run(self, feed: Mapping[str, Array]) -> tuple[dict[str, Array], dict[str, Array]]:
        """The model's outputs and the layers'."""
        values = self._session.run(feed) if self._session else {}
        layers = {}
        for name, (node, direction) in self._layers.items():
            sequence = values[node.output[0]][:, direction]
            lengths = values.get(optional(node.input, 4), np.full(sequence.shape[1], len(sequence)))
            layers[name] = reorder(sequence, lengths, is_reverse(node, direction))
        return {name: values[name] for name in self._outputs if name in values}, layers


def padded(sequence: Array, steps: int) -> Array:
    """A loop that stops at the longest row's end leaves out steps that the ONNX node gives as zeros."""
    return np.pad(sequence, [(0, steps - len(sequence)), (0, 0), (0, 0)]) if steps > len(sequence) else sequence
