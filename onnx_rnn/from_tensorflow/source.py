"""Open anything that a user may hand us."""

from __future__ import annotations

import hashlib
import json
import os
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import tensorflow as tf

from onnx_rnn.core import files, limits
from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.malformed import refusing_malformed
from onnx_rnn.core.notes import Notes
from onnx_rnn.core.options import SourceOptions
from onnx_rnn.from_tensorflow.files import graph_files as tensorflow_files
from onnx_rnn.from_tensorflow.files import keras_config as configs
from onnx_rnn.from_tensorflow.files.archives import unpack
from onnx_rnn.from_tensorflow.files.detect import detect, refuse_stand_in
from onnx_rnn.from_tensorflow.files.finding import is_keras_folder
from onnx_rnn.from_tensorflow.files.folders import sole_model
from onnx_rnn.from_tensorflow.files.hdf5 import hdf5_architecture
from onnx_rnn.from_tensorflow.graph import functions
from onnx_rnn.from_tensorflow.graph.prepare import Prepared, prepare
from onnx_rnn.from_tensorflow.keras.loading import load_model
from onnx_rnn.from_tensorflow.keras.model import KerasModel, from_live


@dataclass(frozen=True)
class Source:
    format: str
    producer: str
    sha256: str
    model: KerasModel | Prepared


def open_source(given: object, options: SourceOptions, notes: Notes) -> Source:
    """Load a path, a live Keras model or a `tf.function`. The result needs none of the files any more."""
    if live := from_live(given):
        _refuse_unused(options, "a live Keras model", "weights", "signature", "keras_version")
        return Source("live Keras model", f"Keras {live.version.text}", live.digest(), live)
    if functions.is_function(given):
        _refuse_unused(options, "a tf.function", "weights", "signature", "keras_version")
        prepared = prepare(functions.from_function(given, options), options, notes)
        return Source("tf.function", f"TensorFlow {tf.__version__}", _graph_digest(prepared), prepared)
    if not isinstance(given, str | os.PathLike):
        raise RefusedError(f"Cannot convert a {type(given).__name__}. Give a path, a Keras model or a tf.function.")
    with tempfile.TemporaryDirectory(prefix="onnx-rnn-") as scratch:
        return _open_path(Path(given), options, Path(scratch), notes)


def _open_path(path: Path, options: SourceOptions, scratch: Path, notes: Notes, archive: Path | None = None) -> Source:
    kind = detect(path)
    if kind in ("zip", "tar"):
        folder = Path(tempfile.mkdtemp(dir=scratch))
        unpack(path, folder, is_zip=kind == "zip")
        if is_keras_folder(folder):
            return _keras_archive(folder, [path], options, notes)
        if archive:
            raise RefusedError(
                f"'{archive}' holds another archive, '{path.name}'. Unpack it, and give the model inside."
            )
        try:
            return _open_path(folder, options, scratch, notes, path)
        except RefusedError as error:
            error.args = (str(error).replace(str(folder), str(path)),)  # the scratch folder means nothing to the user
            raise
    if kind == "folder":
        if is_keras_folder(path):
            return _keras_archive(path, [path / "config.json", path / "model.weights.h5"], options, notes)
        inside = sole_model(path, archive or path, notes)
        if inside.weights and not options.weights:
            notes.add("assumption", inside.pairing)
            options = replace(options, weights=inside.weights)
        return _open_path(inside.source, options, scratch, notes, archive)
    if kind in ("hdf5", "json"):
        return _keras_file(path, kind, options, notes)
    _refuse_unused(options, "a TensorFlow graph", "keras_version")
    read = tensorflow_files.read_checkpoint if kind == "checkpoint" else tensorflow_files.read_file
    found = read(path, options, scratch, notes)
    return Source(found.format, found.producer, files.digest(found.files), prepare(found.raw, options, notes))


@refusing_malformed("The Keras file")
def _keras_file(path: Path, kind: str, options: SourceOptions, notes: Notes) -> Source:
    config, version = hdf5_architecture(path) if kind == "hdf5" else (configs.parse(_read_json(path)), None)
    if config is None:
        raise RefusedError(
            f"'{path}' holds weights but no architecture. Give the architecture, from `model.to_json()`, as the source "
            "and this file with --weights; or build the model in Python, load the weights and call onnx_rnn.convert()."
        )
    if kind == "json" and not options.weights:
        raise RefusedError(f"'{path}' is an architecture without weights. Give their HDF5 file with --weights.")
    label = "Keras HDF5" if kind == "hdf5" else "Keras JSON"
    return _keras_source(label, config, version, path, [path], options, notes)


def _read_json(path: Path) -> bytes:
    return files.read_bounded(path, limits.CONFIG_BYTES)


def _keras_archive(folder: Path, hashed: list[Path], options: SourceOptions, notes: Notes) -> Source:
    refuse_stand_in(folder / "model.weights.h5")
    try:
        version = str(json.loads(_read_json(folder / "metadata.json"))["keras_version"])
    except (RefusedError, ValueError, KeyError, TypeError, RecursionError):
        version = None
    config = configs.parse(_read_json(folder / "config.json"))
    return _keras_source("Keras archive", config, version, folder / "model.weights.h5", hashed, options, notes)


def _keras_source(
    label: str,
    config: configs.Config,
    version: str | None,
    weights: Path,
    hashed: list[Path],
    options: SourceOptions,
    notes: Notes,
) -> Source:
    _refuse_unused(options, "a Keras file", "signature")
    if options.weights:
        weights = Path(options.weights)
        hashed = [*hashed, weights]
        if detect(weights) != "hdf5":
            raise RefusedError(
                f"'{weights}' is not an HDF5 file. Give --weights the .h5 file from `model.save_weights()`, "
                "unpacked if it is in an archive."
            )
    with refusing_malformed("The Keras model"):
        model = load_model(config, version, weights, options, notes)
    return Source(label, f"Keras {model.version.text}", files.digest(hashed), model)


def _refuse_unused(options: SourceOptions, what: str, *names: str) -> None:
    for name in names:
        if getattr(options, name) is not None:
            raise RefusedError(f"--{name.replace('_', '-')} does not apply to {what}. Leave it out.")


def _graph_digest(prepared: Prepared) -> str:
    hasher = hashlib.sha256()
    for node in prepared.graph:
        hasher.update(node.op.encode())
        if node.op == "Const" and node.value.dtype != object:
            hasher.update(node.value.tobytes())
    return hasher.hexdigest()
