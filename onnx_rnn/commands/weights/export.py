"""Export recurrent weights to an .npz file. docs/reference/formats.md describes it."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from onnx_rnn.core import files
from onnx_rnn.core.array import Array
from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.notes import Note, Notes
from onnx_rnn.recurrence.layers import FoundLayer
from onnx_rnn.recurrence.packing import can_share, pack

FORMAT = "onnx-rnn weights"
FORMAT_VERSION = 1


@dataclass(frozen=True, eq=False)
class ExportedLayer:
    name: str
    kind: str
    direction: str
    target: str
    """The class, or the ONNX op, that takes the arrays."""
    arguments: dict[str, Any]
    """What its constructor needs to compute the same."""
    arrays: dict[str, Array]
    """In the order in which the target lists its weights. The file holds each as LAYER/NAME."""
    remarks: list[str]

    def described(self) -> dict[str, Any]:
        return vars(self) | {"arrays": {name: list(array.shape) for name, array in self.arrays.items()}}


@dataclass(frozen=True, eq=False)
class Weights:
    """What `weights` found. `path` is the .npz file, if one was written."""

    layout: str
    layers: list[ExportedLayer]
    notes: list[Note]
    path: Path | None


def export_layers(
    layers: Sequence[FoundLayer], layout: str, chosen: Sequence[str], notes: Notes
) -> list[ExportedLayer]:
    names = [layer.name for layer in layers]
    if unknown := [name for name in chosen if name not in names]:
        raise RefusedError(f"--layer names '{unknown[0]}', which the model does not have. It has {', '.join(names)}.")
    exported = []
    for layer in (layer for layer in layers if not chosen or layer.name in chosen):
        if not layer.recurrences:
            if chosen:
                raise RefusedError(f"'{layer.name}' has no gates to export: {layer.reason}. Leave it out of --layer.")
            notes.add("warning", f"'{layer.name}' is left out: {layer.reason}.")
        elif len(layer.recurrences) == 2 and not can_share(*layer.cells):
            for way, half in zip(("forward", "backward"), layer.recurrences, strict=True):
                exported.append(_export(FoundLayer(f"{layer.name}/{way}", half.origin, (half,)), layout))
        else:
            exported.append(_export(layer, layout))
    if not exported:
        warnings = "".join(f" {note.text}" for note in notes if note.kind == "warning")
        raise RefusedError(
            f"No LSTM, GRU or simple RNN was found.{warnings} `onnx-rnn inspect` shows what the file holds."
        )
    return exported


def _export(layer: FoundLayer, layout: str) -> ExportedLayer:
    packed = pack(layout, layer.cells, reverse=layer.direction == "backward", name=f"'{layer.name}'")
    if packed.arguments.get("go_backwards"):
        packed.remarks.append(
            "go_backwards gives its sequence in reversed time. Reverse it if the source's is in order."
        )
    return ExportedLayer(layer.name, layer.cells[0].kind, layer.direction or "", **vars(packed))


def save_weights(weights: Weights, target: Path) -> None:
    manifest = {
        "format": FORMAT,
        "version": FORMAT_VERSION,
        "layout": weights.layout,
        "layers": [layer.described() for layer in weights.layers],
        "notes": [asdict(note) for note in weights.notes],
    }
    arrays: dict[str, Any] = {
        f"{layer.name}/{name}": array for layer in weights.layers for name, array in layer.arrays.items()
    }
    with files.atomic_file(target) as staged, staged.open("wb") as file:
        np.savez(file, manifest=np.str_(json.dumps(manifest)), **arrays)
