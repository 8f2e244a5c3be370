"""Read what a model computes before a saturating op at its end, such as the logits before a softmax.

A head is an output computed again without that op, so it has the output's own shape. Where the op is an ArgMax, a
weighted mean takes its place: the Nth class's score has the weight sin(N), so that two swapped classes show too.
"""

from __future__ import annotations

from collections.abc import Sequence

import onnx

from onnx_rnn.gate.layers.saturating_ops import ACTIVATIONS, DECISIONS, HeadOps, Skipped
from onnx_rnn.onnx_file.nodes import attribute, opset_of, optional

_MOVES = ("Identity", "Reshape", "Squeeze", "Unsqueeze", "Flatten", "Transpose", "Slice", "Gather", "Concat")
_POOLS = ("ReduceMean", "ReduceMax", "ReduceSum")
_ARITHMETIC = ("Add", "Sub", "Mul", "Div")
_LOOKUP_INPUTS = {"Gather": 1, "Where": 2, **dict.fromkeys(("Identity", "Min", "Max", "Sub"), 0)}
"""The ops that we write a lookup in, with the input through which the ids reach each."""
_NOTHING = Skipped()
_FIRST_OPSET = 12


def add_heads(model: onnx.ModelProto, wanted: HeadOps) -> dict[str, str]:
    """Add the head of each output whose saturating ops are those `wanted`. Returns the new outputs' names."""
    names = {}
    for output in available_heads(model, wanted):
        builder = _HeadBuilder(model, f"{output}/head/")
        names[output] = builder.add("Identity", [builder.head(output)[0]])
        model.graph.node.extend(builder.nodes)
        model.graph.output.append(onnx.ValueInfoProto(name=names[output]))
    return names


def available_heads(model: onnx.ModelProto, wanted: HeadOps) -> HeadOps:
    """Those of the wanted heads for which the model's outputs end in the same ops."""
    builder = _HeadBuilder(model, "")
    if builder.opset < _FIRST_OPSET:
        return {}
    return {output: ops for output, ops in wanted.items() if ops and builder.head(output)[1] == set(ops)}


def head_ops_of(model: onnx.ModelProto) -> dict[str, list[str]]:
    """The saturating ops that each output ends in, for the outputs that end in any."""
    builder = _HeadBuilder(model, "")
    found = {output.name: sorted(builder.head(output.name)[1]) for output in model.graph.output}
    return {name: ops for name, ops in found.items() if ops and builder.opset >= _FIRST_OPSET}


class _HeadBuilder:
    def __init__(self, model: onnx.ModelProto, prefix: str) -> None:
        self._makers = {name: node for node in model.graph.node for name in node.output}
        self.opset = opset_of(model)
        self._stored_types = {tensor.name: tensor.data_type for tensor in model.graph.initializer}
        outputs = model.graph.output
        self._strings = {value.name for value in outputs if value.type.tensor_type.elem_type == onnx.TensorProto.STRING}
        self._prefix = prefix
        self.nodes: list[onnx.NodeProto] = []

    def add(self, op: str, inputs: Sequence[str], **attributes: object) -> str:
        self.nodes.append(onnx.helper.make_node(op, inputs, [f"{self._prefix}{len(self.nodes)}"]))
        self.nodes[-1].attribute.extend(onnx.helper.make_attribute(*item) for item in attributes.items())
        return str(self.nodes[-1].output[0])

    def _as_float(self, tensor: str) -> str:
        return self.add("Cast", [tensor], to=onnx.TensorProto.FLOAT)

    def head(self, output: str) -> tuple[str, Skipped]:
        """That of an output of strings is the head of the ids that they were looked up by."""
        tensor, seen = output, set[str]()
        while output in self._strings and (node := self._makers.get(tensor)) and node.op_type in _LOOKUP_INPUTS:
            if tensor in seen:  # a damaged file
                break
            seen.add(tensor)
            tensor = optional(node.input, _LOOKUP_INPUTS[node.op_type])
        return self.unsaturated(tensor)

    def unsaturated(self, tensor: str) -> tuple[str, Skipped]:
        """The tensor in float32 as it would be without its last saturating ops, and those ops."""
        node = self._makers.get(tensor)
        if node is None or not self._may_lead_to_head(node):
            return self._as_float(tensor), _NOTHING
        if node.op_type in ACTIVATIONS:
            return self._as_float(node.input[0]), Skipped([node.op_type])
        sources = node.input if node.op_type == "Concat" else node.input[:1]
        if node.op_type in DECISIONS and sources[0] in self._stored_types:  # as in 0.5 < y
            sources = node.input[-1:]
        before = [self.unsaturated(source) for source in sources]
        inputs, skipped = [name for name, _ in before], _NOTHING.union(*(ops for _, ops in before))
        if node.op_type in DECISIONS:
            return self._in_place_of_decision(node, inputs[0]), skipped | {DECISIONS[node.op_type]}
        if not skipped:
            return self._as_float(tensor), _NOTHING
        if node.op_type == "Cast":
            return inputs[0], skipped
        attributes = {item.name: onnx.helper.get_attribute_value(item) for item in node.attribute}
        return self.add(node.op_type, [*inputs, *node.input[len(inputs) :]], **attributes), skipped

    def _may_lead_to_head(self, node: onnx.NodeProto) -> bool:
        if node.op_type in _ARITHMETIC:
            return self._stored_types.get(node.input[1]) == onnx.TensorProto.FLOAT
        return node.op_type in (*ACTIVATIONS, *DECISIONS, *_MOVES, *_POOLS, "Cast")

    def _in_place_of_decision(self, node: onnx.NodeProto, scores: str) -> str:
        if not node.op_type.startswith("Arg"):
            return scores
        axes, keepdims = [attribute(node, "axis", 0)], attribute(node, "keepdims", 1)
        one, axis = self.add("Constant", [], value_float=1.0), self.add("Constant", [], value_int=axes[0])
        positions = self.add("CumSum", [self.add("Expand", [one, self.add("Shape", [scores])]), axis])
        scores = self.add("Mul", [scores, self.add("Sin", [positions])])
        if self.opset < 18:
            return self.add("ReduceMean", [scores], axes=axes, keepdims=keepdims)
        return self.add("ReduceMean", [scores, self.add("Constant", [], value_ints=axes)], keepdims=keepdims)
