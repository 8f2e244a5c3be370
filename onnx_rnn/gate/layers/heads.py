"""Read what a model computes before a saturating op at its end, such as the logits before a softmax.

A head is an output computed again without that op, so it has the output's own shape. Where the op is an ArgMax, the
mean over the classes takes its place.
"""

from __future__ import annotations

from collections.abc import Sequence

import onnx

from onnx_rnn.gate.layers.saturating_ops import ACTIVATIONS, DECISIONS, HeadOps, Skipped
from onnx_rnn.onnx_file.nodes import attribute

_MOVES = ("Identity", "Reshape", "Squeeze", "Unsqueeze", "Flatten", "Transpose", "Slice", "Gather", "Concat")
_NOTHING = Skipped()


def add_heads(model: onnx.ModelProto, wanted: HeadOps) -> dict[str, str]:
    """Add the head of each output whose saturating ops are those `wanted`. Returns the new outputs' names."""
    names = {}
    for output, ops in wanted.items():
        builder = _HeadBuilder(model, f"{output}/head/")
        tensor, skipped = builder.unsaturated(output)
        if skipped and skipped == set(ops):
            names[output] = builder.add("Identity", [tensor])
            model.graph.node.extend(builder.nodes)
            model.graph.output.append(onnx.ValueInfoProto(name=names[output]))
    return names


class _HeadBuilder:
    def __init__(self, model: onnx.ModelProto, prefix: str) -> None:
        self._makers = {name: node for node in model.graph.node for name in node.output}
        self._opset = max((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), default=0)
        self._prefix = prefix
        self.nodes: list[onnx.NodeProto] = []

    def add(self, op: str, inputs: Sequence[str], **attributes: object) -> str:
        self.nodes.append(onnx.helper.make_node(op, inputs, [f"{self._prefix}{len(self.nodes)}"]))
        self.nodes[-1].attribute.extend(onnx.helper.make_attribute(*item) for item in attributes.items())
        return str(self.nodes[-1].output[0])

    def _as_float(self, tensor: str) -> str:
        return self.add("Cast", [tensor], to=onnx.TensorProto.FLOAT)

    def unsaturated(self, tensor: str) -> tuple[str, Skipped]:
        """The tensor in float32 as it would be without its last saturating ops, and those ops."""
        node = self._makers.get(tensor)
        if node is None or node.op_type not in (*ACTIVATIONS, *DECISIONS, *_MOVES, "Cast"):
            return self._as_float(tensor), _NOTHING
        if node.op_type in ACTIVATIONS:
            return self._as_float(node.input[0]), Skipped([node.op_type])
        sources = node.input if node.op_type == "Concat" else node.input[:1]
        before = [self.unsaturated(source) for source in sources]
        inputs, skipped = [name for name, _ in before], _NOTHING.union(*(ops for _, ops in before))
        if node.op_type in DECISIONS:
            return self._in_place_of_decision(node, inputs[0]), skipped | {node.op_type}
        if not skipped:
            return self._as_float(tensor), _NOTHING
        if node.op_type == "Cast":
            return inputs[0], skipped
        attributes = {item.name: onnx.helper.get_attribute_value(item) for item in node.attribute}
        return self.add(node.op_type, [*inputs, *node.input[len(inputs) :]], **attributes), skipped

    def _in_place_of_decision(self, node: onnx.NodeProto, scores: str) -> str:
        if not node.op_type.startswith("Arg"):
            return scores
        axes, keepdims = [attribute(node, "axis", 0)], attribute(node, "keepdims", 1)
        if self._opset < 18:
            return self.add("ReduceMean", [scores], axes=axes, keepdims=keepdims)
        return self.add("ReduceMean", [scores, self.add("Constant", [], value_ints=axes)], keepdims=keepdims)
