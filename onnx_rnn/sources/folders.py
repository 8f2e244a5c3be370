"""Find the one model that a folder stands for."""

from __future__ import annotations

from pathlib import Path

from onnx_rnn.errors import RefusedError
from onnx_rnn.notes import Notes
from onnx_rnn.sources.checkpoints import latest_prefix
from onnx_rnn.sources.finding import Found, NoModelError, find_models, saved_model_file


def model_in_folder(folder: Path, shown_as: Path, notes: Notes) -> Path:
    """Of an architecture and its weights, the architecture."""
    return sole_model(folder, shown_as, notes).source


def sole_model(folder: Path, shown_as: Path, notes: Notes) -> Found:
    """A SavedModel, the latest checkpoint or served version, or the only model below the folder."""
    if path := saved_model_file(folder) or latest_prefix(folder):
        return Found(path, path)
    models = [found for found in find_models(folder) if isinstance(found, Found)]
    if not models:
        raise NoModelError(
            f"There is no model in '{shown_as}'. Give a Keras file, a SavedModel, a checkpoint or a frozen graph."
        )
    versions = [found for found in models if found.source.name.isdecimal() and saved_model_file(found.source)]
    if len({found.source.parent for found in versions}) == 1 and (
        len(versions) == len(models) or versions[0].source.parent == folder
    ):
        latest = max(versions, key=lambda found: int(found.source.name))
        notes.add("info", f"The folder holds numbered versions, of which the latest is {latest.source.name}.")
        return latest
    if len(models) > 1:
        names = ", ".join(str(found.named_after.relative_to(folder)) for found in models[:10])
        raise RefusedError(
            f"'{shown_as}' holds several models: {names}. Give one, or convert all with `onnx-rnn batch`."
        )
    return models[0]
