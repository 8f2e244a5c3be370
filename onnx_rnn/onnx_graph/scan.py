"""Write an LSTM that ONNX has no node for, with a projection or a clipped cell state, as an exact Scan."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from onnx_rnn.core.array import Array
from onnx_rnn.onnx_graph.builder import Builder, replace
from onnx_rnn.onnx_graph.sites import Site
from onnx_rnn.recurrence import layouts
from onnx_rnn.recurrence.value import Cell

_FLOAT = ir.DataType.FLOAT


def write_scan(graph: ir.Graph, site: Site) -> None:
    recurrence, cell = site.recurrence, site.recurrence.cell
    builder, dtype = Builder(graph, recurrence.name), site.x.dtype or _FLOAT
    op, x = builder.op, builder.cast(site.x, _FLOAT)
    weights = layouts.to_onnx([cell])
    bias = np.add(*np.split(weights.b[0], 2))
    scanned = [op("Add", op("MatMul", x, _single(weights.w[0].T)), _single(bias))]  # for all steps at once
    if (padding := site.padding) is not None:
        if recurrence.padding == "lengths":
            padding = op(
                "Less", op("Unsqueeze", builder.positions(x, 0), [1]), builder.cast(padding, ir.DataType.INT64)
            )
        scanned.append(op("Unsqueeze", padding, [2]))
    batch = op("Unsqueeze", builder.size(x, 1), [0])
    initial = [
        builder.cast(state, _FLOAT) if state else op("ConstantOfShape", op("Concat", batch, [size], axis=0))
        for state, size in zip(site.initial, cell.state_sizes, strict=True)
    ]
    node = builder.node(
        "Scan",
        [*initial, *scanned],
        3,
        body=_step(cell, weights.r[0].T, is_padded=padding is not None),
        num_scan_inputs=len(scanned),
        scan_input_directions=[int(recurrence.reverse)] * len(scanned),
        scan_output_directions=[int(recurrence.reverse)],
    )
    node.name, node.meta["recurrences"] = recurrence.name, [recurrence]
    for old, new in zip(site.node.outputs, (node.outputs[2], *node.outputs[:2]), strict=True):
        new.dtype = _FLOAT
        replace(old, builder.cast(new, dtype))
    graph.remove(site.node, safe=True)


def _single(array: Array | float) -> Array:
    return np.asarray(array, np.float32)


def _step(cell: Cell, recurrent: Array, is_padded: bool) -> ir.Graph:
    def matrix(name: str, width: int, dtype: ir.DataType = _FLOAT) -> ir.Value:
        return ir.Value(name=name, type=ir.TensorType(dtype), shape=ir.Shape([None, width]))

    h, c, from_input = matrix("h", cell.state_sizes[0]), matrix("c", cell.width), matrix("from_input", 4 * cell.width)
    real = matrix("real", 1, ir.DataType.BOOL)
    body = ir.Graph([h, c, from_input, *([real] if is_padded else [])], [], nodes=[], name="step")
    builder = Builder(body, "step")
    op = builder.op
    sums = builder.node(
        "Split", [op("Add", from_input, op("MatMul", h, _single(recurrent))), [cell.width] * 4], 4, axis=1
    )
    by_gate = dict(zip(layouts.ONNX["LSTM"], sums.outputs, strict=True))

    def gate(name: str, seen: ir.Value) -> ir.Value:
        peephole = cell.gates[name].peephole
        return op(
            "Sigmoid",
            by_gate[name] if peephole is None else op("Add", by_gate[name], op("Mul", seen, _single(peephole))),
        )

    new_c = op("Add", op("Mul", gate("forget", c), c), op("Mul", gate("input", c), op("Tanh", by_gate["candidate"])))
    if cell.cell_clip is not None:
        new_c = op("Clip", new_c, _single(-cell.cell_clip), _single(cell.cell_clip))
    new_h = op("Mul", gate("output", new_c), op("Tanh", new_c))
    if cell.projection is not None:
        new_h = op("MatMul", new_h, _single(cell.projection))
    if is_padded:
        outputs = [op("Where", real, new, old) for new, old in ((new_h, h), (new_c, c), (new_h, _single(0)))]
    else:
        outputs = [new_h, new_c, op("Identity", new_h)]
    for output, like in zip(outputs, (h, c, h), strict=True):
        output.type, output.shape = like.type, like.shape
    body.outputs.extend(outputs)
    return body
