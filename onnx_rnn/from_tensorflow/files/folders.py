"""Find the one model that a folder or an unpacked archive stands for."""

from __future__ import annotations

import zipfile
from contextlib import suppress
from pathlib import Path

from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.notes import Notes
from onnx_rnn.core.refusals import DamagedError, NoModelError
from onnx_rnn.from_tensorflow.files.checkpoints import latest_prefix
from onnx_rnn.from_tensorflow.files.detect import KNOWN_MODELS, detect, is_tflite_or_onnx
from onnx_rnn.from_tensorflow.files.finding import (
    Found,
    PassedOver,
    checkpoints_in,
    find_models,
    is_named_as_model,
    saved_model_file,
)


def sole_model(folder: Path, shown_as: Path, notes: Notes) -> Found:
    """A SavedModel, the latest checkpoint or served version, or the only model below the folder.

    `shown_as` is the archive, if the folder came out of one. In a plain folder, a SavedModel or checkpoint at the top
    wins over any other model. In an archive it does not, since the user could not then choose the other one.
    """
    is_archive = shown_as.is_file()
    if not is_archive and (path := saved_model_file(folder) or latest_prefix(folder)):
        _note_choice_of_checkpoint(path, notes)
        return Found(path, path)
    entries = list(find_models(folder))
    models = [entry for entry in entries if isinstance(entry, Found)]
    passed_over = [entry for entry in entries if isinstance(entry, PassedOver)]
    if not models:
        _refuse_deployed(folder, shown_as)
        advice = f"Give {KNOWN_MODELS}."
        raise NoModelError(f"There is no model in '{shown_as}'. {passed_over[0].reason if passed_over else advice}")
    models = _before_tfjs(models, folder, notes)
    if unpacked := [found for found in models if not _is_plain_archive(found.source)]:
        if names := _names([found for found in models if found not in unpacked], folder):
            notes.add("warning", f"These archives or pickles lie beside the model, and were not opened: {names}.")
        models = unpacked
    models = _latest_version(models, folder, notes)
    if len(models) > 1:
        advice = "Unpack it and give one" if is_archive else "Give one"
        raise RefusedError(
            f"'{shown_as}' holds several models: {_names(models, folder)}. "
            f"{advice}, or convert all with `onnx-rnn batch`."
        )
    (found,) = models
    if found.source in checkpoints_in(found.source.parent):
        latest_prefix(found.source.parent)  # it refuses if the `checkpoint` file names one that is missing
    _note_choice_of_checkpoint(found.source, notes)
    return Found(saved_model_file(found.source) or found.source, found.named_after, found.weights)


def _refuse_deployed(folder: Path, shown_as: Path) -> None:
    """A folder never stands for such a file, which is most often a copy of the model that is meant."""
    if deployed := [entry for entry in find_models(folder, (), is_tflite_or_onnx) if isinstance(entry, Found)]:
        advice = "Unpack it, and give" if shown_as.is_file() else "Give"
        raise NoModelError(
            f"'{shown_as}' holds only TFLite or ONNX files: {_names(deployed, folder)}. {advice} such a file itself."
        )


def _before_tfjs(models: list[Found], folder: Path, notes: Notes) -> list[Found]:
    """Leave out the TensorFlow.js models if there is any other, since they are then most often exports of that."""
    exports, others = [found for found in models if found.is_tfjs], [found for found in models if not found.is_tfjs]
    if not exports:
        return models
    if any(map(_may_be_whole, others)):
        notes.add("info", f"These TensorFlow.js models in the folder were not read: {_names(exports, folder)}.")
        return others
    return exports + [found for found in others if _is_plain_archive(found.source)]


def _may_be_whole(found: Found) -> bool:
    """False for an architecture without weights, and for a zip archive in which nothing is named like a model."""
    with suppress(RefusedError, OSError, zipfile.BadZipFile):
        if (kind := detect(found.source)) == "zip" and not is_named_as_model(found.source):
            with zipfile.ZipFile(found.source) as archive:
                members = [Path(name) for name in archive.namelist()]
            return any(is_named_as_model(one) or one.suffix in (".index", ".pbtxt", ".pkl") for one in members)
        return kind != "json" or found.weights is not None
    return True


def _note_choice_of_checkpoint(source: Path, notes: Notes) -> None:
    if {source} < checkpoints_in(source.parent):
        notes.add("info", f"Of the folder's checkpoints, '{source.name}' is the one read.")


def _names(models: list[Found], folder: Path) -> str:
    return ", ".join(str(found.named_after.relative_to(folder)) for found in models[:10])


def _is_plain_archive(path: Path) -> bool:
    """Whether this is an archive or pickle not named like a model. Beside one, it is most often data or a copy."""
    with suppress(RefusedError):
        return not is_named_as_model(path) and detect(path) in ("zip", "tar", "pickle")
    return False


def _latest_version(models: list[Found], folder: Path, notes: Notes) -> list[Found]:
    """The latest version, if this is a TensorFlow Serving folder of numbered versions. Otherwise all the models."""
    versions = [found for found in models if found.source.name.isdecimal() and saved_model_file(found.source)]
    if len({found.source.parent for found in versions}) != 1:
        return models
    if len(versions) < len(models) and versions[0].source.parent != folder:
        return models
    latest = max(versions, key=lambda found: int(found.source.name))
    numbers = (int(path.name) for path in latest.source.parent.iterdir() if path.name.isdecimal() and path.is_dir())
    if (highest := max(numbers)) > int(latest.source.name):
        raise DamagedError(
            f"The latest version in '{folder}', {highest}, lacks its saved_model.pb. "
            f"Copy it again, or give the folder of version {latest.source.name}."
        )
    notes.add("info", f"The folder holds numbered versions, of which the latest is {latest.source.name}.")
    return [latest]
