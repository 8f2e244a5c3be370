"""Read the recurrent layers of an ONNX file, whichever converter wrote it. Needs no TensorFlow."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import onnx

from onnx_rnn.core.array import Array
from onnx_rnn.core.errors import RefusedError, brief
from onnx_rnn.onnx_file.file import OnnxFile
from onnx_rnn.onnx_file.metadata import Layer
from onnx_rnn.onnx_file.nodes import RECURRENT_OPS, attribute, is_reverse, optional
from onnx_rnn.recurrence.layers import FoundLayer, with_unique_names
from onnx_rnn.recurrence.unpacking import checked, onnx_cells
from onnx_rnn.recurrence.value import Padding, Recurrence

_WEIGHT_INPUTS = {"W": 1, "R": 2, "B": 3, "P": 7}
_LENGTHS = 4


def is_onnx(given: object) -> bool:
    """A model starts with its IR version and then any field but the one that follows in a SavedModel."""
    if not isinstance(given, str | os.PathLike) or not Path(given).is_file():
        return False
    try:
        with Path(given).open("rb") as file:
            return bool(re.match(rb"\x08[\x03-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]", file.read(3)))
    except OSError:
        return False


def onnx_layers(file: OnnxFile) -> list[FoundLayer]:
    """Recurrences have the names of the source's layers where the file's metadata gives them."""
    described = {(layer.node, layer.direction): layer for layer in (file.metadata.layers if file.metadata else ())}
    return with_unique_names(
        _read_node(node, node.name or f"{node.op_type}_{number}", stored, described, file.path.parent)
        for number, (node, stored) in enumerate(_layer_nodes(file.proto.graph, {}))
    )


def _layer_nodes(graph: Any, outer: Mapping[str, Any]) -> Iterator[tuple[Any, Mapping[str, Any]]]:
    """Each recurrent node and loop, with the stored tensors that it can see."""
    stored = {**outer, **{tensor.name: tensor for tensor in graph.initializer}}
    for node in graph.node:
        if node.op_type == "Constant" and (tensor := attribute(node, "value")) is not None:
            stored[node.output[0]] = tensor
        elif node.op_type == "Identity" and optional(node.input, 0) in stored:
            stored[node.output[0]] = stored[node.input[0]]
        elif node.op_type in (*RECURRENT_OPS, "Loop", "Scan"):
            yield node, stored
        for item in node.attribute:
            if item.HasField("g"):
                yield from _layer_nodes(item.g, stored)


def _read_node(
    node: Any, name: str, stored: Mapping[str, Any], described: Mapping[tuple[str, int], Layer], folder: Path
) -> FoundLayer:
    wanted = {label: tensor for label, i in _WEIGHT_INPUTS.items() if (tensor := optional(node.input, i))}
    first = described.get((node.name, 0))
    if node.op_type not in RECURRENT_OPS:
        return FoundLayer(name, node.op_type, reason=(first and first.reason) or "it is a loop of plain ops")
    if not all(tensor in stored for tensor in wanted.values()):
        return FoundLayer(name, node.op_type, reason="its weights are computed, and not stored")
    if unusual := [key for key in ("clip", "input_forget") if attribute(node, key)]:
        return FoundLayer(name, node.op_type, reason=f"it uses `{unusual[0]}`, which only ONNX has")
    try:
        arrays: dict[str, Array] = {k: onnx.numpy_helper.to_array(stored[v], str(folder)) for k, v in wanted.items()}
        cells = onnx_cells(
            node.op_type,
            arrays,
            linear_before_reset=attribute(node, "linear_before_reset", 0),
            activations=[word.decode() for word in attribute(node, "activations", ())],
            activation_alpha=attribute(node, "activation_alpha", ()),
            activation_beta=attribute(node, "activation_beta", ()),
        )
        cells = [checked(cell) for cell in cells]
    except (ValueError, KeyError, IndexError, TypeError, OSError, onnx.checker.ValidationError) as error:
        raise RefusedError(
            f"The weights of the node '{name}' are damaged or missing ({brief(error)}). Export the model again."
        ) from error
    recurrences = []
    for way, cell in enumerate(cells):
        own_name = f"{name}/{('forward', 'backward')[way]}" if len(cells) == 2 else name
        layer = described.get((node.name, way))
        padding: Padding = "lengths" if optional(node.input, _LENGTHS) else "none"
        recurrences.append(
            Recurrence(layer.name if layer else own_name, cell, node.op_type, is_reverse(node, way), padding)
        )
    return FoundLayer(name, node.op_type, tuple(recurrences), layout="onnx")
