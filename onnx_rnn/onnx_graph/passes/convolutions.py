"""Write a Conv1D layer as one Conv node.

TensorFlow pads the input, adds an axis of size 1, runs a two-dimensional convolution, and removes the axis again.
"""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from onnx_rnn.onnx_graph.builder import Builder, constant_of
from onnx_rnn.onnx_graph.passes.rules import again, axes_of, made_by, only_for, operand, optional
from onnx_rnn.onnx_graph.sizes import Sizes, convolution_windows
from onnx_rnn.onnx_graph.views import transposed, untransposed


def drop_unit_height(node: ir.Node, builder: Builder, sizes: Sizes) -> ir.Value | None:
    """Make a two-dimensional Conv one-dimensional: `Conv(Unsqueeze(x))` becomes `Unsqueeze(Conv(x))`.

    It applies if the kernel is constant and 1 high, and the height is an axis that was just added and is not padded.
    """
    windows = convolution_windows(node, sizes.shape(node.inputs[1])) if node.op_type == "Conv" else None
    if not windows or len(windows) != 2 or windows[0][:3] != (0, 0, 0):
        return None
    kernel = constant_of(node.inputs[1])
    if kernel is None or (x := _without_unit_axis(operand(node), 2, 4, builder)) is None:
        return None
    lists = {
        name: list(item.as_ints()[1::2]) for name, item in node.attributes.items() if item.type == ir.AttributeType.INTS
    }
    narrow = again(builder, node, [x, builder.constant(kernel[:, :, 0]), *node.inputs[2:]], **lists)
    return builder.op("Unsqueeze", narrow, [2])


def cancel_unit_axis(node: ir.Node, builder: Builder, sizes: Sizes) -> ir.Value | None:
    """Cancel a Squeeze against the Unsqueeze that added its axis.

    It applies to a single axis, and only if nothing but transposes lie between the two.
    """
    if node.op_type != "Squeeze" or not (rank := sizes.rank(node.inputs[0])):
        return None
    axes = axes_of(node, rank)
    return _without_unit_axis(operand(node), axes[0], rank, builder) if axes and len(axes) == 1 else None


def _without_unit_axis(value: ir.Value, axis: int, rank: int, builder: Builder) -> ir.Value | None:
    root, order = untransposed(value)
    order, widening = order or tuple(range(rank)), made_by(root, "Unsqueeze")
    if widening is None or axes_of(widening, rank) != [unit := order[axis]]:
        return None
    rest = tuple(other - (other > unit) for other in order if other != unit)
    return transposed(builder, operand(widening), None if rest == tuple(range(rank - 1)) else rest)


def absorb_padding(node: ir.Node, builder: Builder, sizes: Sizes) -> ir.Value | None:
    """Move a Pad into the `pads` of the Conv that reads it, directly or through transposes.

    It applies to constant amounts of zeros on the spatial axes. It does not apply if something else reads the Pad, or
    if the Conv pads by a SAME mode.
    """
    if node.op_type != "Conv" or node.attributes.get_string("auto_pad", "NOTSET").startswith("SAME"):
        return None
    root, order = untransposed(operand(node))
    pad = only_for(root, "Pad")
    if pad is None or pad.attributes.get_string("mode", "constant") != "constant" or optional(pad, 3):
        return None
    amounts, filling = constant_of(pad.inputs[1]), constant_of(optional(pad, 2))
    if amounts is None or (optional(pad, 2) and (filling is None or filling.any())):
        return None
    amounts = amounts.reshape(2, -1)[:, list(order) if order else slice(None)]
    if amounts[:, :2].any() or (amounts < 0).any():
        return None
    pads = amounts[:, 2:].ravel() + np.asarray(node.attributes.get_ints("pads", [0]))
    x = transposed(builder, operand(pad), order)
    return again(builder, node, [x, *node.inputs[1:]], pads=pads.tolist(), auto_pad="NOTSET")
