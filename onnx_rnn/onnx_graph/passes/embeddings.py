"""Write an Embedding layer as one Gather."""

from __future__ import annotations

import onnx_ir as ir

from onnx_rnn.onnx_graph.builder import Builder, constant_of
from onnx_rnn.onnx_graph.passes.rules import again, as_choice, is_embedding, made_by, operand
from onnx_rnn.onnx_graph.sizes import Sizes


def skip_wrapping(node: ir.Node, builder: Builder, sizes: Sizes) -> ir.Value | None:
    """Write `table[where(ids < 0, ids + rows, ids)]`, which is what Keras 3 computes, as `table[ids]`.

    Gather counts a negative id from the end by itself. It applies if the table is a constant matrix of that many rows.
    """
    choice = as_choice(operand(node, 1)) if is_embedding(node, sizes) else None
    if choice is None:
        return None
    condition, wrapped, ids = choice
    less, add = made_by(condition, "Less"), made_by(wrapped, "Add")
    if less is None or add is None or add.inputs[0] is not ids:
        return None
    cast = made_by(less.inputs[0], "Cast")
    compared = cast.inputs[0] if cast and cast.attributes.get_int("to") == ir.DataType.FLOAT else None
    rows = (sizes.shape(node.inputs[0]) or ())[0].factor
    if ids not in (less.inputs[0], compared) or not (_is(less.inputs[1], 0) and _is(add.inputs[1], rows)):
        return None
    return again(builder, node, [node.inputs[0], ids])


def _is(value: ir.Value | None, number: int) -> bool:
    array = constant_of(value)
    return array is not None and array.ndim == 0 and bool(array == number)
