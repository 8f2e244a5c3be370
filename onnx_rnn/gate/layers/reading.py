"""Find the nodes of a model's recurrent layers, and read their sequences while the model runs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping

import onnx

from onnx_rnn.core.array import Array
from onnx_rnn.gate.layers.carried_state import carried_sequence, reveal_carried
from onnx_rnn.gate.layers.heads import add_heads
from onnx_rnn.gate.layers.interface import LayerNode
from onnx_rnn.gate.layers.loop_nodes import LoopNode
from onnx_rnn.gate.layers.recurrent_node import RecurrentNode
from onnx_rnn.gate.layers.saturating_ops import HeadOps
from onnx_rnn.gate.layers.scan_node import ScanNode
from onnx_rnn.gate.reference import Probe
from onnx_rnn.onnx_file.file import OnnxFile
from onnx_rnn.onnx_file.metadata import Rewrite
from onnx_rnn.onnx_file.runtimes.runtime import Runtime

LAYER_NODES: Mapping[str, type[LayerNode]] = {
    **dict.fromkeys(("LSTM", "GRU", "RNN"), RecurrentNode),
    "Loop": LoopNode,
    "Scan": ScanNode,
}
"""The ops whose sequences can be read. A layer in any other op is compared only through the model's outputs."""

Place = tuple[LayerNode, int]
"""A node, and one of its directions."""


def layer_nodes(file: OnnxFile) -> list[LayerNode]:
    rewritten, found = file.metadata.rewritten if file.metadata else {}, []
    for node in (node for node in file.proto.graph.node if node.op_type in LAYER_NODES):
        rewrite = rewritten.get(node.name, Rewrite())
        kind = LoopNode if rewrite.is_loop else LAYER_NODES[node.op_type]
        if kind.is_readable(node):
            found.append(kind(node, rewrite))
    return found


def places(file: OnnxFile) -> dict[str, Place]:
    """Where each layer of the source is, for those whose sequences can be read. They are in the order of the graph."""
    counts = Counter(layer.name for layer in file.described_layers)  # a layer may hold several loops
    known = {layer.name: (layer.node, layer.direction) for layer in file.described_layers if counts[layer.name] == 1}
    known |= file.paired
    return {
        name: (found, direction)
        for found in layer_nodes(file)
        for name, (node_name, direction) in known.items()
        if node_name == found.node.name and direction < found.directions
    }


def expose(model: onnx.ModelProto, names: Iterable[str]) -> None:
    """Make these tensors outputs of the model."""
    present = {output.name for output in model.graph.output}
    model.graph.output.extend(
        onnx.ValueInfoProto(name=name) for name in dict.fromkeys(names) if name and name not in present
    )


class LayerReader:
    """Runs a copy of `file.proto` that gives the named layers' sequences and the heads, as well as its own outputs."""

    def __init__(self, file: OnnxFile, names: Iterable[str], runtime: Runtime, head_ops: HeadOps | None = None) -> None:
        found, names = places(file), list(names)
        self._outputs, self._places = file.output_names, {name: found[name] for name in names if name in found}
        self._carried = {name: file.carried[name] for name in names if name in file.carried}
        self._heads: dict[str, str] = {}
        self._session = runtime.load(file, self._revealing(file.light_copy().proto, head_ops or {}))

    def _revealing(self, model: onnx.ModelProto, head_ops: HeadOps) -> onnx.ModelProto:
        nodes = {node.name: node for node in model.graph.node if node.op_type in LAYER_NODES}
        for found, _ in self._places.values():
            expose(model, found.reveal(nodes[found.node.name]))
        for name, carried in self._carried.items():
            expose(model, reveal_carried(name, carried, model))
        self._heads = add_heads(model, head_ops)
        return model

    def run(self, feed: Mapping[str, Array], weights: Mapping[str, Array] | None = None) -> Probe:
        """What the model computes. `weights` replace stored tensors that the model lists among its inputs."""
        values = self._session.run(feed, weights=weights)
        layers = {name: found.sequence(values, direction) for name, (found, direction) in self._places.items()}
        layers |= {name: carried_sequence(name, carried, values) for name, carried in self._carried.items()}
        heads = {output: values[name] for output, name in self._heads.items()}
        return Probe("", dict(feed), {name: values[name] for name in self._outputs}, layers, heads=heads)


def exact_sequence(file: OnnxFile, layer: str, feed: Mapping[str, Array], runtime: Runtime) -> Array | None:
    """A layer's sequence in float64, from the inputs that the runtime gives its node. None if that cannot be had."""
    (found, direction), model = places(file)[layer], file.light_copy().proto
    expose(model, found.inputs)
    inputs = runtime.load(file, model).run(feed, found.inputs)
    return found.exact(inputs, direction)
