"""Suggest a `--script` from among the files around a model."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from onnx_rnn.core.options import SourceOptions
from onnx_rnn.core.refusals import NeedsCodeError
from onnx_rnn.from_tensorflow.files.keras_config import Config, dictionaries
from onnx_rnn.from_tensorflow.files.nearby_scripts import likely_script
from onnx_rnn.from_tensorflow.keras.naming import unnumbered
from onnx_rnn.from_tensorflow.keras.weights_files import WeightsFile
from onnx_rnn.recurrence.layers import FoundLayer
from onnx_rnn.source.description import convert_line

_TELLING_LAYERS = ("Bidirectional", "Embedding", "TimeDistributed", "Conv1D", "Conv2D", "BatchNormalization", "Lambda")


def script_for_weights(given: Path, weights: WeightsFile, layers: Sequence[FoundLayer]) -> Path | None:
    """One that makes a Keras model with recurrent layers of these kinds, and best with the same sizes and layers."""
    cells = [recurrence.cell for layer in layers for recurrence in layer.recurrences]
    kinds = {rf"{cell.kind}(Cell)?\b" for cell in cells}
    needed = ["keras", r"Sequential\s*\(|\bModel\s*[()]", r"(LSTM|GRU|RNN)\w*\s*\(", *kinds]
    hints = {rf"\b{size}\b" for shape in weights.shapes for size in shape}
    hints |= {rf"{cell.kind}\((units ?= ?)?{cell.width}\b" for cell in cells}
    listed = {unnumbered(name) for name in weights.layers or ()}
    for kind in _TELLING_LAYERS if listed else ():
        hints.add(rf"{kind}\(" if kind.lower() in listed else rf"(?s)\A(?!.*{kind}\()")
    return likely_script(given, needed, hints)


def naming_a_script(refusal: NeedsCodeError, given: Path, config: Config, options: SourceOptions) -> NeedsCodeError:
    """The refusal, with a script that defines one of the architecture's classes or functions if there is any."""
    entries = (entry.get(key) for entry in dictionaries(config) for key in ("class_name", "activation", "function"))
    names = {re.escape(name.rpartition(">")[2]) for name in entries if isinstance(name, str) and len(name) < 80}
    definitions = [rf"\b(class|def) {name}\s*\(" for name in sorted(names - {"Model", "Sequential", "linear"})]
    if options.script or "custom_objects" not in refusal.remedy:
        return refusal
    if not (script := likely_script(given, ["keras", "|".join(definitions)], definitions)):
        return refusal
    command = convert_line(given, replace(options, script=script))
    return NeedsCodeError(
        f"{refusal} '{script}' seems to hold such definitions: `{command}`", remedy={"script": script}
    )
