"""Build a Keras model from a file of any generation."""

from __future__ import annotations

import copy
import json
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from onnx_rnn.core import limits
from onnx_rnn.core.errors import OnnxRnnError, RefusedError, brief
from onnx_rnn.core.malformed import refusing_malformed
from onnx_rnn.core.notes import Notes
from onnx_rnn.core.options import Dimension, SourceOptions
from onnx_rnn.from_tensorflow.files import keras_config as configs
from onnx_rnn.from_tensorflow.files.hdf5 import open_hdf5, text_attribute
from onnx_rnn.from_tensorflow.files.keras_config import Config
from onnx_rnn.from_tensorflow.keras import keras1
from onnx_rnn.from_tensorflow.keras.behaviour import old_classes
from onnx_rnn.from_tensorflow.keras.cell_constants import showing_constants_to_cells
from onnx_rnn.from_tensorflow.keras.custom_objects import CodeLoader
from onnx_rnn.from_tensorflow.keras.defaults import normalize
from onnx_rnn.from_tensorflow.keras.feature_columns import finding_normalizers
from onnx_rnn.from_tensorflow.keras.internals import (
    Layer,
    Model,
    Variable,
    internal,
)
from onnx_rnn.from_tensorflow.keras.lambdas import finding_mask_functions, resolve_lambdas
from onnx_rnn.from_tensorflow.keras.loss_heads import without_loss
from onnx_rnn.from_tensorflow.keras.model import KerasModel
from onnx_rnn.from_tensorflow.keras.parts import Layers, Part, first_that_works, listing_every_layer
from onnx_rnn.from_tensorflow.keras.third_party.recognising import recognise_layers
from onnx_rnn.from_tensorflow.keras.version import KerasVersion
from onnx_rnn.from_tensorflow.keras.vetting import vet
from onnx_rnn.from_tensorflow.keras.vocabularies import inline_vocabulary_files, loading_vocabularies
from onnx_rnn.from_tensorflow.keras.weights import StoredWeights, load_weights, read_weights, refuse_if_empty
from onnx_rnn.from_tensorflow.keras.wiring import as_the_file_wires_it
from onnx_rnn.from_tensorflow.patching import patched

_WRAPPER = re.compile(r"config=.*Exception encountered: ", re.DOTALL)
_FAILED_CLASS = re.compile(r"Error when deserializing class '(\w+)'")
_QUOTED_CONFIG = re.compile(r"Full object config: .*", re.DOTALL)


def load_model(
    config: Config,
    stated: str | None,
    weights: Path,
    options: SourceOptions,
    notes: Notes,
    script: Callable[[KerasVersion], dict[str, Any]] | None = None,
    folder: Path | None = None,
    unpacked: Path | None = None,
) -> KerasModel:
    """`stated` is the version of Keras that the file names, if any. `weights` is an HDF5 file.

    `script` gives the definitions of the user's script. `folder` is the model's own, if that is not the weights'.
    `unpacked` holds the parts of its .keras file, among them the vocabularies, which no file of weights has.
    """
    version = version_of(config, stated or config.get("keras_version"), weights, options, notes)
    with open_hdf5(weights) as file:
        stored = read_weights(file)
        refuse_if_empty(file, weights, config)
    if stored and version.is_standalone:
        version = replace(version, on_theano=stored.backend == "theano")
    loader = CodeLoader(version)
    from_script, given = script(version) if script else {}, loader.load(options.custom_objects)
    size, folder = weights.stat().st_size, folder or weights.parent
    source, config, is_part = build_model(config, loader, from_script, given, weights, size, folder, options, notes)
    with loading_vocabularies(source, unpacked or weights.parent):
        if not is_part:
            load_weights(
                source, weights, stored, list(Layers(config).entries) if version.generation == 1 else None, notes
            )
        else:
            _load_weights_of_part(source, weights, stored, Layers(config), notes)
    return source


def build_model(
    config: Config,
    loader: CodeLoader,
    from_script: dict[str, Any],
    given: dict[str, Any],
    weights: Path | None,
    stored_bytes: int,
    folder: Path,
    options: SourceOptions,
    notes: Notes,
) -> tuple[KerasModel, Config, bool]:
    """The model without its weights, its architecture in today's terms, and whether only a part of that was built.

    `from_script` and `given` are the user's definitions. `weights` is the HDF5 file, if there is one.
    """
    version = loader.version
    custom = from_script | given
    with building():
        if version.generation == 1 or any(kind == "Merge" for kind, _ in configs.objects(config)):
            config = keras1.upgrade(config | {"keras_version": version.text}, theano=version.on_theano)
        custom |= recognise_layers(config, version, custom, weights, notes)
        normalize(config, version, set(custom))

    def build(part: Part) -> Model:
        own, names = copy.deepcopy(part.config), dict(custom)
        with building(), weight_budget(version, stored_bytes), showing_constants_to_cells(version):
            resolve_lambdas(own, names, version, notes, loader.lambda_scope() if options.allow_code else None)
            inline_vocabulary_files(own, folder, notes)
            vet(own, version, names)
            part.check_inputs(notes)
            _drop_window_names(own, names)
            return _built(_deserialize(own, version, old_classes(version) | names), version, options)

    with refusing_malformed("The architecture"):
        part, model = first_that_works(without_loss(config, given, options, notes), options, build)
    source = KerasModel(model, version)
    _restore_zero_outputs(source, config)
    return source, config, part.config is not config


def _drop_window_names(config: Config, custom: Mapping[str, Any]) -> None:
    """Let `STFTSpectrogram` be built without SciPy. Its window only initialises kernels that the file stores."""
    if "STFTSpectrogram" not in custom and find_spec("scipy") is None:
        for kind, settings in configs.objects(config):
            if kind == "STFTSpectrogram":
                settings["window"] = None


def _load_weights_of_part(
    source: KerasModel, path: Path, stored: StoredWeights | None, whole: Layers, notes: Notes
) -> None:
    if stored is None:
        with listing_every_layer(source.model, whole, source.version):
            load_weights(source, path, None, None, notes)
        return
    if stored.layers.keys() <= whole.entries.keys():  # otherwise the names are another run's, and tell nothing
        kept = {layer.name for layer in source.model.layers if type(layer).__name__ != "InputLayer"}
        stored = replace(stored, layers={name: arrays for name, arrays in stored.layers.items() if name in kept})
    load_weights(source, path, stored, list(whole.entries), notes)


def _restore_zero_outputs(source: KerasModel, config: Config) -> None:
    """Make `Bidirectional` output zeros at a masked last step, if the file says so. Only TensorFlow 1.13's do."""
    if source.version.text == "2.2.4-tf":
        wrappers = [settings for kind, settings in configs.objects(config) if kind == "Bidirectional"]
        names = {settings["name"] for settings in wrappers if settings["layer"]["config"].get("zero_output_for_mask")}
        for visit in source.recurrent_layers():
            if visit.parents and visit.parents[-1].name in names:
                visit.layer.zero_output_for_mask = True


def version_of(
    config: Config, stated: object, weights: Path | None, options: SourceOptions, notes: Notes
) -> KerasVersion:
    """The version of Keras that wrote the model: from --keras-version, the architecture, the weights, or a guess."""
    generation = 3 if configs.is_keras3(config) else 1 if keras1.is_keras1(config) else None
    stated = stated or (weights and _version_of_weights(weights, generation or 2))
    if text := options.keras_version or stated:
        version = KerasVersion.parse(str(text))
        written_by = generation or (stated and KerasVersion.parse(str(stated)).generation) or 2
        if (written_by == 3) != (version.generation == 3):
            raise RefusedError(f"This architecture is from Keras {written_by}, not {text}. Correct --keras-version.")
    else:
        latest = "1.2.2" if generation == 1 else KerasVersion.parse(str(generation or 2)).framework.__version__
        version = KerasVersion.parse(latest, is_assumed=True)
        notes.add(
            "assumption", f"The file names no version of Keras, so it is read as {version.text} (--keras-version)."
        )
    if version.numbers > KerasVersion.parse(installed := version.framework.__version__).numbers:
        notes.add("assumption", f"Keras {installed}, which is installed, computes what the newer {version.text} did.")
    return version


def _version_of_weights(weights: Path, generation: int) -> str | None:
    """The version that saved the weights, unless it is of another generation than the architecture."""
    with open_hdf5(weights) as file:
        stated = text_attribute(file, "keras_version")
    return stated if stated and stated.startswith(str(generation)) else None


@contextmanager
def building() -> Iterator[None]:
    """Turn any exception that Keras raises while it builds or calls a model into a refusal. Ours pass through."""
    try:
        yield
    except Exception as error:
        chain: list[BaseException] = [error]
        while chain[-1].__context__ is not None:
            chain.append(chain[-1].__context__)
        if ours := [cause for cause in chain if isinstance(cause, OnnxRnnError)]:
            raise ours[-1] from ours[-1].__cause__  # without the text that Keras adds to it
        raise RefusedError(f"Keras cannot build this model: {_root_cause(chain)}") from error


def _root_cause(chain: list[BaseException]) -> str:
    """What went wrong, and what to do. `chain` is an exception, and then those that it was raised in answer to.

    Keras wraps a layer's error in one for each enclosing model, and each of those quotes a whole configuration.
    """
    place, cause = "", chain[0]
    for inner in chain[1:]:
        if not _WRAPPER.search(str(cause)):
            break
        if named := _FAILED_CLASS.match(str(cause)):
            place = f"in a {named[1]}, "
        cause = inner
    text = re.sub(r"\x1b\[\d+m", "", str(getattr(cause, "message", None) or cause))  # Keras 3 sets parts in bold
    detail = brief(_QUOTED_CONFIG.sub("", text), 700).removesuffix(".")
    advice = (
        "Install what is missing in the environment that runs onnx-rnn."
        if isinstance(cause, ImportError)
        else "Check --custom-objects, --shape and --keras-version, and that the file is complete."
    )
    return f"{place}{type(cause).__name__}: {detail}. {advice}"


@contextmanager
def weight_budget(version: KerasVersion, stored_bytes: int) -> Iterator[None]:
    """Stop a configuration from allocating far more weights than its file could fill."""
    layer_class = version.framework.layers.Layer
    add_weight, total = layer_class.add_weight, 0

    def within_budget(layer: Layer, *args: Any, **kwargs: Any) -> Variable:
        nonlocal total
        shape = kwargs.get("shape") or next((item for item in args if isinstance(item, tuple | list)), ())
        total += 4 * math.prod(int(size or 1) for size in shape)
        limits.check_array(f"The architecture, at '{layer.name}',", total, stored_bytes)
        return add_weight(layer, *args, **kwargs)

    with patched(layer_class, add_weight=within_budget):
        yield


def _deserialize(config: Config, version: KerasVersion, custom: Mapping[str, Any]) -> Model:
    keras, is_legacy = version.framework, "module" not in config
    serialization = internal(keras, "saving.serialization_lib")
    if is_legacy or version.generation < 3:
        json_utils = internal(
            keras, "legacy.saving.json_utils" if version.generation == 3 else "saving.legacy.saved_model.json_utils"
        )
        config = json_utils.decode(json.dumps(config))
    with (
        keras.utils.custom_object_scope(dict(custom)),
        serialization.SafeModeScope(True),
        finding_normalizers(config, custom),
        as_the_file_wires_it() if version.generation < 3 else finding_mask_functions(version, custom),
    ):
        if not is_legacy:
            with serialization.ObjectSharingScope():
                return serialization.deserialize_keras_object(config, dict(custom))
        if version.generation < 3:
            return keras.layers.deserialize(config, dict(custom), use_legacy_format=True)
        with internal(keras, "legacy.saving.saving_options").keras_option_scope(use_legacy_config=True):
            return internal(keras, "legacy.saving.saving_utils").model_from_config(config, dict(custom))


def _built(model: Model, version: KerasVersion, options: SourceOptions) -> Model:
    if not isinstance(model, version.framework.Model):
        raise RefusedError(f"The architecture is of a {type(model).__name__}, not of a model. Give a whole model.")
    if model.built:
        return model
    if len(options.shape) != 1:
        raise RefusedError(
            "The model does not record the shape of its input. Give it, as in --shape input=batch,time,N "
            "with the number of values in each step for N."
        )
    (shape,) = options.shape.values()
    if version.generation == 3 and not isinstance(model, version.framework.Sequential):
        model(version.framework.Input(batch_shape=free_sizes(shape)))  # `build` would not reach a subclass's layers
    else:
        model.build(free_sizes(shape))
    return model


def free_sizes(shape: Sequence[Dimension]) -> tuple[int | None, ...]:
    return tuple(size if isinstance(size, int) else None for size in shape)
