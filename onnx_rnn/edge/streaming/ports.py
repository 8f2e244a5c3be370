"""Add the input and the output through which the caller carries a state."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

import onnx_ir as ir

from onnx_rnn.edge.streaming.blame import layer_name, refusal
from onnx_rnn.edge.streaming.timed_sizes import TimedSizes
from onnx_rnn.onnx_graph.builder import is_source_layer
from onnx_rnn.onnx_graph.sizes import Size


class Ports:
    def __init__(self, sizes: TimedSizes, taken: Iterable[str]) -> None:
        self._sizes = sizes
        self.taken = {re.sub(r"_(in|out)$", "", name) for name in taken}
        self.names: dict[ir.Value, str] = {}
        """The name of each new state, by its input."""

    def state(
        self, node: ir.Node, label: str, shape: Sequence[Size], dtype: ir.DataType = ir.DataType.FLOAT
    ) -> ir.Value:
        """The input of a new state, which is named after the node's layer."""
        if any(size.declared is None for size in shape) or not self._sizes.follow_from_inputs(shape):
            raise refusal(node, "has a state whose shape does not follow from the inputs' sizes, which --shape can fix")
        layer = layer_name(node) if is_source_layer(node) else layer_name(node).rpartition("/")[2]
        return self.named(re.sub(r"\W+", "_", f"{layer}_{label}"), shape, dtype)

    def named(self, stem: str, shape: Sequence[Size], dtype: ir.DataType = ir.DataType.FLOAT) -> ir.Value:
        name = stem
        while name in self.taken:
            name = f"{stem}_{len(self.taken)}" if name == stem else f"{name}_"
        self.taken.add(name)
        value = ir.Value(name=f"{name}_in", type=ir.TensorType(dtype), shape=ir.Shape([s.declared for s in shape]))
        self.names[value] = name
        return value

    def carry(self, state: ir.Value, following: ir.Value) -> None:
        """Add the state to the graph, with its value for the next chunk."""
        self._sizes.graph.inputs.append(state)
        self._sizes.graph.outputs.append(following)
