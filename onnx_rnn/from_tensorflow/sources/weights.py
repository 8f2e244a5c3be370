"""Weights with no architecture as a source. Their layers can be listed and exported, but there is no model to run."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.notes import Notes
from onnx_rnn.core.options import SourceOptions
from onnx_rnn.from_tensorflow.files.locating import Located, naming_archives
from onnx_rnn.from_tensorflow.keras.weights_files import open_weights
from onnx_rnn.from_tensorflow.lift.bare_weights import Assumptions, bare_layers
from onnx_rnn.from_tensorflow.outline.pairing import with_partner
from onnx_rnn.from_tensorflow.outline.scripts import script_for_weights
from onnx_rnn.from_tensorflow.sources.keras import KerasSource
from onnx_rnn.gate.probes.data import Data
from onnx_rnn.recurrence.layers import FoundLayer
from onnx_rnn.source.description import Inspection, LayerSummary, convert_line
from onnx_rnn.source.interface import Export, Source


class WeightsSource(Source):
    def __init__(self, path: Path, found: Located, options: SourceOptions, resources: ExitStack, notes: Notes) -> None:
        super().__init__(resources, notes)
        self.path, self.found, self.options = path, found, options
        self.is_keras = found.content == "Keras weights"

    def as_model(self) -> Source:
        if self.is_keras and not self.options.weights and (paired := with_partner(self.found, self.options)):
            return KerasSource(self.path, paired, self.options, self.resources, self.notes)
        return self

    def inspect(self) -> Inspection:
        try:
            if (model := self.as_model()) is not self:
                return model.inspect()
            obstacle, command = self._obstacle()
        except RefusedError as several:
            obstacle, command = several, convert_line("ARCHITECTURE.json", replace(self.options, weights=self.path))
        return Inspection(
            self.found.content,
            f"Keras {self.found.keras_version}" if self.found.keras_version else None,
            layers=[replace(LayerSummary.of(layer), becomes=None) for layer in self.layers()],
            obstacles=[f"{str(obstacle).removesuffix('.')}. To get only the arrays, use `onnx-rnn weights`."],
            command=command,
            notes=list(self.notes),
        )

    def _obstacle(self) -> tuple[RefusedError, str]:
        """Why these weights do not convert, and the command that comes closest."""
        path, with_weights = self.found.path, replace(self.options, weights=self.path)
        with naming_archives(self.found.archives):
            weights = open_weights(self.found)
        if not weights:
            return RefusedError(
                f"The checkpoint '{path}' has weights but no architecture: '{path.name}.meta' is missing. "
                "Give the graph (.meta, .pb or .pbtxt) as the source, and this checkpoint with --weights."
            ), convert_line("GRAPH.meta", with_weights)
        lack = f"'{path}' holds weights but no architecture."
        if script := script_for_weights(self.path, weights, self._layers_if_readable()):
            command = convert_line(self.path, replace(self.options, script=script))
            advice = f"{lack} '{script}' looks like the script that built the model. If you trust it, run `{command}`"
            return RefusedError(advice, remedy={"script": script}), command
        advice = f"{lack} Give the .py or .ipynb file that built the model with --script."
        remedy = {"script": "SCRIPT.py"}
        if not self.is_keras:
            command = convert_line(self.path, replace(self.options, script=remedy["script"]))
            return RefusedError(advice, remedy=remedy), command
        advice += " Or give the architecture, from `model.to_json()`, as the source and this file with --weights."
        return RefusedError(advice, remedy=remedy), convert_line("ARCHITECTURE.json", with_weights)

    def _layers_if_readable(self) -> list[FoundLayer]:
        try:
            return bare_layers(self.found, Assumptions(None, None, None), Notes())
        except RefusedError:
            return []

    def layers(self, forget_bias: float | None = None, gate_activation: str | None = None) -> list[FoundLayer]:
        with naming_archives(self.found.archives):
            return bare_layers(
                self.found, Assumptions(forget_bias, gate_activation, self.options.keras_version), self.notes
            )

    def layers_to_export(self, forget_bias: float | None, gate_activation: str | None) -> list[FoundLayer]:
        if self.options != SourceOptions(keras_version=self.options.keras_version):
            raise RefusedError(f"'{self.path}' holds weights alone. Leave out the options for reading a model.")
        return self.layers(forget_bias, gate_activation)

    def _refuse(self) -> NoReturn:
        with naming_archives(self.found.archives):
            raise self._obstacle()[0]

    @property
    def identity(self) -> NoReturn:
        self._refuse()

    @property
    def runner(self) -> NoReturn:
        self._refuse()

    def export(self, path: Path, final_name: str, how: Export) -> None:
        self._refuse()

    def reference(self, data: Data | None, seed: int) -> NoReturn:
        self._refuse()
