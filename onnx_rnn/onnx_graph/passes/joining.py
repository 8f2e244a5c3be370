"""Put the two directions of a bidirectional node side by side with one copy of the data instead of two.

Concat(Y[:, 0], Y[:, 1])  ->  Reshape(Transpose(Y))
"""

from __future__ import annotations

import onnx_ir as ir

from onnx_rnn.onnx_graph.builder import Builder
from onnx_rnn.onnx_graph.passes.last_step import direction_of
from onnx_rnn.onnx_graph.passes.rules import only_for
from onnx_rnn.onnx_graph.sizes import Sizes


def join_batch_first(node: ir.Node, builder: Builder, sizes: Sizes) -> ir.Value | None:
    """Join the directions of Y and make the result batch-first, with one Transpose for both.

    It applies to a swap of time and batch that is the only reader of a Concat that `join_directions` would replace.
    """
    is_swap = node.op_type == "Transpose" and list(node.attributes.get_ints("perm", ())) == [1, 0, 2]
    concat = only_for(node.inputs[0], "Concat") if is_swap else None
    return _joined(concat, 0, [2, 0, 1, 3], builder, sizes) if concat else None


def join_directions(node: ir.Node, builder: Builder, sizes: Sizes) -> ir.Value | None:
    """Replace a Concat of the forward and the backward half of Y, Y_h or Y_c.

    It applies if both halves come from one node, forward first, and are joined along the features.
    """
    if node.op_type != "Concat":
        return None
    orders = ([0, 2, 1, 3], [1, 0, 2], [1, 0, 2])  # of Y, Y_h and Y_c
    return next(filter(None, (_joined(node, i, order, builder, sizes) for i, order in enumerate(orders))), None)


def _joined(concat: ir.Node, output: int, order: list[int], builder: Builder, sizes: Sizes) -> ir.Value | None:
    halves = [direction_of(value, output, sizes) for value in concat.inputs]
    if not halves[0] or halves != [(layer := halves[0][0], 0), (layer, 1)]:
        return None
    if concat.attributes.get_int("axis") not in (-1, len(order) - 2):
        return None
    target = [*[0] * (len(order) - 2), 2 * layer.attributes.get_int("hidden_size", 0)]
    return builder.op("Reshape", builder.op("Transpose", layer.outputs[output], perm=order), target)
