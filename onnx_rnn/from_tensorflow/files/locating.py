"""Find the model that a path stands for, inside folders and archives too, and say what kind it is."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from onnx_rnn.core import files, limits
from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.malformed import refusing_malformed
from onnx_rnn.core.notes import Notes
from onnx_rnn.from_tensorflow.files import keras_config
from onnx_rnn.from_tensorflow.files.archives import unpack
from onnx_rnn.from_tensorflow.files.checkpoint_names import checkpoint_prefix
from onnx_rnn.from_tensorflow.files.checkpoints import latest_prefix
from onnx_rnn.from_tensorflow.files.detect import detect
from onnx_rnn.from_tensorflow.files.finding import Found, is_keras_folder
from onnx_rnn.from_tensorflow.files.folders import sole_model
from onnx_rnn.from_tensorflow.files.hdf5 import hdf5_architecture
from onnx_rnn.from_tensorflow.files.pickled_models import extract_model
from onnx_rnn.from_tensorflow.files.tfjs import TfjsModel, read_tfjs, refuse_shard

Content = Literal[
    "Keras HDF5", "Keras JSON", "Keras archive", "Keras weights", "checkpoint weights", "TensorFlow.js layers", "graph"
]


@dataclass(frozen=True)
class Located:
    content: Content
    path: Path
    """The HDF5 file, the JSON file or the graph's file. For a checkpoint with no graph, its prefix."""
    scratch: Path
    config: keras_config.Config | None = None
    keras_version: str | None = None
    checkpoint: Path | None = None
    """The prefix of the checkpoint by which the user named a graph."""
    pair: Found | None = None
    """For an architecture in a folder, the weights that lie beside it."""
    hashed: list[Path] = field(default_factory=list)
    """The files that identify a Keras model."""
    archives: dict[Path, Path] = field(default_factory=dict)
    """Each scratch folder, with the archive that was unpacked into it."""
    tfjs: TfjsModel | None = None

    @property
    def is_weights_only(self) -> bool:
        return self.content in ("Keras weights", "checkpoint weights")


@contextmanager
def naming_archives(archives: dict[Path, Path]) -> Iterator[None]:
    """Make a refusal name the user's archive, and not the scratch folder into which it was unpacked."""
    try:
        yield
    except RefusedError as error:
        for folder, archive in reversed(archives.items()):
            error.args = (str(error).replace(str(folder), str(archive)),)
        raise


def locate(path: Path, scratch: Path, notes: Notes, archive: Path | None = None) -> Located:
    """Archives are unpacked into `scratch`. `archive` is the one that `path` came out of, if any."""
    refuse_shard(path)
    kind = detect(path)
    if kind == "tfjs":
        return _tfjs(path, scratch)
    if kind in ("zip", "tar"):
        folder = Path(tempfile.mkdtemp(dir=scratch))
        unpack(path, folder, is_zip=kind == "zip")
        with naming_archives({folder: path}):
            found = _in_archive(folder, path, scratch, notes, archive)
        return replace(found, archives={folder: path} | found.archives)
    if kind == "pickle":
        folder = Path(tempfile.mkdtemp(dir=scratch))
        extract_model(path, folder, notes)
        with naming_archives({folder: path}):
            return replace(locate(folder, scratch, notes, path), hashed=[path], archives={folder: path})
    if kind == "folder":
        if is_keras_folder(path):
            return _keras_archive(path, scratch)
        inside = sole_model(path, archive or path, notes)
        found = locate(inside.source, scratch, notes, archive)
        return replace(found, pair=inside) if inside.weights else found
    if kind in ("json", "hdf5"):
        return _keras_file(path, kind, scratch)
    return _checkpoint(weights_prefix(path), scratch) if kind == "checkpoint" else Located("graph", path, scratch)


def _in_archive(folder: Path, path: Path, scratch: Path, notes: Notes, outer: Path | None) -> Located:
    if is_keras_folder(folder):
        return replace(_keras_archive(folder, scratch), hashed=[path])
    if outer:
        raise RefusedError(f"'{outer}' holds another archive, '{path.name}'. Unpack it, and give the model inside.")
    return locate(folder, scratch, notes, path)


def _read_json(path: Path) -> bytes:
    return files.read_bounded(path, limits.CONFIG_BYTES)


@refusing_malformed("The Keras file")
def _keras_file(path: Path, kind: str, scratch: Path) -> Located:
    if kind == "json":
        architecture = keras_config.parse(_read_json(path))
        return Located("Keras JSON", path, scratch, architecture, architecture.get("keras_version"), hashed=[path])
    config, version = hdf5_architecture(path)
    return Located("Keras HDF5" if config else "Keras weights", path, scratch, config, version, hashed=[path])


@refusing_malformed("The TensorFlow.js model")
def _tfjs(path: Path, scratch: Path) -> Located:
    model = read_tfjs(path)
    model.check_shards()
    if model.is_graph:
        return Located("graph", path, scratch, hashed=model.files, tfjs=model)
    return Located("TensorFlow.js layers", path, scratch, model.architecture, hashed=model.files, tfjs=model)


def _keras_archive(folder: Path, scratch: Path) -> Located:
    architecture, weights = folder / "config.json", folder / "model.weights.h5"
    try:
        version = str(json.loads(_read_json(folder / "metadata.json"))["keras_version"])
    except (RefusedError, ValueError, LookupError, TypeError, RecursionError):
        version = None
    config = keras_config.parse(_read_json(architecture))
    return Located("Keras archive", weights, scratch, config, version, hashed=[architecture, weights])


def _checkpoint(prefix: Path, scratch: Path) -> Located:
    for graph in (Path(f"{prefix}.meta"), prefix.with_name("graph.pbtxt")):
        if graph.is_file():
            return Located("graph", graph, scratch, checkpoint=prefix)
    if prefix.name == "variables" and (graph := prefix.parent.parent / "saved_model.pb").is_file():
        return Located("graph", graph, scratch)
    return Located("checkpoint weights", prefix, scratch)


def weights_prefix(path: Path) -> Path:
    """The checkpoint that a path means. It may be one of its files, its prefix, its folder or the `checkpoint` file."""
    if detect(path) not in ("folder", "checkpoint"):
        raise RefusedError(
            f"'{path}' is not a TensorFlow checkpoint. Give --weights one, unpacked if it is in an archive."
        )
    if path.is_dir() or path.name == "checkpoint":
        if prefix := latest_prefix(path if path.is_dir() else path.parent):
            return prefix
        raise RefusedError(f"There is no checkpoint in '{path}'. Give one of a checkpoint's own files.")
    return checkpoint_prefix(path)
