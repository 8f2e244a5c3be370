"""Write layer normalisation as means along the features.

Those work in either order of batch and time, so the transposes round a LayerNormalization layer can then go.
"""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from onnx_rnn.onnx_graph.builder import Builder, constant_of
from onnx_rnn.onnx_graph.passes.reshapes import reshaped
from onnx_rnn.onnx_graph.passes.rules import axes_of, is_filled_with, made_by, operand
from onnx_rnn.onnx_graph.sizes import ONE, Sizes, product

_REDUCTIONS = {"GlobalAveragePool": "ReduceMean", "GlobalMaxPool": "ReduceMax"}


def pool_as_reduction(node: ir.Node, builder: Builder, sizes: Sizes) -> ir.Value | None:
    """Write GlobalAveragePool or GlobalMaxPool as a reduction along the last axis.

    tf2onnx mistakes such a reduction for the pooling of an image. It applies only to an input with three axes.
    """
    if node.op_type not in _REDUCTIONS or sizes.rank(node.inputs[0]) != 3:
        return None
    return _reduced(_REDUCTIONS[node.op_type], operand(node), [-1], builder, sizes)


def unfuse_layer_norm(node: ir.Node, builder: Builder, sizes: Sizes) -> ir.Value | None:
    """Write Keras 2's fused layer norm as `(x - mean) / sqrt(variance + epsilon)`.

    Keras 2 reshapes x so that each vector is one channel of an image, runs a batch norm in training mode, and reshapes
    back. It does not apply to a batch norm that has a scale, a shift or stored statistics.
    """
    norm = made_by(node.inputs[0], "BatchNormalization") if node.op_type == "Reshape" else None
    folding = norm and made_by(norm.inputs[0], "Reshape")
    if not norm or not folding or not is_filled_with(operand(norm, 1), 1) or not is_filled_with(operand(norm, 2), 0):
        return None
    x, image = operand(folding), folding.outputs[0]
    shape, folded, after = sizes.shape(x), sizes.shape(image), sizes.shape(node.outputs[0])
    if not shape or not after or not folded or len(folded) != 4 or (folded[0], folded[3]) != (ONE, ONE):
        return None
    axes = next(
        (list(range(first, 0)) for first in range(-1, -len(shape), -1) if product(shape[first:]) == folded[2]), []
    )
    if not axes or (count := _divisor_of_variance(norm, image)) is None:
        return None
    op = builder.op
    centred = op("Sub", x, _reduced("ReduceMean", x, axes, builder, sizes))
    variance = op("Div", op("ReduceSum", op("Mul", centred, centred), axes), count)
    epsilon = np.asarray(norm.attributes.get_float("epsilon", 1e-5), (count.dtype or ir.DataType.FLOAT).numpy())
    return reshaped(op("Div", centred, op("Sqrt", op("Add", variance, epsilon))), shape, after, builder, sizes)


def _divisor_of_variance(norm: ir.Node, image: ir.Value) -> ir.Value | None:
    """None unless the norm's mean and variance are those of each channel of the image itself."""
    squeezed, quotient = made_by(norm.inputs[3], "Squeeze"), made_by(norm.inputs[4], "Div")
    mean = squeezed and made_by(squeezed.inputs[0], "ReduceMean")
    squares = quotient and made_by(quotient.inputs[0], "ReduceSumSquare")
    centred = squares and made_by(squares.inputs[0], "Sub")
    if not (mean and quotient and squares and centred) or any(axes_of(n, 4) != [0, 2, 3] for n in (mean, squares)):
        return None
    count = constant_of(quotient.inputs[1])
    is_own = mean.inputs[0] is image and tuple(centred.inputs) == (image, mean.outputs[0])
    return quotient.inputs[1] if is_own and count is not None and count.size == 1 and count.ndim <= 1 else None


def _reduced(op: str, value: ir.Value, axes: list[int], builder: Builder, sizes: Sizes) -> ir.Value:
    return builder.op(op, value, axes) if sizes.opset >= 18 else builder.op(op, value, axes=axes)
