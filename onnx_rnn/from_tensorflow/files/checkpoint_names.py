"""Which files make up a TensorFlow checkpoint, told from their names alone."""

from __future__ import annotations

import os
import re
from pathlib import Path

_STATE_BYTES = 1 << 16


def checkpoint_prefix(path: Path) -> Path:
    """The common start of the names of a checkpoint's files, given any of them."""
    return path.parent / re.sub(r"(?<=.)\.(meta|index|data-\d{5}-of-\d{5})$", "", path.name)


def checkpoint_files(prefix: Path) -> list[Path]:
    """The index and the shards of a V2 checkpoint, or the files of a V1 one."""
    pattern = re.compile(re.escape(prefix.name) + r"(\.index|(\.data)?-\d{5}-of-\d{5})?")
    siblings = sorted(prefix.parent.iterdir()) if prefix.parent.is_dir() else []
    return [path for path in siblings if pattern.fullmatch(path.name) and path.is_file()]


def named_prefix(folder: Path) -> Path | None:
    """The checkpoint that a training folder's `checkpoint` file names, whether or not it is there."""
    state = folder / "checkpoint"
    if not (os.path.isfile(state) and os.access(state, os.R_OK)):
        return None
    with state.open("rb") as file:
        match = re.search(rb'(?m)^(?:\xef\xbb\xbf)?model_checkpoint_path:\s*"(.*)"', file.read(_STATE_BYTES))
    if not match:
        return None
    # The path is usually that of the machine that trained the model, and is written with C's escapes.
    written = match[1].decode("unicode_escape", "replace").encode("latin-1", "replace").decode(errors="replace")
    name = re.split(r"[\\/]", written)[-1]
    return folder / name if name.strip(".") and "\0" not in name else None


def step_of(prefix: Path) -> list[int]:
    """A key that sorts checkpoints by training step: the numbers in the name."""
    return [int(number) for number in re.findall(r"\d+", prefix.name)]
