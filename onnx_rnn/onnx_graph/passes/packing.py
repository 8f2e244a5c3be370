"""Stay packed from one masked layer to the next, and pack ids in place of their embeddings."""

from __future__ import annotations

import onnx_ir as ir

from onnx_rnn.onnx_graph.builder import Builder
from onnx_rnn.onnx_graph.masks import PACK, UNPACK, move
from onnx_rnn.onnx_graph.passes.rules import (
    again,
    has_one_reader,
    is_along_features,
    is_embedding,
    is_parameter,
    only_for,
    operand,
)
from onnx_rnn.onnx_graph.sizes import Sizes

_DEEPEST = 32


def stay_packed(node: ir.Node, builder: Builder, sizes: Sizes) -> ir.Value | None:
    if node.op_type != PACK or not node.attributes.get_int("size"):
        return None
    mask = operand(node, 1)

    def can_pack(value: ir.Value, depth: int) -> bool:
        source = value.producer()
        if source is None or depth > _DEEPEST or sizes.rank(value) != 3:
            return False
        if source.op_type == UNPACK:
            return source.inputs[1] is mask
        if not has_one_reader(value):
            return False
        if is_embedding(source, sizes):  # ids that merely broadcast against the mask cannot be moved by it
            return sizes.shape(source.inputs[1]) == sizes.shape(mask)
        sequences = [operand(source, i) for i in range(len(source.inputs)) if not is_parameter(source, i, sizes)]
        return is_along_features(source, sizes) and all(can_pack(item, depth + 1) for item in sequences)

    def packed(value: ir.Value) -> ir.Value:
        source = value.producer()
        assert source is not None
        if source.op_type == UNPACK:
            return operand(source)
        if is_embedding(source, sizes):
            return again(builder, source, [source.inputs[0], move(builder, PACK, source.inputs[1], mask, size=0)])
        inputs = [
            item if is_parameter(source, i, sizes) else packed(operand(source, i))
            for i, item in enumerate(source.inputs)
        ]
        return again(builder, source, inputs)

    return packed(operand(node)) if can_pack(operand(node), 0) else None


def unpack_together(node: ir.Node, builder: Builder, sizes: Sizes) -> ir.Value | None:
    """Directions that give zeros at padded steps move back alike, so they can be joined first."""
    if node.op_type != "Concat" or node.attributes.get_int("axis") not in (2, -1):
        return None
    parts = [
        part for value in node.inputs if (part := only_for(value, UNPACK)) and not part.attributes.get_int("repeat")
    ]
    if len(parts) < len(node.inputs) or len({part.inputs[1] for part in parts}) > 1:
        return None
    size = sum(part.attributes.get_int("size", 0) for part in parts)
    joined = again(builder, node, [part.inputs[0] for part in parts])
    return again(builder, parts[0], [joined, parts[0].inputs[1]], size=size)
