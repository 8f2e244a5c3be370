"""Find the one model that a folder stands for."""

from __future__ import annotations

from pathlib import Path

from onnx_rnn.errors import RefusedError
from onnx_rnn.notes import Notes
from onnx_rnn.sources.checkpoints import latest_prefix
from onnx_rnn.sources.detect import detect

_SAVED_MODEL_NAMES = ("saved_model.pb", "saved_model.pbtxt")


def _saved_model(folder: Path) -> Path | None:
    return next((folder / name for name in _SAVED_MODEL_NAMES if (folder / name).is_file()), None)


def model_in_folder(folder: Path, shown_as: Path, notes: Notes) -> Path:
    """A SavedModel, the latest checkpoint or served version, or the only model below the folder."""
    if found := _saved_model(folder) or latest_prefix(folder):
        return found
    members = sorted(
        path for path in folder.iterdir() if not path.name.startswith(".") and not (path.is_dir() and path.is_symlink())
    )
    if versions := [path for path in members if path.name.isdecimal() and _saved_model(path)]:
        latest = max(versions, key=lambda path: int(path.name))
        notes.add("info", f"The folder holds numbered versions, of which the latest is {latest.name}.")
        return latest
    models = [path for path in members if _may_be_model(path)]
    if len(models) == 1:
        return models[0]
    if models:
        raise RefusedError(
            f"'{shown_as}' holds several models: {', '.join(path.name for path in models[:10])}. Give one."
        )
    raise RefusedError(
        f"There is no model in '{shown_as}'. Give a Keras file, a SavedModel, a checkpoint or a frozen graph."
    )


def _may_be_model(path: Path) -> bool:
    if path.is_dir():
        return any(_may_be_model(member) for member in path.iterdir() if not member.is_symlink())
    try:
        return detect(path) != "json"
    except RefusedError:
        return False
