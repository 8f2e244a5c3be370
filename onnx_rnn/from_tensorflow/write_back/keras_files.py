"""Write a Keras source as a file for stock Keras, and load it back as stock Keras does."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from onnx_rnn.core.errors import OnnxRnnError, RefusedError, brief
from onnx_rnn.from_tensorflow.branches import Branches
from onnx_rnn.from_tensorflow.files import keras_config as configs
from onnx_rnn.from_tensorflow.files.locating import located
from onnx_rnn.from_tensorflow.keras.model import KerasModel
from onnx_rnn.from_tensorflow.write_back.keras_layers import TITLES, TRAINING_SETTINGS, cannot
from onnx_rnn.from_tensorflow.write_back.keras_models import Rebuilder, has_masks
from onnx_rnn.gate.report import Report

_PADDED_PROBES = ("right-padded", "left-padded", "gaps", "empty row", "your data")


def write_keras_file(given: object, branches: Branches, source: KerasModel, generation: int, path: Path) -> Any:
    """Returns the model that stock Keras loads from the file."""
    notes = branches.notes
    rebuilder = Rebuilder(source, generation, _training_settings(given), notes)
    maker = rebuilder.maker
    with _keras_errors(generation, "building it", maker.crosses):
        model = rebuilder.build(branches.original.specs)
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
    if source.version.generation == 1:
        notes.add("warning", "The regularizers and constraints of a Keras 1 model are not carried over.")
    notes.add("info", "The file holds no optimizer or loss. Call `compile` before training it.")
    return loaded


@contextmanager
def _keras_errors(generation: int, step: str, crosses: bool) -> Iterator[None]:
    """Keras raises anything at all for a model that it cannot hold."""
    try:
        yield
    except (OnnxRnnError, OSError, MemoryError):
        raise
    except Exception as error:
        raise cannot(generation, f"{step} fails with {type(error).__name__}: {brief(error)}", crosses) from error


def _training_settings(given: object) -> dict[str, dict[str, Any]] | None:
    """By layer, the initializers, regularizers and constraints, which loading leaves out."""
    if not isinstance(given, str | os.PathLike):
        return None
    with located(Path(given)) as found:
        named: dict[str, dict[str, Any]] = {}
        for _, settings in configs.objects(found.config or {}):
            own = {key: value for key, value in settings.items() if key.endswith(TRAINING_SETTINGS)}
            if own and isinstance(settings.get("name"), str):
                named.setdefault(settings["name"], own)
    return named


def explain_drift(source: KerasModel, generation: int, report: Report) -> RefusedError | None:
    """Where only padding shows a difference, the cause is known: versions of Keras disagree on masks."""
    failed = [result.probe for result in report.results if result.status == "drift"]
    if failed and has_masks(source) and all(name.startswith(_PADDED_PROBES) for name in failed):
        return RefusedError(
            f"{TITLES[generation]} cannot compute this model: it treats masked steps differently from Keras "
            f"{source.version.text}, which wrote it. {report.failure} Use --to saved-model, which keeps the old rules."
        )
    return None
