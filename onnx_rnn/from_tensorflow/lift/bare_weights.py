"""Recognise recurrent layers by the names and shapes of their weights, in a file that has no architecture."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from onnx_rnn.core.array import Array
from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.malformed import refusing_malformed
from onnx_rnn.core.notes import Notes
from onnx_rnn.from_tensorflow.files.checkpoints import Checkpoint
from onnx_rnn.from_tensorflow.files.hdf5 import name_list, open_hdf5, text_attribute
from onnx_rnn.from_tensorflow.files.locating import Located
from onnx_rnn.from_tensorflow.keras.version import KerasVersion
from onnx_rnn.recurrence import layouts, unpacking
from onnx_rnn.recurrence.layers import FoundLayer, with_unique_names
from onnx_rnn.recurrence.value import Cell, Kind, Recurrence

_KINDS: Mapping[int, Kind] = {1: "RNN", 3: "GRU", 4: "LSTM"}
_KERAS_PARTS = ("kernel", "recurrent_kernel", "bias")
_OBJECT_ENDING = "/.ATTRIBUTES/VARIABLE_VALUE"
_OLDER_NAMES = (
    (r"/Linear/Matrix$|/weights$|/W_0$", "/kernel"),
    (r"/Linear/Bias$|/biases$|/B$", "/bias"),
    (r"/W_P_0$", "/projection/kernel"),
    (r"/W_([FIO])_diag$", lambda match: match[0].lower()),
    (r"/(Gates|Candidate)/", lambda match: match[0].lower()),
    (r"/w_ru$", "/gates/kernel"),
    (r"/b_ru$", "/gates/bias"),
    (r"/w_c$", "/candidate/kernel"),
    (r"/b_c$", "/candidate/bias"),
)
"""TensorFlow before 1.2, and `GRUBlockCell`."""
_NUMBERED_CUDNN = re.compile(
    r"(?:layers|_layer_checkpoint_dependencies)?[/\\]?(.*(?:cu_dnn(?:lstm|gru)(?:_\d+)?|[/\\](?:\w+ward_)?layer))/vars"
)
"""A cuDNN layer has no cell. In a wrapper it has no name of its own either, and only the shapes tell."""
_DENSE_NAME = re.compile(r"(?i)dense|logit|proj|linear|softmax|att(ention|n)|(?<![a-z])(out|fc(?![a-z]))")
_TF1_PARTS = re.compile(
    r"((gates|candidate|candidate/(input|hidden)_projection|projection)/)?(kernel|bias)|w_[fio]_diag"
)
_DIRECTION = re.compile(r"(?i)(?<![a-z])(?:(forward|fw)|backward|bw)(?:_layer)?(?![a-z])")


@dataclass(frozen=True)
class Assumptions:
    """What the user knows and the weights cannot show."""

    forget_bias: float | None = None
    gate_activation: str | None = None
    keras_version: str | None = None


@dataclass(frozen=True)
class StoredCell:
    """The arrays of one direction of a Keras layer, by their keys in the file."""

    name: str
    kind: Kind
    arrays: dict[str, Array]
    others: Sequence[str] = ()
    """Further weights of the same cell, such as peepholes or a normalization. A standard cell has none."""

    @property
    def layout(self) -> str:
        values = list(self.arrays.values())
        if len(values) > 3:
            return "keras 1"
        return "keras-cudnn" if values[-1].shape == (2 * values[0].shape[1],) else "keras"


@refusing_malformed("The file of weights")
def bare_layers(found: Located, assumptions: Assumptions, notes: Notes) -> list[FoundLayer]:
    if found.content == "checkpoint weights":
        singles = list(_checkpoint_layers(Checkpoint(found.path, found.scratch), assumptions, notes))
    else:
        stored, version = hdf5_cells(found.path)
        singles = [_keras_layer(cell, assumptions.keras_version or version, assumptions, notes) for cell in stored]
    unusual = [layer for layer in singles if not layer.recurrences]
    singles = [layer for layer in singles if layer.recurrences]
    uses = {(layer.layout, layer.cells[0].kind) for layer in singles}
    if assumptions.forget_bias is not None and ("tf1", "LSTM") not in uses:
        raise RefusedError("--forget-bias is for TensorFlow 1's LSTM cells, and this file has none. Leave it out.")
    if assumptions.gate_activation and not {"keras", "keras 1"} & {layout for layout, _ in uses}:
        raise RefusedError("--gate-activation is for standard Keras layers, and this file has none. Leave it out.")
    for layer in singles:
        arrays = [array for gate in layer.cells[0].gates.values() for array in vars(gate).values() if array is not None]
        if not all(np.isfinite(array).all() for array in arrays):
            raise RefusedError(
                f"The weights of '{layer.name}' hold NaN or infinity, as after training that diverged. "
                "Use an earlier checkpoint."
            )
    if singles:
        notes.add("assumption", "A layer runs forwards unless its name says backward or bw.")
        notes.add("assumption", "A cell with the weights of a standard one computes what that does.")
    return with_unique_names([*_paired(singles), *unusual])


def hdf5_cells(path: Path) -> tuple[list[StoredCell], str | None]:
    """The recurrent cells of any Keras HDF5 file, and the version of Keras if the file shows it."""
    with open_hdf5(path) as file:
        root = file.get("model_weights", file)
        version = text_attribute(root, "keras_version") or text_attribute(file, "keras_version")
        is_listed = bool(name_list(root, "layer_names"))
        groups = _listed_groups(root) if is_listed else _numbered_groups(file)
        cells = [_stored_cell(name, {key: file[key][()] for key in keys}, others) for name, keys, others in groups]
    return [cell for cell in cells if cell], version or ("1.2.2" if is_listed else None)


def _listed_groups(root: Any) -> Iterator[tuple[str, list[str], list[str]]]:
    """Each cell's name, the keys of its standard arrays, and the names of any others."""
    for layer in name_list(root, "layer_names"):
        weights = {weight: root[layer][weight].name for weight in name_list(root[layer], "weight_names")}
        groups: list[tuple[str, list[str]]] = []
        for weight, key in weights.items():
            match = re.fullmatch(r"(.*?)/?(kernel|recurrent_kernel|bias)(?:_\d+)?(?::0)?", weight) or re.fullmatch(
                r"(.*)_([WUb])(?:_[icfozrh])?(?::0)?", weight
            )
            if match:  # stacked cells may share their owner, and each starts with its kernel
                if match[2] == "kernel" or not any(owner == match[1] for owner, _ in groups):
                    groups.append((match[1], []))
                next(keys for owner, keys in reversed(groups) if owner == match[1]).append(key)
        cells = [
            (owner, keys)
            for owner, keys in groups
            if len(keys) > 1 and re.search(r"(recurrent_kernel(_\d+)?|_U(_[a-z])?)(:0)?$", keys[1])
        ]
        rest = [weight for weight, key in weights.items() if not any(key in keys for _, keys in cells)]
        for owner, keys in cells:
            parts = [part for part in owner.split("/") if part and not re.search(r"(lstm|gru|rnn)_cell", part)]
            name = "/".join([layer, *parts[parts.index(layer) + 1 :]] if layer in parts else [layer, *parts])
            others = [weight.removeprefix(f"{owner}/") for weight in rest if weight.startswith(f"{owner}/")]
            yield layer if len(groups) == 1 else name, keys, others


def _numbered_groups(file: Any) -> Iterator[tuple[str, list[str], list[str]]]:
    """`.weights.h5` numbers each layer's variables, and names groups after classes."""
    paths: list[str] = []
    file.visit(paths.append)
    for path in sorted(paths, key=_natural):
        match = re.fullmatch(r"(?:layers|_layer_checkpoint_dependencies)?[/\\]?(.*)[/\\]cell([/\\]cells.*)?/vars", path)
        if match and isinstance(file[path], h5py.Group):
            keys, cell = [f"{path}/{key}" for key in sorted(file[path], key=_natural)[:3]], path.removesuffix("vars")
            inside = [key for key in paths if key.startswith(cell) and key not in keys]
            others = [key.removeprefix(cell) for key in inside if _is_weight(file[key])]
            yield match[1] + (match[2] or ""), keys, others
        elif (match := _NUMBERED_CUDNN.fullmatch(path)) and isinstance(file[path], h5py.Group):
            keys = [f"{path}/{key}" for key in sorted(file[path])]
            if len(keys) == 3:
                yield match[1], keys, []


def _is_weight(item: Any) -> bool:
    return isinstance(item, h5py.Dataset) and item.dtype.kind == "f"


def _other_variables(scope: str, own: Iterable[str], keys: Mapping[str, str], checkpoint: Checkpoint) -> list[str]:
    """Those in a cell's scope that are neither its `own` nor an optimizer's slots for them."""
    known = tuple(f"{key.removesuffix(_OBJECT_ENDING)}/" for key in own)
    return [
        name.removeprefix(f"{scope}/")
        for name, key in keys.items()
        if name.startswith(f"{scope}/") and not f"{key}/".startswith(known) and checkpoint.shapes[key]
        if checkpoint.read(key).dtype.kind == "f"
    ]


def _unusual(name: str, origin: str, others: Sequence[str]) -> FoundLayer:
    return FoundLayer(name, origin, reason=f"it is no standard cell, as it also has {', '.join(others[:4])}")


def _natural(text: str) -> list[Any]:
    return [(part.zfill(12) if part.isdecimal() else part) for part in re.split(r"(\d+)", text)]


def _stored_cell(name: str, stored: Mapping[str, Any], others: Sequence[str]) -> StoredCell | None:
    arrays = {key: np.asarray(array) for key, array in stored.items()}
    values = list(arrays.values())
    if len(values) < 2 or any(array.dtype.kind != "f" or not array.size for array in values):
        return None
    if values[0].ndim != 2 or values[1].ndim != 2 or values[0].shape[1] != values[1].shape[1]:
        return None
    count, rest = divmod(len(values), 3) if len(values) > 3 else divmod(values[1].shape[1], len(values[1]))
    return StoredCell(name, _KINDS[count], arrays, others) if count in _KINDS and not rest else None


def _keras_layer(stored: StoredCell, version: str | None, assumptions: Assumptions, notes: Notes) -> FoundLayer:
    if stored.others:
        return _unusual(stored.name, "custom cell", stored.others)
    kind, values = stored.kind, [_widened(array) for array in stored.arrays.values()]
    arrays = dict(zip(_KERAS_PARTS, values, strict=False))
    if stored.layout == "keras-cudnn":
        notes.add("assumption", "Recurrent weights with a double-length bias are in cuDNN's layout.")
        return _single(stored.name, f"CuDNN{kind}", stored.layout, lambda: unpacking.from_keras_cudnn(kind, arrays))
    written_by = KerasVersion.parse(version or "3")
    # tf.keras called itself 2.2.4-tf from TensorFlow 1.13 to 2.1, and changed the default on the way.
    is_old = written_by.numbers < (2, 3, 0) and not (kind == "GRU" and values[-1].shape[:-1] == (2,))
    gates = assumptions.gate_activation or ("hard_sigmoid" if is_old else "sigmoid")
    settings: dict[str, Any] = {"recurrent_activation": gates, "keras": max(written_by.generation, 2)}
    notes.add("assumption", "The weights do not show the activations. The main one is taken to be tanh.")
    if kind != "RNN" and not assumptions.gate_activation:
        basis = f"the default of Keras {version}" if version else "today's default"
        notes.add("assumption", f"The gates are taken to use {gates}, {basis} (--gate-activation changes that).")
    if kind == "GRU" and len(values) == 2:
        settings["reset_after"] = not is_old
        notes.add("assumption", f"'{stored.name}' has no bias, and is taken to have reset_after={not is_old}.")

    def read() -> Cell:
        if stored.layout == "keras 1":
            gates = layouts.from_keras_1(kind, values)
            for key, part in zip(_KERAS_PARTS, ("kernel", "recurrent", "input_bias"), strict=True):
                arrays[key] = np.concatenate([getattr(gates[name], part) for name in layouts.KERAS[kind]], axis=-1)
        return unpacking.from_keras(kind, arrays, **settings)

    return _single(stored.name, "SimpleRNN" if kind == "RNN" else kind, stored.layout, read)


def _widened(array: Array) -> Array:
    return array.astype(np.float32) if array.dtype == np.float16 else array


def _single(name: str, origin: str, layout: str, read: Callable[[], Cell]) -> FoundLayer:
    try:
        cell = unpacking.checked(read())
    except (ValueError, KeyError, IndexError, TypeError) as error:
        raise RefusedError(
            f"The weights of '{name}' look like those of a {origin}, but cannot be read as one: {error}. "
            "Give the architecture as the source, and this file with --weights."
        ) from error
    is_backward = any(not match[1] for match in _DIRECTION.finditer(name))
    return FoundLayer(name, origin, (Recurrence(name, cell, origin, is_backward),), layout=layout)


def _checkpoint_layers(checkpoint: Checkpoint, assumptions: Assumptions, notes: Notes) -> Iterator[FoundLayer]:
    keys = {}
    for key in sorted(checkpoint.shapes, key=_natural):
        name = key.removesuffix(_OBJECT_ENDING)
        for pattern, current in _OLDER_NAMES:
            name = re.sub(pattern, current, name)
        keys[name] = key
    for name in keys:
        scope, _, last = name.rpartition("/")
        if last == "recurrent_kernel":
            parts = [keys[key] for part in _KERAS_PARTS if (key := f"{scope}/{part}") in keys]
            arrays, others = {k: checkpoint.read(k) for k in parts}, _other_variables(scope, parts, keys, checkpoint)
            if stored := _stored_cell(scope.removesuffix("/cell"), arrays, others):
                version = assumptions.keras_version or ("2.4" if keys[name].endswith(_OBJECT_ENDING) else "2.2.4-tf")
                yield _keras_layer(stored, version, assumptions, notes)
        elif last == "opaque_kernel" and not any(re.match(f"{re.escape(scope)}/.*/cell_0/", key) for key in keys):
            notes.add(
                "warning",
                f"'{name}' is an opaque cuDNN buffer, which does not show its sizes, and is left out. "
                "Give the graph as the source, and this checkpoint with --weights.",
            )
        elif last == "kernel" and f"{scope}/recurrent_kernel" not in keys:
            if cell := _tf1_cell(scope, keys, checkpoint):
                yield _tf1_layer(*cell, keys, checkpoint, assumptions, notes)
            elif re.search(r"(?i)cell(_\d+)?$", scope):
                yield FoundLayer(scope, "custom cell", reason="its weights are not those of a standard cell")


def _tf1_cell(scope: str, keys: Mapping[str, str], checkpoint: Checkpoint) -> tuple[str, Kind] | None:
    """The cell that a kernel belongs to. By its shape alone, it could be a dense layer's."""
    owner, _, last = scope.rpartition("/")
    shape = checkpoint.shapes[keys[f"{scope}/kernel"]]
    if len(shape) != 2 or f"{scope}/bias" not in keys:
        return None
    if last == "gates" and any(key.startswith(f"{owner}/candidate/") for key in keys):
        return owner, "GRU"
    is_named = "lstm" in last.lower() and ("cell" in last.lower() or not _DENSE_NAME.search(last))
    if shape[1] % 4 == 0 and (is_named or last in ("fw", "bw") or f"{scope}/w_f_diag" in keys):
        hidden = checkpoint.shapes.get(keys.get(f"{scope}/projection/kernel", ""), [shape[1] // 4])[-1]
        return (scope, "LSTM") if shape[0] > hidden else None
    return (scope, "RNN") if re.search(r"(?i)basic_?rnn_?cell", last) and shape[0] > shape[1] else None


def _tf1_layer(
    scope: str, kind: Kind, keys: Mapping[str, str], checkpoint: Checkpoint, assumptions: Assumptions, notes: Notes
) -> FoundLayer:
    inside = {name.removeprefix(f"{scope}/"): key for name, key in keys.items() if name.startswith(f"{scope}/")}
    own = {name: key for name, key in inside.items() if _TF1_PARTS.fullmatch(name) and name != "projection/bias"}
    arrays = {name: _widened(checkpoint.read(key)) for name, key in own.items()}
    last = scope.rpartition("/")[2]
    if others := _other_variables(scope, own.values(), keys, checkpoint):
        return _unusual(scope, last or kind, others)
    bias = assumptions.forget_bias
    notes.add("assumption", "The weights do not show the activations. The main one is taken to be tanh.")
    if kind == "LSTM":
        notes.add("assumption", "No cell clips its state.")
        if bias is None:
            bias = 0.0 if "cudnn_compatible" in last else 1.0
            notes.add(
                "assumption", f"The forget bias of each {last} is {bias:g}, its default (--forget-bias changes that)."
            )
    return _single(scope, last or kind, "tf1", lambda: unpacking.from_tf1(kind, arrays, forget_bias=bias or 0.0))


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
