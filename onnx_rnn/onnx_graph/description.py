"""List which layer of the source became which node, for the file's metadata."""

from __future__ import annotations

import onnx_ir as ir

from onnx_rnn.onnx_file.metadata import Layer
from onnx_rnn.onnx_file.nodes import RECURRENT_OPS
from onnx_rnn.onnx_graph.naming import WEIGHT_INPUTS
from onnx_rnn.recurrence.value import DEFAULT_ACTIVATIONS, Recurrence


def describe_layers(graph: ir.Graph) -> list[Layer]:
    layers = []
    for node in graph.all_nodes():
        name = node.name or ""
        if loop := node.meta.get("loop"):
            layers.append(Layer(loop.name, "loop", node.op_type, name, reason=loop.reason))
        elif node.op_type in RECURRENT_OPS and "recurrences" not in node.meta:  # another exporter's, and unusual
            layers.append(Layer(name, node.op_type, node.op_type, name))
        for direction, recurrence in enumerate(node.meta.get("recurrences", ())):
            details = _describe(recurrence), recurrence.cell.obstacle, weight_names(node)
            layers.append(Layer(recurrence.name, recurrence.origin, node.op_type, name, direction, *details))
    return layers


def weight_names(node: ir.Node) -> dict[str, str]:
    inputs = enumerate(node.inputs) if node.op_type in RECURRENT_OPS else ()
    return {
        WEIGHT_INPUTS[position]: value.name or "" for position, value in inputs if value and position in WEIGHT_INPUTS
    }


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
