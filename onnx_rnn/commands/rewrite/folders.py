"""Put a SavedModel's folder in place, without ever replacing anything but an earlier one."""

from __future__ import annotations

from pathlib import Path

from onnx_rnn.core.errors import RefusedError


def check_folder(target: Path) -> None:
    """Refuse a target that exists, unless it is an empty folder or an earlier SavedModel."""
    own = {"saved_model.pb", "variables"}
    if target.exists() and not (target.is_dir() and {path.name for path in target.iterdir()} in (set(), own)):
        raise RefusedError(f"'{target}' exists, and holds other things than `rewrite` writes. Choose another -o.")


def publish_folder(finished: Path, target: Path) -> None:
    """Give a finished folder its name. An old one is first moved aside, and is put back if the rename fails."""
    check_folder(target)
    previous = finished.with_name("previous")
    try:
        if target.exists():
            target.rename(previous)
        finished.rename(target)
    finally:
        if previous.exists() and not target.exists():
            previous.rename(target)
