"""Say which source layer became which node."""

from __future__ import annotations

import onnx_ir as ir

from onnx_rnn.onnx_file.metadata import Layer
from onnx_rnn.recurrence.value import DEFAULT_ACTIVATIONS, Recurrence


def describe_layers(graph: ir.Graph) -> list[Layer]:
    layers = []
    for node in graph.all_nodes():
        name = node.name or ""
        if loop := node.meta.get("loop"):
            layers.append(Layer(loop.name, "loop", node.op_type, name, reason=loop.reason))
        for direction, recurrence in enumerate(node.meta.get("recurrences", ())):
            reason = recurrence.cell.obstacle
            weights = [] if reason else zip("XWRB...P", node.inputs, strict=False)
            tensors = {label: value.name or "" for label, value in weights if label in "WRBP" and value is not None}
            layers.append(
                Layer(
                    recurrence.name,
                    recurrence.origin,
                    node.op_type,
                    name,
                    direction,
                    _describe(recurrence),
                    reason,
                    tensors,
                )
            )
    return layers


def _describe(recurrence: Recurrence) -> str:
    cell = recurrence.cell
    traits = {
        f"{cell.input_size} -> {cell.width}": True,
        "reverse": recurrence.reverse,
        "masked": recurrence.padding == "mask",
        "lengths": recurrence.padding == "lengths",
        "reset after" if cell.reset_after else "reset before": cell.kind == "GRU",
        "peepholes": cell.has_peepholes,
        " ".join(dict.fromkeys(map(str, cell.activations))): cell.activations != DEFAULT_ACTIVATIONS[cell.kind],
    }
    return ", ".join(trait for trait, applies in traits.items() if applies)
