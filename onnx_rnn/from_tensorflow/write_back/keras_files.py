"""Write a Keras source as a file for stock Keras, and load it back as stock Keras does."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from onnx_rnn.core.errors import OnnxRnnError, RefusedError, brief
from onnx_rnn.core.notes import Notes
from onnx_rnn.core.options import SourceOptions
from onnx_rnn.from_tensorflow.files import keras_config as configs
from onnx_rnn.from_tensorflow.keras.model import KerasModel
from onnx_rnn.from_tensorflow.sources.keras import KerasSource
from onnx_rnn.from_tensorflow.write_back.keras_layers import TITLES, TRAINING_SETTINGS, cannot
from onnx_rnn.from_tensorflow.write_back.keras_models import Rebuilder, has_masks
from onnx_rnn.gate.probes.plans import PADDED_PROBES
from onnx_rnn.gate.reference import Reference
from onnx_rnn.gate.report import Report


def write_keras_file(source: KerasSource, generation: int, path: Path) -> KerasSource:
    """Write the file, and return the model that stock Keras loads from it."""
    notes, config = source.notes, source.found.config if source.found else None
    rebuilder = Rebuilder(source.model, generation, _training_settings(config) if config else None, notes)
    maker = rebuilder.maker
    with _keras_errors(generation, "building it", maker.crosses):
        model = rebuilder.build(source.specs)
    with _keras_errors(generation, f"saving it as {path.suffix} and loading that", maker.crosses):
        model.save(str(path))
        # Any bytecode in this file is that of functions which the user has already let run.
        loaded = maker.keras.models.load_model(
            str(path), maker.custom_objects, compile=False, safe_mode=not maker.has_lambdas
        )
    if maker.custom_objects:
        notes.add("info", f"Loading it needs custom_objects for {', '.join(maker.custom_objects)}.")
    if maker.has_lambdas:
        notes.add(
            "info", "Its Lambda layers are bytecode, so it loads with safe_mode=False, on this version of Python."
        )
    if source.model.version.generation == 1:
        notes.add("warning", "The regularizers and constraints of a Keras 1 model are not carried over.")
    notes.add("info", "The file holds no optimizer or loss. Call `compile` before training it.")
    return _as_source(loaded, generation, source.resources)


@contextmanager
def _keras_errors(generation: int, step: str, crosses: bool) -> Iterator[None]:
    """Keras raises anything at all for a model that it cannot hold."""
    try:
        yield
    except (OnnxRnnError, OSError, MemoryError):
        raise
    except Exception as error:
        raise cannot(generation, f"{step} fails with {type(error).__name__}: {brief(error)}", crosses) from error


def _as_source(loaded: object, generation: int, resources: ExitStack) -> KerasSource:
    source = KerasSource(loaded, None, SourceOptions(), resources, Notes())
    try:
        _ = source.original
    except RefusedError as error:  # as when a Lambda uses a module, which Keras 3 does not store
        reason = brief(error.__cause__ or error, 700).partition(" Arguments received")[0].rstrip(".")  # Keras's words
        raise cannot(generation, f"what it loads from the written file does not run ({reason})") from error
    return source


def _training_settings(config: configs.Config) -> dict[str, dict[str, Any]]:
    """By layer, the initializers, regularizers and constraints, which loading leaves out."""
    named: dict[str, dict[str, Any]] = {}
    for _, settings in configs.objects(config):
        own = {key: value for key, value in settings.items() if key.endswith(TRAINING_SETTINGS)}
        if own and isinstance(settings.get("name"), str):
            named.setdefault(settings["name"], own)
    return named


def refuse_other_masking(source: KerasModel, generation: int, report: Report, reference: Reference) -> None:
    """If only probes that may be padded drift, the cause is known: versions of Keras disagree on masks."""
    padded = {probe.name for probe in reference.probes if probe.is_user_data or probe.name in PADDED_PROBES}
    failed = {result.probe for result in report.results if result.status == "drift"}
    if failed and failed <= padded and has_masks(source):
        raise RefusedError(
            f"{TITLES[generation]} cannot compute this model: it treats masked steps differently from "
            f"{source.version.title}, which wrote it. {report.failure} Use --to saved-model, which keeps the old rules."
        )
