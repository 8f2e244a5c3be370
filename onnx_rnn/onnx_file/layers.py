"""Read the recurrent layers of an ONNX file, whichever converter wrote it. Needs no TensorFlow."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import onnx

from onnx_rnn.core.array import Array
from onnx_rnn.core.errors import brief
from onnx_rnn.core.refusals import DamagedError
from onnx_rnn.onnx_file.file import OnnxFile
from onnx_rnn.onnx_file.metadata import Layer, Rewrite
from onnx_rnn.onnx_file.nodes import (
    LENGTHS,
    LOOP_OPS,
    RECURRENT_OPS,
    WEIGHTS,
    activations,
    attribute,
    is_reverse,
    kind_of,
    optional,
    subgraphs,
)
from onnx_rnn.recurrence.layers import FoundLayer, with_unique_names
from onnx_rnn.recurrence.unpacking import checked, onnx_cells
from onnx_rnn.recurrence.value import Cell, Padding, Recurrence

_Stored = Mapping[str, onnx.TensorProto]


def onnx_layers(file: OnnxFile) -> list[FoundLayer]:
    """The file's recurrent nodes and loops. A recurrence has its name in the source, if the metadata gives that."""
    layers, rewritten = [], file.metadata.rewritten if file.metadata else {}
    for number, (node, stored) in enumerate(_layer_nodes(file.proto.graph, {})):
        described = {layer.direction: layer for layer in file.described_layers if layer.node == node.name}
        found = _read_node(node, node.name or f"{node.op_type}_{number}", stored, described, file.path.parent)
        layers.append(_as_in_the_source(found, rewritten[node.name]) if node.name in rewritten else found)
    return with_unique_names(layers)


def _as_in_the_source(found: FoundLayer, rewrite: Rewrite) -> FoundLayer:
    """A layer that was written for a target, with the direction and padding that the ops around its node give it."""
    if not found.recurrences and found.origin == "Scan" and not rewrite.is_loop:
        return replace(found, reason=f"it was written as a Scan for a target ({found.reason}), so read its source")
    recurrences = (
        replace(one, reverse=one.reverse or rewrite.is_reversed, padding="lengths" if rewrite.mask else one.padding)
        for one in found.recurrences
    )
    return replace(found, recurrences=tuple(recurrences))


def _layer_nodes(graph: onnx.GraphProto, outer: _Stored) -> Iterator[tuple[onnx.NodeProto, _Stored]]:
    """Each recurrent node and loop, with the stored tensors that it can see."""
    stored = {**outer, **{tensor.name: tensor for tensor in graph.initializer}}
    for node in graph.node:
        if node.op_type == "Constant" and (tensor := attribute(node, "value")) is not None:
            stored[node.output[0]] = tensor
        elif node.op_type == "Identity" and optional(node.input, 0) in stored:
            stored[node.output[0]] = stored[node.input[0]]
        elif node.op_type in (*RECURRENT_OPS, *LOOP_OPS):
            yield node, stored
        for inner in subgraphs(node):
            yield from _layer_nodes(inner, stored)


def weight_names(node: onnx.NodeProto) -> dict[str, str]:
    """The tensors that a recurrent node takes as W, R, B and P, where it has them."""
    return {label: name for label, position in WEIGHTS.items() if (name := optional(node.input, position))}


def why_no_cell(node: onnx.NodeProto) -> str | None:
    """What a recurrent node does that a `Cell` cannot express, if anything."""
    if unusual := [key for key in ("clip", "input_forget") if attribute(node, key)]:
        return f"it uses `{unusual[0]}`, which only ONNX has"
    try:
        activations(node)
    except ValueError as error:
        return str(error)
    return None


def node_cells(node: onnx.NodeProto, weights: Mapping[str, Array]) -> list[Cell]:
    """The cell of each direction of a recurrent node, given its W, R, B and P."""
    cells = onnx_cells(kind_of(node), weights, linear_before_reset=attribute(node, "linear_before_reset", 0))
    return [checked(replace(cell, activations=used)) for cell, used in zip(cells, activations(node), strict=True)]


def _read_node(
    node: onnx.NodeProto, name: str, stored: _Stored, described: Mapping[int, Layer], folder: Path
) -> FoundLayer:
    """`described` holds what the metadata says of each of the node's directions."""
    if node.op_type in LOOP_OPS:
        reason = described[0].reason if 0 in described else None
        return FoundLayer(name, node.op_type, reason=reason or "it is a loop of plain ops")
    wanted = weight_names(node)
    if not all(tensor in stored for tensor in wanted.values()):
        return FoundLayer(name, node.op_type, reason="its weights are computed, and not stored")
    if reason := why_no_cell(node):
        return FoundLayer(name, node.op_type, reason=reason)
    try:
        cells = node_cells(node, {k: onnx.numpy_helper.to_array(stored[v], str(folder)) for k, v in wanted.items()})
    except (ValueError, KeyError, IndexError, TypeError, OSError, onnx.checker.ValidationError) as error:
        raise DamagedError(
            f"The weights of the node '{name}' are damaged or missing ({brief(error)}). Export the model again."
        ) from error
    found = enumerate(node_recurrences(node, name, cells))
    recurrences = (replace(one, name=described[way].name) if way in described else one for way, one in found)
    return FoundLayer(name, node.op_type, tuple(recurrences), layout="onnx")


def node_recurrences(node: onnx.NodeProto, name: str, cells: list[Cell]) -> list[Recurrence]:
    padding: Padding = "lengths" if optional(node.input, LENGTHS) else "none"
    names = [f"{name}/forward", f"{name}/backward"] if len(cells) == 2 else [name]
    return [
        Recurrence(names[way], cell, node.op_type, is_reverse(node, way), padding) for way, cell in enumerate(cells)
    ]
