"""Inspect a source: outline it from the file alone, then fill in what a trial export shows."""

from __future__ import annotations

import json
import os
import shlex
from dataclasses import replace
from pathlib import Path

from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.malformed import refusing_malformed
from onnx_rnn.core.notes import Notes
from onnx_rnn.core.options import SourceOptions
from onnx_rnn.from_tensorflow.branches import Branches
from onnx_rnn.from_tensorflow.files.locating import Located, located
from onnx_rnn.from_tensorflow.keras.model import from_live
from onnx_rnn.from_tensorflow.lift.bare_weights import Assumptions, bare_layers
from onnx_rnn.from_tensorflow.models import make_model
from onnx_rnn.from_tensorflow.outline.dropout import keras_dropout
from onnx_rnn.from_tensorflow.outline.graph import GraphOutline
from onnx_rnn.from_tensorflow.outline.keras import KerasOutline, wants_leave_to_run_code
from onnx_rnn.from_tensorflow.source_layers import OPSET, exported_layers
from onnx_rnn.source.description import Dropout, Inspection, LayerSummary, TensorSummary


def inspect_source(path: Path, options: SourceOptions) -> Inspection:
    with located(path) as found, refusing_malformed("The model"):
        if found.is_weights_only:
            return _inspect_weights(path, found, options)
        outline = KerasOutline(found, options) if found.config else GraphOutline(found, options)
    inspection, (chosen, refusals) = outline.inspection, _try_out(path, outline)
    obstacles = dict.fromkeys([*outline.obstacles, *refusals])
    chosen = replace(chosen, allow_code=chosen.allow_code or any(map(wants_leave_to_run_code, obstacles)))
    inspection.obstacles = [text for text in obstacles if not (options.allow_code and wants_leave_to_run_code(text))]
    inspection.command = convert_line(path, chosen)
    return inspection


def working_options(path: Path, options: SourceOptions) -> SourceOptions | None:
    """For a graph, the options of the `convert` line, if the model exports with them."""
    with located(path) as found, refusing_malformed("The model"):
        if found.config or found.is_weights_only:
            return None
        outline = GraphOutline(found, options)
    chosen, _ = _try_out(path, outline)
    return chosen if outline.inspection.is_ready else None


def _try_out(path: Path, outline: KerasOutline | GraphOutline) -> tuple[SourceOptions, list[str]]:
    """The options that got furthest, and the refusals on the way."""
    refusals: list[str] = []
    for attempt in outline.attempts():
        try:
            _fill_in(outline.inspection, Branches(path, replace(attempt, allow_code=False)))
            outline.inspection.is_ready = True
        except RefusedError as error:
            if "draws random numbers" in str(error):  # another rate may turn that off
                refusals = refusals or [str(error)]
                continue
            if isinstance(outline, GraphOutline) and outline.cut_off(str(error)):
                return _try_out(path, outline)
            refusals.append(str(error))
        return attempt, refusals
    return outline.options, refusals


def _fill_in(inspection: Inspection, branches: Branches) -> None:
    model, _ = make_model(branches, OPSET, False)
    inspection.format, inspection.producer = branches.source.format, branches.source.producer
    inspection.inputs = [TensorSummary(spec.name, spec.dtype, spec.shape) for spec in branches.original.specs]
    inspection.outputs = [
        TensorSummary(
            value.name or "",
            None if value.dtype is None else str(value.dtype.numpy()),
            None
            if value.shape is None
            else tuple(size if isinstance(size, int) else str(size) for size in value.shape),
        )
        for value in model.graph.outputs
    ]
    inspection.layers = [LayerSummary.of(layer) for layer in exported_layers(model.graph, branches)]
    inspection.notes = list(branches.notes)


def _inspect_weights(path: Path, found: Located, options: SourceOptions) -> Inspection:
    notes, is_keras = Notes(), found.content == "Keras weights"
    layers = bare_layers(found, Assumptions(keras_version=options.keras_version), notes)
    what, architecture = (
        ("`model.to_json()`", "ARCHITECTURE.json") if is_keras else ("a .meta or .pb file", "GRAPH.meta")
    )
    return Inspection(
        found.content,
        f"Keras {found.keras_version}" if found.keras_version else None,
        layers=[replace(LayerSummary.of(layer), becomes=None) for layer in layers],
        obstacles=[
            f"The file holds weights but no architecture, which `convert` takes from {what}. "
            "`onnx-rnn weights` needs none."
        ],
        command=convert_line(Path(architecture), replace(options, weights=path)),
        notes=list(notes),
    )


def convert_line(path: Path, options: SourceOptions) -> str:
    source = f"./{path}" if str(path).startswith("-") else str(path)
    return shlex.join(["onnx-rnn", "convert", source, *option_words(options)])


def option_words(options: SourceOptions) -> list[str]:
    words: list[str] = []
    for flag, names in (("--inputs", options.inputs), ("--outputs", options.outputs)):
        words += [flag, ",".join(names)] if names else []
    for name, value in options.set.items():
        words += ["--set", f"{name}={json.dumps(value, default=lambda array: array.tolist())}"]
    for name, sizes in options.shape.items():
        words += ["--shape", f"{name}={','.join(map(str, sizes))}"]
    for field in ("signature", "weights", "custom_objects", "keras_version"):
        if isinstance(value := getattr(options, field), str | os.PathLike):
            words += [f"--{field.replace('_', '-')}", os.fspath(value)]
    return [*words, *["--allow-code"] * options.allow_code]


def dropout_of(source: object, options: SourceOptions) -> list[Dropout] | None:
    """None where the model does not show it."""
    if isinstance(source, str | os.PathLike):
        with located(Path(source)) as found, refusing_malformed("The model"):
            if found.config:
                return keras_dropout(found.config)
            return None if found.is_weights_only else GraphOutline(found, options).inspection.dropout
    try:
        return keras_dropout(json.loads(live.model.to_json())) if (live := from_live(source)) else None
    except (NotImplementedError, TypeError, ValueError):  # a subclass need not have a configuration
        return None
