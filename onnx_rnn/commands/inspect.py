"""`onnx_rnn.inspect`."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path

from onnx_rnn.commands.shared.converter_side import require_tensorflow
from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.notes import Note
from onnx_rnn.core.options import PathLike, SourceOptions
from onnx_rnn.onnx_file.file import OnnxFile
from onnx_rnn.onnx_file.inputs import declared, fed_inputs
from onnx_rnn.onnx_file.layers import is_onnx, onnx_layers
from onnx_rnn.source.description import Inspection, LayerSummary, TensorSummary


def inspect(source: PathLike, *, options: SourceOptions | None = None) -> Inspection:
    """Describe a source, an ONNX file or a file of weights alone, and say how to convert it.

    None of the file's code is run, even with `allow_code`. What `convert` would refuse is listed in `obstacles`;
    RefusedError is raised only for a file that cannot be read at all.
    """
    if not isinstance(source, str | os.PathLike):
        raise RefusedError(f"Cannot inspect a {type(source).__name__}. Give the path of a file or a folder.")
    path, options = Path(source), options or SourceOptions()
    if is_onnx(path):
        if options != SourceOptions():
            raise RefusedError(f"'{path}' is an ONNX file. Leave out the options for reading a source.")
        return _inspect_onnx(OnnxFile(path))
    require_tensorflow()
    from onnx_rnn.from_tensorflow.source_inspection import inspect_source

    return inspect_source(path, options)


def _inspect_onnx(file: OnnxFile) -> Inspection:
    model = file.proto
    opset = next((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), "unknown")
    return Inspection(
        f"ONNX, opset {opset}",
        f"{model.producer_name} {model.producer_version}".strip() or None,
        [TensorSummary(*value) for value in declared(fed_inputs(model.graph))],
        [TensorSummary(*value) for value in declared(model.graph.output)],
        layers=[replace(LayerSummary.of(layer), becomes=None) for layer in onnx_layers(file)],
        notes=[Note("precondition", text) for text in (file.metadata.preconditions if file.metadata else ())],
    )
