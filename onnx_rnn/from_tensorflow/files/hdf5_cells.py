"""Find the recurrent cells in a Keras HDF5 file from the names and shapes of its arrays, with no architecture."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import h5py
import numpy as np

from onnx_rnn.core.array import Array
from onnx_rnn.from_tensorflow.files.hdf5 import name_list, open_hdf5, text_attribute

CellKind = Literal["LSTM", "GRU", "RNN"]
KERAS_PARTS = ("kernel", "recurrent_kernel", "bias")
_KIND_BY_GATE_COUNT: Mapping[int, CellKind] = {1: "RNN", 3: "GRU", 4: "LSTM"}

_WEIGHT_NAME = re.compile(r"(.*?)/?(kernel|recurrent_kernel|bias)(?:_\d+)?(?::0)?")
_KERAS_1_WEIGHT_NAME = re.compile(r"(.*)_([WUb])(?:_[icfozrh])?(?::0)?")
_RECURRENT_KERNEL = re.compile(r"(recurrent_kernel(_\d+)?|_U(_[a-z])?)(:0)?$")
_NUMBERED_CELL = re.compile(r"(?:layers|_layer_checkpoint_dependencies)?[/\\]?(.*)[/\\]cell([/\\]cells.*)?/vars")
_NUMBERED_CUDNN = re.compile(
    r"(?:layers|_layer_checkpoint_dependencies)?[/\\]?(.*(?:cu_dnn(?:lstm|gru)(?:_\d+)?|[/\\](?:\w+ward_)?layer))/vars"
)
"""A cuDNN layer has no "cell" group. Inside a wrapper it is just called "layer", so only its shapes identify it."""


@dataclass(frozen=True)
class StoredCell:
    """The arrays of one direction of a Keras layer, by their keys in the file."""

    name: str
    kind: CellKind
    arrays: dict[str, Array]
    others: Sequence[str] = ()
    """Further weights of the same cell, such as peepholes or a normalization. A standard cell has none."""

    @property
    def layout(self) -> str:
        values = list(self.arrays.values())
        if len(values) > 3:
            return "keras 1"
        return "keras-cudnn" if values[-1].shape == (2 * values[0].shape[1],) else "keras"


class _Candidate(NamedTuple):
    """Arrays that are named like those of a cell."""

    name: str
    keys: list[str]
    others: list[str]


def hdf5_cells(path: Path) -> tuple[list[StoredCell], str | None]:
    """The recurrent cells of any Keras HDF5 file, and the version of Keras if the file shows it."""
    with open_hdf5(path) as file:
        root = file.get("model_weights", file)
        version = text_attribute(root, "keras_version") or text_attribute(file, "keras_version")
        layers = name_list(root, "layer_names")
        found = [one for name in layers for one in _in_listed_layer(name, root[name])] if layers else _numbered(file)
        cells = [stored_cell(name, {key: file[key][()] for key in keys}, others) for name, keys, others in found]
    return [cell for cell in cells if cell], version or ("1.2.2" if layers else None)


def stored_cell(name: str, stored: Mapping[str, Array], others: Sequence[str]) -> StoredCell | None:
    """The cell that these arrays make up, in Keras's order. None if their shapes fit no LSTM, GRU or simple RNN."""
    arrays = {key: np.asarray(array) for key, array in stored.items()}
    values = list(arrays.values())
    if len(values) < 2 or any(array.dtype.kind != "f" or not array.size for array in values):
        return None
    kernel, recurrent = values[:2]
    if kernel.ndim != 2 or recurrent.ndim != 2 or kernel.shape[1] != recurrent.shape[1]:
        return None
    is_keras1 = len(values) > 3  # it has three arrays for each gate
    gates, rest = divmod(len(values), 3) if is_keras1 else divmod(recurrent.shape[1], len(recurrent))
    return (
        StoredCell(name, _KIND_BY_GATE_COUNT[gates], arrays, others)
        if gates in _KIND_BY_GATE_COUNT and not rest
        else None
    )


def natural_order(text: str) -> list[str]:
    """A key that sorts "lstm_2" before "lstm_10"."""
    return [(part.zfill(12) if part.isdecimal() else part) for part in re.split(r"(\d+)", text)]


def _in_listed_layer(layer: str, group: h5py.Group) -> Iterator[_Candidate]:
    """The cells of one top-level layer of an `.h5` file, which lists its weights by name."""
    weights = {weight: group[weight].name for weight in name_list(group, "weight_names")}
    owned = _by_owner(weights)
    cells = [(owner, keys) for owner, keys in owned if len(keys) > 1 and _RECURRENT_KERNEL.search(keys[1])]
    rest = [weight for weight, key in weights.items() if not any(key in keys for _, keys in cells)]
    for owner, keys in cells:
        others = [weight.removeprefix(f"{owner}/") for weight in rest if weight.startswith(f"{owner}/")]
        yield _Candidate(layer if len(owned) == 1 else _nested_name(layer, owner), keys, others)


def _by_owner(weights: Mapping[str, str]) -> list[tuple[str, list[str]]]:
    """Group the keys of kernels and biases by the part of their name that comes before "kernel" or "bias"."""
    groups: list[tuple[str, list[str]]] = []
    for weight, key in weights.items():
        if match := _WEIGHT_NAME.fullmatch(weight) or _KERAS_1_WEIGHT_NAME.fullmatch(weight):
            owner, part = match.groups()
            # Stacked cells may share an owner, so each kernel starts a new group.
            if part == "kernel" or all(name != owner for name, _ in groups):
                groups.append((owner, []))
            next(keys for name, keys in reversed(groups) if name == owner).append(key)
    return groups


def _nested_name(layer: str, owner: str) -> str:
    """For example, "both/forward_lstm" for the owner "model/both/forward_lstm/lstm_cell_1" in the layer "both"."""
    parts = [part for part in owner.split("/") if part and not re.search(r"(lstm|gru|rnn)_cell", part)]
    return "/".join([layer, *(parts[parts.index(layer) + 1 :] if layer in parts else parts)])


def _numbered(file: h5py.File) -> Iterator[_Candidate]:
    """The cells of a `.weights.h5` file, which numbers each layer's variables and names groups after classes."""
    paths: list[str] = []
    file.visit(paths.append)
    for path in sorted(paths, key=natural_order):
        if (match := _NUMBERED_CELL.fullmatch(path)) and isinstance(file[path], h5py.Group):
            cell = path.removesuffix("vars")
            keys = [f"{path}/{key}" for key in sorted(file[path], key=natural_order)[:3]]
            inside = [key for key in paths if key.startswith(cell) and key not in keys]
            others = [key.removeprefix(cell) for key in inside if _is_weight(file[key])]
            yield _Candidate(match[1] + (match[2] or ""), keys, others)
        elif (match := _NUMBERED_CUDNN.fullmatch(path)) and isinstance(file[path], h5py.Group) and len(file[path]) == 3:
            yield _Candidate(match[1], [f"{path}/{key}" for key in sorted(file[path])], [])


def _is_weight(item: h5py.HLObject) -> bool:
    return isinstance(item, h5py.Dataset) and item.dtype.kind == "f"
