"""Keep a model's metadata true after its layers were given other forms."""

from __future__ import annotations

from dataclasses import replace

import onnx

from onnx_rnn.edge.smaller.gru import scan_names
from onnx_rnn.onnx_file.metadata import KEY, Layer, Metadata, as_text, read_entry
from onnx_rnn.onnx_file.nodes import RECURRENT_OPS, all_graphs


def describe_anew(model: onnx.ModelProto, original: onnx.ModelProto) -> None:
    """Make each layer in the metadata of `model` name the node that now computes it, and only tensors that it holds."""
    if (metadata := read_entry(model, KEY, Metadata)) is None:
        return
    ops = {node.name: node.op_type for node in model.graph.node}
    stored = {tensor.name for graph in all_graphs(model.graph) for tensor in graph.initializer}
    changed = {n.name: n for n in original.graph.node if n.op_type in RECURRENT_OPS and ops.get(n.name) != n.op_type}
    scans = {name: scan_names(node) for name, node in changed.items() if node.op_type == "GRU"}

    def moved(layer: Layer) -> Layer:
        if layer.node not in changed:
            return replace(layer, tensors={key: name for key, name in layer.tensors.items() if name in stored})
        if layer.node in scans:
            layer = replace(layer, node=scans[layer.node][layer.direction], direction=0)
        return replace(layer, op_type=ops[layer.node], reason="`optimize` computes it in int8", tensors={})

    rewritten = {new: rewrite for old, rewrite in metadata.rewritten.items() for new in scans.get(old, [old])}
    entry = next(entry for entry in model.metadata_props if entry.key == KEY)
    entry.value = as_text(
        metadata.model_copy(update={"layers": list(map(moved, metadata.layers)), "rewritten": rewritten})
    )
