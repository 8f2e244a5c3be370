"""Make recurrences of the cells in a file that has weights and no architecture.

Weights do not show every setting, such as the activations. Each guess is reported as an assumption.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from onnx_rnn.core.array import Array
from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.malformed import refusing_malformed
from onnx_rnn.core.notes import Notes
from onnx_rnn.from_tensorflow.files.checkpoint_cells import Tf1Cell, checkpoint_cells, likely_keras_version
from onnx_rnn.from_tensorflow.files.checkpoints import Checkpoint
from onnx_rnn.from_tensorflow.files.hdf5_cells import KERAS_PARTS, StoredCell, hdf5_cells
from onnx_rnn.from_tensorflow.files.locating import Located
from onnx_rnn.from_tensorflow.keras.version import KerasVersion
from onnx_rnn.recurrence import layouts, unpacking
from onnx_rnn.recurrence.layers import FoundLayer, with_unique_names
from onnx_rnn.recurrence.value import Cell, Kind, Recurrence

_DIRECTION = re.compile(r"(?i)(?<![a-z])(?:(forward|fw)|backward|bw)(?:_layer)?(?![a-z])")
_TANH_ASSUMED = "The weights do not show the activations. The main one is taken to be tanh."


@dataclass(frozen=True)
class Assumptions:
    """Settings that the user gives because the weights cannot show them."""

    forget_bias: float | None = None
    gate_activation: str | None = None
    keras_version: str | None = None


@refusing_malformed("The file of weights")
def bare_layers(found: Located, assumptions: Assumptions, notes: Notes) -> list[FoundLayer]:
    """The recurrent layers in a file of weights. Those with a custom cell come last, and have no recurrences."""
    layers = list(_single_directions(found, assumptions, notes))
    standard = [layer for layer in layers if layer.recurrences]
    _refuse_unused(assumptions, standard)
    for layer in standard:
        _refuse_non_finite(layer)
    if standard:
        notes.add("assumption", "A layer runs forwards unless its name says backward or bw.")
        notes.add("assumption", "A cell whose weights look like a standard cell's is taken to be a standard cell.")
    return with_unique_names([*_paired(standard), *(layer for layer in layers if not layer.recurrences)])


def _single_directions(found: Located, assumptions: Assumptions, notes: Notes) -> Iterator[FoundLayer]:
    if found.content != "checkpoint weights":
        stored, version = hdf5_cells(found.path)
        yield from (_keras_layer(cell, version, assumptions, notes) for cell in stored)
        return
    for cell in checkpoint_cells(Checkpoint(found.path, found.scratch), notes):
        if isinstance(cell, StoredCell):
            yield _keras_layer(cell, likely_keras_version(cell), assumptions, notes)
        elif isinstance(cell, Tf1Cell):
            yield _tf1_layer(cell, assumptions, notes)
        else:
            yield FoundLayer(cell.scope, "custom cell", reason="its weights are not those of a standard cell")


def _refuse_unused(assumptions: Assumptions, layers: list[FoundLayer]) -> None:
    has_tf1_lstm = any(layer.layout == "tf1" and layer.cells[0].kind == "LSTM" for layer in layers)
    if assumptions.forget_bias is not None and not has_tf1_lstm:
        raise RefusedError("--forget-bias is for TensorFlow 1's LSTM cells, and this file has none. Leave it out.")
    if assumptions.gate_activation and not any(layer.layout in ("keras", "keras 1") for layer in layers):
        raise RefusedError("--gate-activation is for standard Keras layers, and this file has none. Leave it out.")


def _refuse_non_finite(layer: FoundLayer) -> None:
    arrays = [array for gate in layer.cells[0].gates.values() for array in vars(gate).values() if array is not None]
    if not all(np.isfinite(array).all() for array in arrays):
        raise RefusedError(
            f"The weights of '{layer.name}' hold NaN or infinity, as after training that diverged. "
            "Use an earlier checkpoint."
        )


def _keras_layer(stored: StoredCell, version: str | None, assumptions: Assumptions, notes: Notes) -> FoundLayer:
    if stored.others:
        return _custom_layer(stored.name, "custom cell", stored.others)
    kind, values = stored.kind, [_widened(array) for array in stored.arrays.values()]
    arrays = dict(zip(KERAS_PARTS, values, strict=False))
    if stored.layout == "keras-cudnn":
        notes.add("assumption", "Recurrent weights with a double-length bias are in cuDNN's layout.")
        return _layer(stored.name, f"CuDNN{kind}", stored.layout, lambda: unpacking.from_keras_cudnn(kind, arrays))
    settings = _keras_settings(stored, assumptions.keras_version or version, assumptions.gate_activation, notes)

    def read() -> Cell:
        return unpacking.from_keras(kind, _joined(kind, values) if stored.layout == "keras 1" else arrays, **settings)

    return _layer(stored.name, "SimpleRNN" if kind == "RNN" else kind, stored.layout, read)


def _keras_settings(stored: StoredCell, version: str | None, given_gates: str | None, notes: Notes) -> dict[str, Any]:
    """The settings that a layer has by default in the version of Keras that saved it."""
    written_by, arrays = KerasVersion.parse(version or "3"), list(stored.arrays.values())
    # tf.keras wrote "2.2.4-tf" from TensorFlow 1.13 to 2.1. A GRU with two rows of bias has the newer defaults.
    is_old = written_by.numbers < (2, 3, 0) and not (stored.kind == "GRU" and arrays[-1].shape[:-1] == (2,))
    gates = given_gates or ("hard_sigmoid" if is_old else "sigmoid")
    settings: dict[str, Any] = {"recurrent_activation": gates, "keras": max(written_by.generation, 2)}
    notes.add("assumption", _TANH_ASSUMED)
    if stored.kind != "RNN" and not given_gates:
        basis = f"the default of Keras {version}" if version else "today's default"
        notes.add("assumption", f"The gates are taken to use {gates}, {basis} (--gate-activation changes that).")
    if stored.kind == "GRU" and len(arrays) == 2:
        settings["reset_after"] = not is_old
        notes.add("assumption", f"'{stored.name}' has no bias, and is taken to have reset_after={not is_old}.")
    return settings


def _joined(kind: Kind, per_gate: list[Array]) -> dict[str, Array]:
    """The three arrays of Keras 2, from Keras 1's three for each gate."""
    gates = layouts.from_keras_1(kind, per_gate)
    return {
        key: np.concatenate([getattr(gates[name], part) for name in layouts.KERAS[kind]], axis=-1)
        for key, part in zip(KERAS_PARTS, ("kernel", "recurrent", "input_bias"), strict=True)
    }


def _tf1_layer(stored: Tf1Cell, assumptions: Assumptions, notes: Notes) -> FoundLayer:
    kind, last = stored.kind, stored.scope.rpartition("/")[2]
    if stored.others:
        return _custom_layer(stored.scope, last or kind, stored.others)
    arrays, bias = {name: _widened(array) for name, array in stored.arrays.items()}, assumptions.forget_bias
    notes.add("assumption", _TANH_ASSUMED)
    if kind == "LSTM":
        notes.add("assumption", "No cell clips its state.")
        if bias is None:
            bias = 0.0 if "cudnn_compatible" in last else 1.0
            notes.add(
                "assumption", f"The forget bias of each {last} is {bias:g}, its default (--forget-bias changes that)."
            )
    return _layer(stored.scope, last or kind, "tf1", lambda: unpacking.from_tf1(kind, arrays, forget_bias=bias or 0.0))


def _custom_layer(name: str, origin: str, others: Sequence[str]) -> FoundLayer:
    return FoundLayer(name, origin, reason=f"it is no standard cell, as it also has {', '.join(others[:4])}")


def _widened(array: Array) -> Array:
    return array.astype(np.float32) if array.dtype == np.float16 else array


def _layer(name: str, origin: str, layout: str, read: Callable[[], Cell]) -> FoundLayer:
    try:
        cell = unpacking.checked(read())
    except (ValueError, KeyError, IndexError, TypeError) as error:
        raise RefusedError(
            f"The weights of '{name}' look like those of a {origin}, but cannot be read as one: {error}. "
            "Give the architecture as the source, and this file with --weights."
        ) from error
    is_backward = any(not match[1] for match in _DIRECTION.finditer(name))
    return FoundLayer(name, origin, (Recurrence(name, cell, origin, is_backward),), layout=layout)


def _paired(singles: list[FoundLayer]) -> Iterator[FoundLayer]:
    """Join the layers whose names differ only in the word for their direction."""
    groups: dict[str, list[FoundLayer]] = {}
    for layer in singles:
        groups.setdefault(_DIRECTION.sub("\0", layer.name), []).append(layer)
    for pattern, group in groups.items():
        group.sort(key=lambda layer: layer.recurrences[0].reverse)
        if [layer.direction for layer in group] == ["forward", "backward"]:
            name = "/".join(part for part in pattern.split("/") if "\0" not in part) or group[0].name
            yield replace(group[0], name=name, recurrences=group[0].recurrences + group[1].recurrences)
        else:
            yield from group
