"""Read the recurrent layers of a source, in the directions and pairs that `convert` gives them."""

from __future__ import annotations

from onnx_rnn.errors import RefusedError
from onnx_rnn.export.graphs import convert_graph
from onnx_rnn.inventory.layers import FoundLayer, with_unique_names
from onnx_rnn.lift.stand_ins import LOOP, RECURRENCE
from onnx_rnn.pipeline.branches import Branches
from onnx_rnn.recurrence.value import Recurrence
from onnx_rnn.sources.keras.model import KerasModel

OPSET = 17


def source_layers(branches: Branches) -> list[FoundLayer]:
    lifted = branches.lifted
    try:
        # Only the export sees that a cell between two reversals runs backwards.
        graph = convert_graph(lifted.copy(), OPSET)
        graph.sort()
        found = [
            (node.name or "", node.meta.get("recurrences") or node.meta["loop"])
            for node in graph.all_nodes()
            if "recurrences" in node.meta or "loop" in node.meta
        ]
    except RefusedError:
        branches.notes.add(
            "warning", "The model does not export to ONNX, so a layer that reads a reversed input is listed as forward."
        )
        nodes = lifted.with_op(RECURRENCE, LOOP)
        found = [(node.value.name, [node.value] if node.op == RECURRENCE else node.value) for node in nodes]
    return with_unique_names(
        FoundLayer(name, what[0].origin, tuple(what), layout=_layout(branches, what[0]))
        if isinstance(what, list | tuple)
        else FoundLayer(name, "loop", reason=what.reason)
        for name, what in found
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
