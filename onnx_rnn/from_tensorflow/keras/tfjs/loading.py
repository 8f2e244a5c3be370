"""Build a Keras model from a TensorFlow.js layers model, and choose whose rules it follows."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.notes import Notes
from onnx_rnn.core.options import SourceOptions
from onnx_rnn.core.refusals import NeedsCodeError
from onnx_rnn.from_tensorflow.files import keras_config as configs
from onnx_rnn.from_tensorflow.files.keras_config import Config
from onnx_rnn.from_tensorflow.files.tfjs import TfjsModel
from onnx_rnn.from_tensorflow.keras import keras1
from onnx_rnn.from_tensorflow.keras.custom_objects import CodeLoader
from onnx_rnn.from_tensorflow.keras.loading import build_model, version_of
from onnx_rnn.from_tensorflow.keras.model import KerasModel
from onnx_rnn.from_tensorflow.keras.tfjs.configs import Translation, has_masks
from onnx_rnn.from_tensorflow.keras.tfjs.weights import load_tfjs_weights
from onnx_rnn.from_tensorflow.keras.version import KerasVersion


def load_tfjs(
    model: TfjsModel,
    options: SourceOptions,
    notes: Notes,
    script: Callable[[KerasVersion], dict[str, Any]] | None = None,
) -> KerasModel:
    weights = model.weights()
    config, version = architecture_of(model, options, notes)
    backend = "theano" if model.topology.get("backend") == "theano" and version.is_standalone else "tensorflow"
    version = replace(version, on_theano=backend == "theano")
    loader = CodeLoader(version)
    from_script, given = script(version) if script else {}, loader.load(options.custom_objects)
    if version.is_tfjs:
        _require_own_layers(model, from_script | given)
    size = sum(array.nbytes for _, array in weights)
    source, whole, is_part = build_model(
        config, loader, from_script, given, None, size, model.path.parent, options, notes
    )
    load_tfjs_weights(source, weights, whole if is_part else None, backend, notes)
    return source


def architecture_of(model: TfjsModel, options: SourceOptions, notes: Notes) -> tuple[Config, KerasVersion]:
    """TensorFlow.js's reading of the model, unless it cannot run the file or the user names a version of Keras."""
    config = copy.deepcopy(model.architecture)
    if keras1.is_keras1(config):
        return _as_keras(config, model, "it does not read Keras 1's settings", options, notes)
    translation = Translation(config, model.weight_names)
    if model.was_saved_by_tfjs:
        if options.keras_version:
            return translation.config, version_of(translation.config, None, None, options, notes)
    elif options.keras_version or translation.obstacles:
        return _as_keras(config, model, next(iter(translation.obstacles), ""), options, notes)
    if translation.unchecked:
        raise RefusedError(
            f"onnx-rnn cannot tell what TensorFlow.js computes for {translation.unchecked[0]}. To have the model "
            f"computed as Keras does, give --keras-version {model.keras_version or '2.15.0'}."
        )
    if not model.was_saved_by_tfjs:
        _note_differences(model, translation, notes)
    elif translation.obstacles and not translation.foreign:
        notes.add(
            "assumption",
            f"TensorFlow.js cannot run this file as it is: {translation.obstacles[0]}. Keras's rules fill that gap.",
        )
    return translation.config, KerasVersion.of_tfjs()


def _as_keras(
    config: Config, model: TfjsModel, obstacle: str, options: SourceOptions, notes: Notes
) -> tuple[Config, KerasVersion]:
    stated = model.keras_version
    is_keras3 = configs.is_keras3(config) or str(options.keras_version or stated).startswith("3")
    for entry in configs.dictionaries(config):
        if entry.get("class_name") == "InputLayer":  # people rename its shape by hand, for TensorFlow.js
            for key in entry["config"].keys() & {"batch_shape", "batch_input_shape", "batchInputShape"}:
                entry["config"]["batch_shape" if is_keras3 else "batch_input_shape"] = entry["config"].pop(key)
    version = version_of(config, stated if not is_keras3 or str(stated).startswith("3") else None, None, options, notes)
    if is_keras3:
        _restore_modules(config, version)
    if not options.keras_version:
        notes.add(
            "assumption",
            f"TensorFlow.js cannot run this file as it is: {obstacle}. So it is computed as in Keras {version.text}.",
        )
    return config, version


def _restore_modules(config: Config, version: KerasVersion) -> None:
    """The converter strips every "module" from a .keras file, but Keras 3 needs that of a layer inside a layer."""
    for _, settings in configs.objects(config):
        for entry in (*map(settings.get, ("layer", "backward_layer", "cell")), *settings.get("cells", ())):
            if isinstance(entry, dict) and hasattr(version.framework.layers, entry["class_name"]):
                entry.setdefault("module", "keras.layers")


def _note_differences(model: TfjsModel, translation: Translation, notes: Notes) -> None:
    differences, version = list(translation.differences), model.keras_version or "2.15.0"
    layers = [settings for _, settings in configs.objects(translation.config)]
    if version.startswith("3") and any("hard_sigmoid" in map(str, settings.values()) for settings in layers):
        differences.append("hard_sigmoid is 0.2x + 0.5, and not x/6 + 0.5")
    if has_masks(translation.config):
        differences.append("masks follow other rules")
    if differences:
        notes.add(
            "assumption",
            f"The model is computed as in TensorFlow.js, which differs from the Keras that trained it: "
            f"{'; '.join(differences)}. For Keras's results, give --keras-version {version}.",
        )


def _require_own_layers(model: TfjsModel, custom: Mapping[str, Any]) -> None:
    """A layer that was written in JavaScript may have the name of one that only Keras has."""
    if missing := [kind for kind in Translation(model.architecture, ()).foreign if kind not in custom]:
        raise NeedsCodeError.undefined(
            f"The model uses '{missing[0]}', which is not part of TensorFlow.js. Define it as a Keras layer under "
            "that name in a Python file, and give the file with --custom-objects."
        )
