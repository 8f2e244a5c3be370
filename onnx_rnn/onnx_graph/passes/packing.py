"""Move less data when packing masked sequences. `../masks.py` explains packing."""

from __future__ import annotations

import onnx_ir as ir

from onnx_rnn.onnx_graph.builder import Builder
from onnx_rnn.onnx_graph.masks import PACK, UNPACK, move
from onnx_rnn.onnx_graph.passes.rules import (
    again,
    has_one_reader,
    is_along_features,
    is_embedding,
    only_for,
    operand,
    sequence_inputs,
)
from onnx_rnn.onnx_graph.sizes import Sizes

_DEEPEST = 32


def stay_packed(node: ir.Node, builder: Builder, sizes: Sizes) -> ir.Value | None:
    """Keep a sequence packed from one masked layer to the next, and pack ids instead of their embeddings.

        Pack(Dense(Unpack(y)))  ->  Dense(y)
        Pack(table[ids])        ->  table[Pack(ids)]

    It applies if the mask is the same, and each op in between treats every step by itself and has one reader.
    """
    if node.op_type != PACK or not node.attributes.get_int("size"):
        return None
    sequence, mask = operand(node), operand(node, 1)
    return _packed(sequence, mask, builder, sizes) if _can_pack(sequence, mask, sizes, _DEEPEST) else None


def _can_pack(value: ir.Value, mask: ir.Value, sizes: Sizes, depth: int) -> bool:
    source = value.producer()
    if source is None or depth < 0 or sizes.rank(value) != 3:
        return False
    if source.op_type == UNPACK:
        return source.inputs[1] is mask
    if not has_one_reader(value):
        return False
    if is_embedding(source, sizes):  # ids that merely broadcast against the mask cannot be moved by it
        return sizes.shape(source.inputs[1]) == sizes.shape(mask)
    sequences = sequence_inputs(source, sizes).values()
    return is_along_features(source, sizes) and all(_can_pack(item, mask, sizes, depth - 1) for item in sequences)


def _packed(value: ir.Value, mask: ir.Value, builder: Builder, sizes: Sizes) -> ir.Value:
    source = value.producer()
    assert source is not None
    if source.op_type == UNPACK:
        return operand(source)
    if is_embedding(source, sizes):
        return again(builder, source, [source.inputs[0], move(builder, PACK, source.inputs[1], mask, size=0)])
    inputs = list(source.inputs)
    for position, sequence in sequence_inputs(source, sizes).items():
        inputs[position] = _packed(sequence, mask, builder, sizes)
    return again(builder, source, inputs)


def unpack_together(node: ir.Node, builder: Builder, sizes: Sizes) -> ir.Value | None:
    """Write `Concat(Unpack(a), Unpack(b))` as `Unpack(Concat(a, b))`, as for the halves of a bidirectional layer.

    It applies if all parts have the same mask and give zeros at padded steps. Parts that repeat an output differ by
    direction, and stay apart.
    """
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
