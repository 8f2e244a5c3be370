"""Load the weights of a TensorFlow.js layers model, under the names that each version of Keras gave them."""

from __future__ import annotations

import re
import tempfile
from pathlib import Path

import h5py

from onnx_rnn.core.array import Array
from onnx_rnn.core.notes import Notes
from onnx_rnn.from_tensorflow.files.keras_config import Config, objects
from onnx_rnn.from_tensorflow.keras.internals import Layer
from onnx_rnn.from_tensorflow.keras.model import KerasModel
from onnx_rnn.from_tensorflow.keras.parts import Layers
from onnx_rnn.from_tensorflow.keras.tfjs.matching import match_weights
from onnx_rnn.from_tensorflow.keras.weights import StoredWeight, StoredWeights, load_weights, mismatch, saved_variables

Weights = list[tuple[str, Array]]
_KERAS_1_NAME = re.compile(r"(?:forward_|backward_)?(.+?)_(?:[WUb](?:_[a-z])?|gamma|beta|running_(?:mean|std)|alphas)")


def load_tfjs_weights(source: KerasModel, weights: Weights, whole: Config | None, backend: str, notes: Notes) -> None:
    """`whole` is the architecture, if the model is only a part of it."""
    if all(re.search(r"(^|/)vars/\d+$", name) for name, _ in weights):
        _load_by_position(source, weights, notes)
        return
    if source.version.generation == 1:
        stored = StoredWeights(_of_keras_1(source, weights), [], True, backend)
    else:
        arrays = match_weights(source, _of_part(source, weights, whole) if whole else weights, notes)

        def listed(layer: Layer) -> list[StoredWeight]:
            return [StoredWeight("", arrays[id(variable)]) for variable in saved_variables(layer)]

        layers = {layer.name: listed(layer) for layer in source.model.layers if layer.weights}
        stored = StoredWeights(layers, [], False, backend)
    load_weights(source, Path(), stored, None, notes)


def _load_by_position(source: KerasModel, weights: Weights, notes: Notes) -> None:
    """A model that was converted from a .keras file keeps that file's paths, such as "layers/lstm/cell/vars/0"."""
    own = [(name, array) for name, array in weights if not re.match(r"optimizer|_?metrics|_?compile", name)]
    if len(own) != len(source.model.weights):
        raise mismatch(f"the file has {len(own)} arrays, and the model expects {len(source.model.weights)}")
    with tempfile.TemporaryDirectory() as folder:
        with h5py.File(path := Path(folder, "model.weights.h5"), "w") as file:
            for name, array in own:
                file[name] = array
        load_weights(source, path, None, None, notes)


def _of_keras_1(source: KerasModel, weights: Weights) -> dict[str, list[StoredWeight]]:
    """Keras 1 named a weight "lstm_1_W_i". The converter keeps the order of each top-level layer's weights."""
    tops: dict[str, set[str]] = {}
    for visit in source.walk():
        inner = re.sub(r"^(forward|backward)_", "", visit.layer.name)
        tops.setdefault(inner, set()).add((*visit.parents, visit.layer)[0].name)
    layers: dict[str, list[StoredWeight]] = {}
    for name, array in weights:
        named = _KERAS_1_NAME.fullmatch(name)
        if len(owners := tops.get(named[1] if named else "", set())) != 1:
            raise mismatch(f"the name '{name}' does not tell which layer the weight belongs to")
        layers.setdefault(min(owners), []).append(StoredWeight(name, array))
    if layers.keys() != {layer.name for layer in source.model.layers if layer.weights}:
        raise mismatch(f"the file has weights only for {', '.join(layers)}")
    return layers


def _of_part(source: KerasModel, weights: Weights, whole: Config) -> Weights:
    """Leave out the weights of the layers that were not built. Only exact names can show which those are."""
    kept = {layer.name for layer in source.model.layers if type(layer).__name__ != "InputLayer"}
    names = {top: {one.get("name") for _, one in objects(entry)} for top, entry in Layers(whole).entries.items()}
    own = []
    for name, array in weights:
        if len(tops := [top for top in names if names[top] & set(name.split("/")[:-1])]) != 1:
            raise mismatch(f"the name '{name}' does not tell which layer the weight belongs to")
        own += [(name, array)] * (tops[0] in kept)
    return own
