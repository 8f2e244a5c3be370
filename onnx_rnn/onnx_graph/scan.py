"""Write an LSTM with a projection or a clipped cell state as a `Scan`, since ONNX's LSTM node has neither.

The Scan reads h, c, the input's part of the gates for each step and, if there is padding, the mask.
It gives the final h, the final c, and y.
"""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from onnx_rnn.core.array import Array
from onnx_rnn.onnx_graph.builder import Builder
from onnx_rnn.onnx_graph.sites import Site
from onnx_rnn.recurrence import layouts
from onnx_rnn.recurrence.value import Activation, Cell, Recurrence

_FLOAT = ir.DataType.FLOAT


def write_scan(graph: ir.Graph, site: Site) -> None:
    """Replace the stand-in by a Scan. The node's `meta["recurrences"]` holds the recurrence."""
    recurrence, cell = site.recurrence, site.recurrence.cell
    builder = Builder(graph, recurrence.name)
    op, x = builder.op, builder.cast(site.x, _FLOAT)
    weights = layouts.to_onnx([cell])
    bias = np.add(*np.split(weights.b[0], 2))
    from_input = op("Add", op("MatMul", x, _single(weights.w[0].T)), _single(bias))  # for all steps at once
    mask = _mask(builder, site, x)
    scanned = [from_input, mask] if mask else [from_input]
    batch = op("Unsqueeze", builder.size(x, 1), [0])
    initial = [
        builder.cast(state, _FLOAT) if state else op("ConstantOfShape", op("Concat", batch, [size], axis=0))
        for state, size in zip(site.initial, cell.state_sizes, strict=True)
    ]
    node = builder.node(
        "Scan",
        [*initial, *scanned],
        3,
        body=_body(recurrence, weights.r[0].T, is_padded=mask is not None),
        num_scan_inputs=len(scanned),
        scan_input_directions=[int(recurrence.reverse)] * len(scanned),
        scan_output_directions=[int(recurrence.reverse)],
    )
    node.name, node.meta["recurrences"] = recurrence.name, [recurrence]
    last_h, last_c, y = node.outputs
    if mask and site.initial[0] and recurrence.repeats_output and not recurrence.outputs_initial_state:
        # The body repeats h, which is the initial state until the first real step.
        real_steps = op("CumSum", builder.cast(mask, _FLOAT), np.asarray(0), reverse=int(recurrence.reverse))
        y = op("Where", op("Greater", real_steps, _single(0)), y, _single(0))
    site.replace_by(builder, [y, last_h, last_c])


def _single(array: Array | float) -> Array:
    return np.asarray(array, np.float32)


def _mask(builder: Builder, site: Site, x: ir.Value) -> ir.Value | None:
    """Which steps are real, as [time, batch, 1]. None if there is no padding."""
    if (padding := site.padding) is None:
        return None
    if site.recurrence.padding == "lengths":
        times = builder.op("Unsqueeze", builder.positions(x, 0), [1])
        padding = builder.op("Less", times, builder.cast(padding, ir.DataType.INT64))
    return builder.op("Unsqueeze", padding, [2])


def _body(recurrence: Recurrence, recurrent: Array, is_padded: bool) -> ir.Graph:
    def matrix(name: str, width: int, dtype: ir.DataType = _FLOAT) -> ir.Value:
        return ir.Value(name=name, type=ir.TensorType(dtype), shape=ir.Shape([None, width]))

    cell = recurrence.cell
    h, c, from_input = matrix("h", cell.state_sizes[0]), matrix("c", cell.width), matrix("from_input", 4 * cell.width)
    real = matrix("real", 1, ir.DataType.BOOL)
    body = ir.Graph([h, c, from_input, *([real] if is_padded else [])], [], nodes=[], name="step")
    builder = Builder(body, "step")
    op = builder.op
    new_h, new_c = _lstm_step(builder, cell, op("Add", from_input, op("MatMul", h, _single(recurrent))), c)
    if is_padded:
        padded_output = h if recurrence.repeats_output else _single(0)
        outputs = [op("Where", real, new_h, h), op("Where", real, new_c, c), op("Where", real, new_h, padded_output)]
    else:
        outputs = [new_h, new_c, op("Identity", new_h)]
    for output, like in zip(outputs, (h, c, h), strict=True):
        output.type, output.shape = like.type, like.shape
    body.outputs.extend(outputs)
    return body


def _lstm_step(builder: Builder, cell: Cell, sums: ir.Value, c: ir.Value) -> tuple[ir.Value, ir.Value]:
    """The new h and c. `sums` holds the four gates side by side, before their peepholes and activations."""
    op, (of_gates, of_candidate, of_state) = builder.op, cell.activations
    parts = builder.node("Split", [sums, [cell.width] * 4], 4, axis=1).outputs
    by_gate = dict(zip(layouts.ONNX["LSTM"], parts, strict=True))

    def gate(name: str, state: ir.Value) -> ir.Value:
        total = by_gate[name]
        if (peephole := cell.gates[name].peephole) is not None:
            total = op("Add", total, op("Mul", state, _single(peephole)))
        return _activate(builder, of_gates, total)

    kept = op("Mul", gate("forget", c), c)
    new_c = op("Add", kept, op("Mul", gate("input", c), _activate(builder, of_candidate, by_gate["candidate"])))
    if cell.cell_clip is not None:
        new_c = op("Clip", new_c, _single(-cell.cell_clip), _single(cell.cell_clip))
    new_h = op("Mul", gate("output", new_c), _activate(builder, of_state, new_c))
    if cell.projection is not None:
        new_h = op("MatMul", new_h, _single(cell.projection))
    return new_h, new_c


def _activate(builder: Builder, activation: Activation, x: ir.Value) -> ir.Value:
    """Apply an activation. Each is an ONNX op of the same name, except Affine and ScaledTanh."""
    op, alpha, beta = builder.op, _single(activation.alpha or 0), _single(activation.beta or 0)
    if activation.name == "Affine":
        return op("Add", op("Mul", x, alpha), beta)
    if activation.name == "ScaledTanh":
        return op("Mul", op("Tanh", op("Mul", x, beta)), alpha)
    parameters = {"alpha": activation.alpha, "beta": activation.beta}
    return op(activation.name, x, **{name: float(value) for name, value in parameters.items() if value is not None})
