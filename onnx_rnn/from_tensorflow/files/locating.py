"""Find the file that a path stands for, and say what it holds, without building the model."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.notes import Notes
from onnx_rnn.from_tensorflow.files import keras_config as configs
from onnx_rnn.from_tensorflow.files.archives import unpack
from onnx_rnn.from_tensorflow.files.checkpoint_names import checkpoint_prefix
from onnx_rnn.from_tensorflow.files.checkpoints import latest_prefix
from onnx_rnn.from_tensorflow.files.detect import detect
from onnx_rnn.from_tensorflow.files.folders import sole_model
from onnx_rnn.from_tensorflow.files.hdf5 import hdf5_architecture

Content = Literal[
    "Keras HDF5", "Keras JSON", "Keras archive", "Keras weights", "checkpoint weights", "checkpoint", "graph"
]


@dataclass(frozen=True)
class Located:
    content: Content
    path: Path
    """The HDF5 file where there is one, and the prefix of a checkpoint that has no graph."""
    scratch: Path
    config: configs.Config | None = None
    keras_version: str | None = None
    weights: Path | None = None
    """Those that its folder pairs with an architecture."""

    @property
    def is_weights_only(self) -> bool:
        return self.content in ("Keras weights", "checkpoint weights")


@contextmanager
def located(path: Path) -> Iterator[Located]:
    """What came out of an archive lasts as long as the block."""
    with tempfile.TemporaryDirectory(prefix="onnx-rnn-") as scratch:
        yield _locate(path, path, Path(scratch), is_unpacked=False)


def _locate(path: Path, given: Path, scratch: Path, is_unpacked: bool) -> Located:
    kind = detect(path)
    if kind in ("zip", "tar"):
        folder = Path(tempfile.mkdtemp(dir=scratch))
        unpack(path, folder, is_zip=kind == "zip")
        if is_unpacked and not (folder / "config.json").is_file():
            raise RefusedError(f"'{given}' holds another archive, '{path.name}'. Unpack it, and give the model inside.")
        return _locate(folder, given, scratch, is_unpacked=True)
    if kind == "folder":
        if (path / "config.json").is_file() and (path / "model.weights.h5").is_file():
            config = configs.parse((path / "config.json").read_bytes())
            return Located("Keras archive", path / "model.weights.h5", scratch, config, _archive_version(path))
        inside = sole_model(path, given, Notes())
        model = _locate(inside.source, given, scratch, is_unpacked)
        return replace(model, weights=inside.weights or model.weights)
    if kind == "json":
        config = configs.parse(path.read_bytes())
        return Located("Keras JSON", path, scratch, config, config.get("keras_version"))
    if kind == "hdf5":
        found, version = hdf5_architecture(path)
        return Located("Keras HDF5" if found else "Keras weights", path, scratch, found, version)
    if kind != "checkpoint":
        return Located("graph", path, scratch)
    prefix = (latest_prefix(path.parent) if path.name == "checkpoint" else None) or checkpoint_prefix(path)
    graphs = [Path(f"{prefix}.meta"), prefix.with_name("graph.pbtxt")]
    graphs += [prefix.parent.parent / "saved_model.pb"] * (prefix.name == "variables")
    if any(graph.is_file() for graph in graphs):
        return Located("checkpoint", path, scratch)
    return Located("checkpoint weights", prefix, scratch)


def _archive_version(folder: Path) -> str | None:
    try:
        return str(json.loads((folder / "metadata.json").read_bytes())["keras_version"])
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        return None
