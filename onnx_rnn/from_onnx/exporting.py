"""Write an ONNX source out again: repaired if there is anything to do, and otherwise as it is."""

from __future__ import annotations

from pathlib import Path

import onnx

from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.notes import Notes
from onnx_rnn.core.option_table import DEFAULT_OPSET
from onnx_rnn.from_onnx.repairing import Repair
from onnx_rnn.gate.onnx_runner import runnable_specs
from onnx_rnn.onnx_file.file import OnnxFile
from onnx_rnn.onnx_file.metadata import FORMAT_VERSION, KEY, TRAITS_KEY, as_text
from onnx_rnn.onnx_file.nodes import opset_of
from onnx_rnn.onnx_file.targets import TARGETS
from onnx_rnn.onnx_file.vetting import external_files
from onnx_rnn.source.interface import Export
from onnx_rnn.source.writing import add_metadata, require_canonical_nodes, write_model


def export_onnx(
    file: OnnxFile, repair: Repair, sha256: str, path: Path, final_name: str, how: Export, notes: Notes
) -> None:
    specs, own_opset = runnable_specs(file), opset_of(file.proto)
    has_limits = any(TARGETS[name].limits for name in how.targets)
    is_asked = how.streaming or bool(how.keep) or has_limits or how.opset not in (DEFAULT_OPSET, own_opset)
    is_rewritten = repair.lifted.is_changed or is_asked or bool(external_files(file.proto, file.path))
    if not repair.lifted.is_changed:
        notes.add("info", f"The file has no loop that can become a recurrent node{'' if is_rewritten else _AS_IT_WAS}.")
    if is_rewritten:
        _refuse_finished(file)
        repair.finish(specs, how.streaming, how.keep)
        _note_frozen_inputs(file, notes)
        if own_opset > how.opset:
            notes.add("info", f"The file keeps its opset {own_opset}, since an opset cannot be lowered.")
    add_metadata(repair.model, specs, file.states, sha256, how.streaming, notes)
    if is_rewritten:
        write_model(repair.model, path, final_name, how, notes)
        return
    entries = {key: repair.model.metadata_props[key] for key in (KEY, TRAITS_KEY)}
    if file.metadata:
        entries = {KEY: as_text(file.metadata.model_copy(update={"source_sha256": sha256}))}
    if how.require_canonical:
        require_canonical_nodes(repair.model)
    copy = file.copy().proto
    onnx.helper.set_model_props(copy, {entry.key: entry.value for entry in copy.metadata_props} | entries)
    path.write_bytes(copy.SerializeToString())


_AS_IT_WAS = ", so its graph is left as it is"
_FIRST_IR_WITH_DEFAULTS = 4


def _note_frozen_inputs(file: OnnxFile, notes: Notes) -> None:
    stored = {tensor.name for tensor in file.proto.graph.initializer}
    defaults = [value.name for value in file.proto.graph.input if value.name in stored]
    if defaults and file.proto.ir_version >= _FIRST_IR_WITH_DEFAULTS:
        notes.add(
            "warning",
            f"{len(defaults)} of the file's inputs have stored values, such as '{defaults[0]}'. In the result they "
            "are constants, and cannot be fed. To keep one as an input, name it with --inputs.",
        )


def _refuse_finished(file: OnnxFile) -> None:
    """Our own later steps leave forms that only their metadata explains, and that would not survive a second pass."""
    if file.is_optimized or (file.metadata and (file.metadata.streaming or file.metadata.version > FORMAT_VERSION)):
        raise RefusedError(
            f"'{file.path}' was already written for streaming, for a target, with a tuned loop or by `optimize`. "
            "Convert the model that it was made from, with all the options at once."
        )
