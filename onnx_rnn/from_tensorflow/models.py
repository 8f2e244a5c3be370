"""Make the ONNX model for a source."""

from __future__ import annotations

import onnx_ir as ir

from onnx_rnn.core.errors import OnnxRnnError, RefusedError
from onnx_rnn.core.version import __version__
from onnx_rnn.from_tensorflow.branches import Branches
from onnx_rnn.from_tensorflow.streaming import state_adder
from onnx_rnn.from_tensorflow.to_onnx.model import build_model
from onnx_rnn.onnx_file import metadata
from onnx_rnn.onnx_file.metadata import Metadata
from onnx_rnn.onnx_graph.description import describe_layers
from onnx_rnn.onnx_graph.sites import RECURRENCE


def make_model(
    branches: Branches, opset: int, require_canonical: bool, streaming: bool = False
) -> tuple[ir.Model, Metadata]:
    lifted, original, notes = branches.lifted, branches.original, branches.notes
    if (list(lifted.inputs), list(lifted.outputs)) != (list(original.graph.inputs), list(original.graph.outputs)):
        raise OnnxRnnError("The two readings of the source disagree on its inputs or outputs.")
    model = build_model(
        lifted, original.specs, original.half_outputs, opset, state_adder(branches) if streaming else None
    )
    layers = describe_layers(model.graph)
    if require_canonical and (kept := [layer for layer in layers if layer.reason]):
        raise RefusedError(
            f"'{kept[0].name}' has no canonical node: {kept[0].reason}. "
            "Without --require-canonical it stays an exact loop."
        )
    if not layers:
        if require_canonical:
            raise RefusedError(
                "No recurrent layer was found. Without --require-canonical the model converts as plain ops."
            )
        notes.add("warning", "No recurrent layer was found, so the model is converted as plain ops.")
    if any(node.output_dtypes()[0].name == "float64" for node in lifted.with_op(RECURRENCE)):
        notes.add(
            "info", "The float64 recurrences run in float32 between casts, since ONNX Runtime has no other kernel."
        )
    for spec in original.specs:
        if (
            spec.batch_axis is not None
            and isinstance(size := spec.shape[spec.batch_axis], int)
            and size > 1
            and spec.time_axis is not None
        ):
            freed = ",".join("batch" if axis == spec.batch_axis else str(size) for axis, size in enumerate(spec.shape))
            notes.add(
                "info", f"The batch of '{spec.name}' is fixed at {size}. To free it, try --shape {spec.name}={freed}."
            )
            break
    preconditions = [note.text for note in notes if note.kind == "precondition"]
    described = Metadata(
        __version__,
        branches.source.sha256,
        layers,
        [*original.states, *model.meta["states"]],
        preconditions,
        streaming,
        [spec.name for spec in original.specs if spec.role == "lengths"],
    )
    model.metadata_props[metadata.KEY] = described.to_json()
    return model, described
