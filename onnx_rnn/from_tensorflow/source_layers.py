"""Read the recurrent layers of a source, in the directions and pairs that `convert` gives them."""

from __future__ import annotations

from typing import Any

import onnx_ir as ir

from onnx_rnn.core.errors import RefusedError
from onnx_rnn.from_tensorflow.branches import Branches
from onnx_rnn.from_tensorflow.keras.model import KerasModel
from onnx_rnn.from_tensorflow.lift.stand_ins import LOOP, KeptLoop
from onnx_rnn.from_tensorflow.to_onnx.graphs import convert_graph
from onnx_rnn.onnx_graph.sites import RECURRENCE
from onnx_rnn.recurrence.layers import FoundLayer, with_unique_names
from onnx_rnn.recurrence.value import Recurrence

OPSET = 17


def source_layers(branches: Branches) -> list[FoundLayer]:
    lifted = branches.lifted
    try:
        graph = convert_graph(lifted.copy(), OPSET)  # only this sees that a cell between two reversals runs backwards
    except RefusedError:
        branches.notes.add(
            "warning", "The model does not export to ONNX, so a layer that reads a reversed input is listed as forward."
        )
        nodes = lifted.with_op(RECURRENCE, LOOP)
        return _found([(n.value.name, [n.value] if n.op == RECURRENCE else n.value) for n in nodes], branches)
    graph.sort()
    return exported_layers(graph, branches)


def exported_layers(graph: ir.Graph, branches: Branches) -> list[FoundLayer]:
    marked = ((node.name or "", node.meta.get("recurrences") or node.meta.get("loop")) for node in graph.all_nodes())
    return _found([(name, what) for name, what in marked if what], branches)


def _found(named: list[tuple[str, Any]], branches: Branches) -> list[FoundLayer]:
    """Each name goes with a kept loop, or with one or two recurrences."""
    return with_unique_names(
        FoundLayer(name, "loop", reason=what.reason)
        if isinstance(what, KeptLoop)
        else FoundLayer(name, what[0].origin, tuple(what), layout=_layout(branches, what[0]))
        for name, what in named
    )


def _layout(branches: Branches, recurrence: Recurrence) -> str:
    model = branches.source.model
    if not isinstance(model, KerasModel):
        return "cudnn" if "cudnn" in recurrence.origin.lower() else "graph"
    path = recurrence.name.partition("#")[0]
    for visit in model.recurrent_layers():
        if visit.path == path:
            arrays = model.stored.get(id(visit.layer)) or (
                visit.layer.get_weights() if model.is_cudnn(visit.layer) else []
            )
            if len(arrays) > 3:
                return "keras 1"
            if len(arrays) == 3 and arrays[2].shape == (2 * arrays[0].shape[1],):
                return "keras-cudnn"
    return "keras"
