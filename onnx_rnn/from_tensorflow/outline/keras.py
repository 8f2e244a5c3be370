"""Describe a Keras model from its configuration alone, and find the options that `convert` needs for it."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.notes import Notes
from onnx_rnn.core.options import SourceOptions
from onnx_rnn.core.refusals import NeedsCodeError
from onnx_rnn.from_tensorflow.files import keras_config as configs
from onnx_rnn.from_tensorflow.files.detect import detect
from onnx_rnn.from_tensorflow.files.hdf5_cells import StoredCell, hdf5_cells
from onnx_rnn.from_tensorflow.files.keras_config import Config
from onnx_rnn.from_tensorflow.files.locating import Located
from onnx_rnn.from_tensorflow.keras import keras1
from onnx_rnn.from_tensorflow.keras.defaults import normalize
from onnx_rnn.from_tensorflow.keras.lambdas import resolve_lambdas
from onnx_rnn.from_tensorflow.keras.loss_heads import without_loss
from onnx_rnn.from_tensorflow.keras.parts import Part, first_that_works
from onnx_rnn.from_tensorflow.keras.tfjs.loading import architecture_of
from onnx_rnn.from_tensorflow.keras.third_party.recognising import recognise_layers
from onnx_rnn.from_tensorflow.keras.version import KerasVersion
from onnx_rnn.from_tensorflow.keras.vetting import vet
from onnx_rnn.from_tensorflow.outline.dropout import KERAS_RECURRENT, keras_dropout
from onnx_rnn.from_tensorflow.outline.pairing import find_weights
from onnx_rnn.from_tensorflow.outline.scripts import naming_a_script
from onnx_rnn.from_tensorflow.outline.trial import Outline
from onnx_rnn.source.description import Inspection, LayerSummary, TensorSummary

_KINDS = {"LSTM": "LSTM", "GRU": "GRU", "SimpleRNN": "RNN"}


class KerasOutline(Outline):
    def __init__(self, given: Path, found: Located, options: SourceOptions) -> None:
        assert found.config is not None
        super().__init__(options)
        self._path = given
        config, stated = found.config, options.keras_version or found.keras_version
        if found.tfjs:
            config, version = architecture_of(found.tfjs, options, Notes())
            stated = version.text
        if keras1.is_keras1(config) or any(kind == "Merge" for kind, _ in configs.objects(config)):
            config = keras1.upgrade(config | {"keras_version": stated or "1.2.2"})
        config = without_loss(config, {}, options, Notes())
        weights = self._find_weights(found)
        if options.custom_objects is None and options.script is None:
            self._find_code(
                config, KerasVersion.parse(str(stated or ("3.99" if configs.is_keras3(config) else "2.99")))
            )
        stored = hdf5_cells(weights)[0] if weights else []
        self.inspection = Inspection(
            found.content,
            found.tfjs.producer if found.tfjs else f"Keras {stated}" if stated else None,
            list(_inputs(config)),
            [TensorSummary(name) for name in _output_names(config)],
            dropout=keras_dropout(config),
            layers=list(_layers(config, stored)),
        )

    def _find_weights(self, found: Located) -> Path | None:
        """The HDF5 file that holds the weights, if one is at hand."""
        if (stated := self.options.weights or (found.pair and found.pair.weights)) or found.content != "Keras JSON":
            path = Path(stated or found.path)
            return path if _is_hdf5(path) else None
        try:
            paired = find_weights(found, self.options)
        except RefusedError as refusal:
            self._is_blocked = True
            self.work_around(refusal)
            return None
        return paired.weights

    def _find_code(self, config: Config, version: KerasVersion) -> None:
        """Note each custom layer and Lambda that needs code, unless it lies outside the part to convert."""
        config, missing = copy.deepcopy(config), list[NeedsCodeError]()
        known = recognise_layers(config, version, (), None, Notes())
        normalize(config, version, set())

        def look(part: Part) -> None:
            own, stubs = copy.deepcopy(part.config), dict[str, Any](known)
            missing.clear()
            with _collecting(missing):
                resolve_lambdas(own, stubs, version, Notes(), None)
            with _collecting(missing):
                vet(own, version, stubs)
            if missing:
                raise missing[0]

        with suppress(NeedsCodeError):
            first_that_works(config, self.options, look)
        for refusal in missing:
            self._is_blocked = True
            self.work_around(naming_a_script(refusal, self._path, config, self._given))


@contextmanager
def _collecting(missing: list[NeedsCodeError]) -> Iterator[None]:
    try:
        yield
    except NeedsCodeError as refusal:
        missing.append(refusal)
    except RefusedError:
        pass  # the trial export will run into it, and report it


def _is_hdf5(path: Path) -> bool:
    try:
        return detect(path) == "hdf5"
    except RefusedError:
        return False


def _items(value: Any) -> Any:
    """Keras wraps a tuple in a dictionary."""
    return (value.get("items") or value.get("config")) if isinstance(value, dict) else value


def _inputs(config: Config) -> Iterator[TensorSummary]:
    layers = configs.top_layers(config)
    for entry in [entry for entry in layers if entry.get("class_name") == "InputLayer"] or layers[:1]:
        settings = entry["config"]
        shape = _items(settings.get("batch_input_shape") or settings.get("batch_shape"))
        sizes = tuple(size if isinstance(size, int) else "?" for size in shape) if isinstance(shape, list) else None
        suffix = "" if entry.get("class_name") == "InputLayer" else "_input"
        dtype = settings.get("dtype")
        yield TensorSummary(f"{settings.get('name')}{suffix}", dtype if isinstance(dtype, str) else None, sizes)


def _output_names(config: Config) -> list[str]:
    def names(item: Any) -> list[str]:
        if isinstance(item, dict):
            return [str(key) for key in item] if "class_name" not in item else names(_items(item))
        if isinstance(item, list):
            return [item[0]] if item and isinstance(item[0], str) else [name for part in item for name in names(part)]
        return []

    stated = names(config["config"].get("output_layers")) if isinstance(config["config"], dict) else []
    return stated or [str(entry["config"].get("name")) for entry in configs.top_layers(config)[-1:]]


def _layers(model: Config, stored: list[StoredCell], prefix: str = "") -> Iterator[LayerSummary]:
    for entry in configs.top_layers(model):
        name, is_paired = f"{prefix}{entry['config'].get('name')}", False
        while isinstance(inner := entry["config"].get("layer"), dict) and isinstance(inner.get("config"), dict):
            is_paired, entry = is_paired or entry.get("class_name") == "Bidirectional", inner
        origin, settings = str(entry.get("class_name")), entry["config"]
        if "layers" in settings:
            yield from _layers(entry, stored, f"{name}/")
        elif origin in KERAS_RECURRENT or "return_sequences" in settings:
            direction = "bidirectional" if is_paired else "backward" if settings.get("go_backwards") else "forward"
            own = next((cell for cell in stored if f"{cell.name}/".startswith(f"{name}/")), None)
            cells = [(kind, cell) for kind, cell in configs.objects(settings.get("cell") or {}) if "units" in cell]
            for depth, (kind, cell) in enumerate(cells or [(origin, settings)]):
                path = f"{name}/cell_{depth}" if len(cells) > 1 else name
                yield _cell(path, kind, cell, direction, None if depth else own)


def _cell(name: str, origin: str, settings: Config, direction: str, stored: StoredCell | None) -> LayerSummary:
    is_cudnn = origin.startswith("CuDNN") or (stored is not None and stored.layout == "keras-cudnn")
    kind = _KINDS.get(origin.removeprefix("CuDNN").removesuffix("Cell"))
    stated = [settings.get(key) for key in ("recurrent_activation", "activation")]
    units = settings.get("units")
    return LayerSummary(
        name,
        origin,
        kind,
        len(next(iter(stored.arrays.values()))) if stored else None,
        units if isinstance(units, int) else None,
        direction,
        ["sigmoid", "tanh"] if is_cudnn else [word for word in stated if isinstance(word, str)],
        [f"reset {'after' if is_cudnn or settings.get('reset_after') else 'before'}"] * (kind == "GRU"),
        stored.layout if stored else "keras-cudnn" if is_cudnn else "keras",
        kind or "Loop",
        None if kind else f"ONNX has no node for a {origin}",
    )
