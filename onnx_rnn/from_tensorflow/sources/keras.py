"""A Keras model as a source, from a file of any generation or from memory."""

from __future__ import annotations

import copy
import json
from functools import cached_property, partial
from pathlib import Path

from onnx_rnn.core import files
from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.malformed import refusing_malformed
from onnx_rnn.core.options import as_path
from onnx_rnn.core.refusals import NeedsCodeError
from onnx_rnn.from_tensorflow.files.detect import detect, refuse_stand_in
from onnx_rnn.from_tensorflow.files.locating import Located, naming_archives
from onnx_rnn.from_tensorflow.graph.graph import Graph
from onnx_rnn.from_tensorflow.graph.taps import Tap
from onnx_rnn.from_tensorflow.keras.loading import load_model
from onnx_rnn.from_tensorflow.keras.model import KerasModel, from_live
from onnx_rnn.from_tensorflow.keras.tfjs.loading import load_tfjs
from onnx_rnn.from_tensorflow.keras.third_party.chains import VITERBI
from onnx_rnn.from_tensorflow.lift.findings import Findings
from onnx_rnn.from_tensorflow.lift.keras import lift_keras
from onnx_rnn.from_tensorflow.original.keras import trace_original
from onnx_rnn.from_tensorflow.original.references import Original, make_original
from onnx_rnn.from_tensorflow.original.unchanged import Unchanged
from onnx_rnn.from_tensorflow.original.unchanged_keras import cudnn_layers, unchanged_keras
from onnx_rnn.from_tensorflow.outline.dropout import keras_dropout
from onnx_rnn.from_tensorflow.outline.keras import KerasOutline
from onnx_rnn.from_tensorflow.outline.pairing import find_weights
from onnx_rnn.from_tensorflow.outline.scripts import naming_a_script
from onnx_rnn.from_tensorflow.outline.trial import Outline
from onnx_rnn.from_tensorflow.scripts.definitions import definitions
from onnx_rnn.from_tensorflow.sources.base import TensorFlowSource
from onnx_rnn.recurrence.layouts import keras_layout
from onnx_rnn.recurrence.value import Recurrence
from onnx_rnn.source.description import Dropout
from onnx_rnn.source.interface import Identity


class KerasSource(TensorFlowSource):
    @cached_property
    def _loaded(self) -> tuple[KerasModel, Identity]:
        if self.found:
            with naming_archives(self.found.archives), refusing_malformed("The Keras model"):
                return self._load(self.found)
        self._refuse_options("a live Keras model", "weights", "signature", "keras_version", "script")
        model = from_live(self.given)
        assert model is not None
        return model, Identity("live Keras model", f"Keras {model.version.text}", model.digest())

    def _load(self, found: Located) -> tuple[KerasModel, Identity]:
        assert found.config is not None
        self._refuse_options("a Keras file", "signature")
        if found.content == "Keras archive":
            refuse_stand_in(found.path)
        if found.tfjs:
            self._refuse_options("a TensorFlow.js model", "weights")
        weights = self._separate_weights(found)
        config = copy.deepcopy(found.config)  # loading edits it
        hashed = [*found.hashed, *filter(None, [weights])]
        digest = files.digest(hashed)
        script = self.options.script and partial(
            definitions, Path(self.options.script), self.options, config, self.notes
        )
        folder = next(iter(found.archives.values()), found.path).parent
        unpacked = found.path.parent if found.content == "Keras archive" else None
        try:
            if found.tfjs:
                model = load_tfjs(found.tfjs, self.options, self.notes, script or None)
                return model, Identity(found.content, found.tfjs.producer, digest)
            model = load_model(
                config,
                found.keras_version,
                weights or found.path,
                self.options,
                self.notes,
                script or None,
                folder,
                unpacked,
            )
        except NeedsCodeError as refusal:
            raise naming_a_script(refusal, as_path(self.given) or found.path, found.config, self.options) from None
        finally:  # a changed file is also the likeliest cause of any error
            if as_path(self.options.custom_objects) and files.digest(hashed) != digest:
                raise RefusedError(
                    f"The model's files changed while the --custom-objects file '{self.options.custom_objects}' ran, "
                    "as they do if it trains and saves a model. Restore them from a copy, and give a file that holds "
                    "only imports and definitions."
                )
        return model, Identity(found.content, f"Keras {model.version.text}", digest)

    def _separate_weights(self, found: Located) -> Path | None:
        """The weights that the user gave or that lie beside an architecture. None means those in the model's file."""
        weights = Path(self.options.weights) if self.options.weights else None
        if not weights and (found.pair or found.content == "Keras JSON"):
            pair = found.pair or find_weights(found, self.options)
            self.notes.add("assumption", pair.pairing)
            weights = pair.weights
        if weights and detect(weights) != "hdf5":
            raise RefusedError(
                f"'{weights}' is not an HDF5 file. Give --weights the .h5 file from `model.save_weights()`, "
                "unpacked if it is in an archive."
            )
        return weights

    @property
    def model(self) -> KerasModel:
        return self._loaded[0]

    @property
    def identity(self) -> Identity:
        return self._loaded[1]

    @cached_property
    def original(self) -> Original:
        prepared, is_rewritten = trace_original(self.model, self.options, self.notes, self._loops())
        return make_original(prepared, is_rewritten, self._taps(), self.options, self.notes)

    def _loops(self) -> list[str]:
        return [name for name, _ in (self._findings.kept or {}).values()]

    def _taps(self) -> list[Tap]:
        return [tap for tap in self._findings.taps if tap.name.endswith(f"/{VITERBI}")]  # tracing marks the layers

    @cached_property
    def _findings(self) -> Findings:
        """What stays a loop, which only lifting knows. The original can still run if lifting fails."""
        try:
            return self._lifting[1]
        except RefusedError:
            return Findings(self.notes)

    def _graph_to_lift(self) -> tuple[Graph, Findings]:
        prepared, kept = lift_keras(self.model, self.options, self.notes)
        return prepared.graph, Findings(self.notes, kept)

    def _layout_of(self, recurrence: Recurrence) -> str:
        model, path = self.model, recurrence.name.partition("#")[0]
        for layer in (visit.layer for visit in model.recurrent_layers() if visit.path == path):
            return keras_layout(model.stored.get(id(layer)) or (layer.get_weights() if model.is_cudnn(layer) else []))
        return "keras"

    def _outline(self, found: Located) -> Outline:
        return KerasOutline(as_path(self.given) or found.path, found, self.options)

    def dropout(self) -> list[Dropout] | None:
        if self.found and self.found.config:
            with refusing_malformed("The model"):
                return keras_dropout(self.found.config)
        try:
            return keras_dropout(json.loads(self.model.model.to_json()))
        except (NotImplementedError, TypeError, ValueError):  # a subclass need not have a configuration
            return None

    def _uses_cudnn(self) -> bool:
        return bool(cudnn_layers(self.model))

    def _unchanged(self, cudnn: bool) -> list[Unchanged]:
        return unchanged_keras(self.model, self.original, self.options, self._loops(), self._taps(), cudnn)
