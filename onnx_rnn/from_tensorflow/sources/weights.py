"""Weights with no architecture as a source. Their layers can be listed and exported, but there is no model to run."""

from __future__ import annotations

import re
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.notes import Notes
from onnx_rnn.core.options import SourceOptions
from onnx_rnn.from_tensorflow.files.locating import Located, naming_archives
from onnx_rnn.from_tensorflow.lift.bare_weights import Assumptions, bare_layers
from onnx_rnn.from_tensorflow.outline.trial import convert_line
from onnx_rnn.gate.probes.data import Data
from onnx_rnn.recurrence.layers import FoundLayer
from onnx_rnn.source.description import Inspection, LayerSummary
from onnx_rnn.source.interface import Source


class WeightsSource(Source):
    def __init__(self, path: Path, found: Located, options: SourceOptions, resources: ExitStack, notes: Notes) -> None:
        super().__init__(resources, notes)
        self.path, self.found, self.options = path, found, options
        self.is_keras = found.content == "Keras weights"

    def inspect(self) -> Inspection:
        what, architecture = (
            ("`model.to_json()`", "ARCHITECTURE.json") if self.is_keras else ("a .meta or .pb file", "GRAPH.meta")
        )
        return Inspection(
            self.found.content,
            f"Keras {self.found.keras_version}" if self.found.keras_version else None,
            layers=[replace(LayerSummary.of(layer), becomes=None) for layer in self.layers()],
            obstacles=[
                f"The file holds weights but no architecture, which `convert` takes from {what}. "
                "`onnx-rnn weights` needs none."
            ],
            command=convert_line(architecture, replace(self.options, weights=self.path)),
            notes=list(self.notes),
        )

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
        path = self.found.path
        with naming_archives(self.found.archives):
            if self.is_keras:
                raise RefusedError(
                    f"'{path}' holds weights but no architecture. Give the architecture, from `model.to_json()`, as "
                    "the source and this file with --weights. You can also build the model in Python, load the weights "
                    f"and call onnx_rnn.convert(). {_warning_on_defaults(self.found.keras_version)}"
                )
            raise RefusedError(
                f"The checkpoint '{path}' has weights but no architecture: '{path.name}.meta' is missing. "
                "Give the graph (.meta, .pb or .pbtxt) as the source, and this checkpoint with --weights."
            )

    @property
    def identity(self) -> NoReturn:
        self._refuse()

    @property
    def runner(self) -> NoReturn:
        self._refuse()

    def export(self, path: Path, final_name: str, *, opset: int, require_canonical: bool, streaming: bool) -> None:
        self._refuse()

    def reference(self, data: Data | None, seed: int) -> NoReturn:
        self._refuse()


def _warning_on_defaults(version: str | None) -> str:
    """What can go wrong when weights from this version of Keras are loaded into a model that is built today."""
    unseen = "Verification cannot notice other activations than those of training, since weights do not record them."
    numbers = tuple(map(int, re.findall(r"\d{1,4}", version or "")[:2]))
    if numbers >= (3, 0):
        return unseen
    if numbers >= (2, 3):
        return f"Use tf_keras, since Keras 3 changed hard_sigmoid and the rules for masks. {unseen}"
    origin = f"This file is from Keras {version}" if version else "This file names no version"
    return (
        "But an old script builds another model today: up to Keras 2.2 and TensorFlow 1.15, LSTM and GRU layers had "
        f"hard_sigmoid gates by default. {origin}. For such layers, use tf_keras and set "
        f"recurrent_activation='hard_sigmoid', unless the script chose another. {unseen}"
    )
