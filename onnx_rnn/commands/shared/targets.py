"""Keep a command from writing over what it reads, or over what is not its own."""

from __future__ import annotations

import os
from pathlib import Path

from onnx_rnn.core.errors import RefusedError
from onnx_rnn.from_tensorflow.files.checkpoint_names import checkpoint_prefix


def refuse_overwriting(target: Path, *read: object) -> None:
    """`read` may hold anything. Its paths count, and so does all that lies in their folders or shares their prefix."""
    written = target.resolve()
    for path in (Path(item).resolve() for item in read if isinstance(item, str | os.PathLike)):
        is_part = written.is_relative_to(path) or checkpoint_prefix(written) == checkpoint_prefix(path)
        if (is_part and written.exists()) or path.is_relative_to(written):
            raise RefusedError(f"Writing '{target}' would replace one of the inputs. Choose another name with -o.")


def check_folder(target: Path) -> None:
    """Only nothing, an empty folder or an earlier SavedModel may make way for a SavedModel."""
    own = {"saved_model.pb", "variables"}
    if target.exists() and not (target.is_dir() and {path.name for path in target.iterdir()} in (set(), own)):
        raise RefusedError(f"'{target}' exists, and holds other things than `rewrite` writes. Choose another -o.")


def publish_folder(finished: Path, target: Path) -> None:
    """No folder can be renamed over another, so the old one is moved beside `finished`, and back if need be."""
    check_folder(target)
    previous = finished.with_name("previous")
    try:
        if target.exists():
            target.rename(previous)
        finished.rename(target)
    finally:
        if previous.exists() and not target.exists():
            previous.rename(target)
