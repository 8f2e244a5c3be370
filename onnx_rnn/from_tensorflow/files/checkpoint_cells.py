"""Find the recurrent cells in a checkpoint from the names and shapes of its variables, with no graph."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from onnx_rnn.core.array import Array
from onnx_rnn.core.notes import Notes
from onnx_rnn.from_tensorflow.files.checkpoints import Checkpoint
from onnx_rnn.from_tensorflow.files.hdf5_cells import KERAS_PARTS, CellKind, StoredCell, natural_order, stored_cell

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
"""How to turn the names of TensorFlow before 1.2, and those of `GRUBlockCell`, into the usual ones."""
_DENSE_NAME = re.compile(r"(?i)dense|logit|proj|linear|softmax|att(ention|n)|(?<![a-z])(out|fc(?![a-z]))")
_TF1_PARTS = re.compile(
    r"((gates|candidate|candidate/(input|hidden)_projection|projection)/)?(kernel|bias)|w_[fio]_diag"
)


@dataclass(frozen=True)
class Tf1Cell:
    """The arrays of a TensorFlow 1 cell, by their names inside its scope, such as "gates/kernel"."""

    scope: str
    kind: CellKind
    arrays: dict[str, Array]
    others: Sequence[str]
    """Further variables in the scope. A standard cell has none."""


@dataclass(frozen=True)
class UnknownCell:
    """A scope that is named like a cell, and whose weights fit no standard one."""

    scope: str


def checkpoint_cells(checkpoint: Checkpoint, notes: Notes) -> Iterator[StoredCell | Tf1Cell | UnknownCell]:
    search = _Search(checkpoint)
    for name in search.keys:
        scope, _, last = name.rpartition("/")
        if last == "recurrent_kernel":
            yield from search.keras_cell(scope)
        elif last == "kernel" and f"{scope}/recurrent_kernel" not in search.keys:
            yield from search.tf1_cell(scope)
        elif last == "opaque_kernel" and not search.has_canonical_keys(scope):
            notes.add(
                "warning",
                f"'{name}' is an opaque cuDNN buffer, which does not show its sizes, and is left out. "
                "Give the graph as the source, and this checkpoint with --weights.",
            )


def likely_keras_version(cell: StoredCell) -> str:
    """A checkpoint names no version of Keras. Keys that name objects, and not variables, suggest TensorFlow 2."""
    return "2.4" if next(iter(cell.arrays)).endswith(_OBJECT_ENDING) else "2.2.4-tf"


def _usual_name(key: str) -> str:
    name = key.removesuffix(_OBJECT_ENDING)
    for pattern, current in _OLDER_NAMES:
        name = re.sub(pattern, current, name)
    return name


class _Search:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self.checkpoint = checkpoint
        self.keys = {_usual_name(key): key for key in sorted(checkpoint.shapes, key=natural_order)}

    def has_canonical_keys(self, scope: str) -> bool:
        return any(re.match(f"{re.escape(scope)}/.*/cell_0/", name) for name in self.keys)

    def keras_cell(self, scope: str) -> Iterator[StoredCell]:
        own = [self.keys[name] for part in KERAS_PARTS if (name := f"{scope}/{part}") in self.keys]
        arrays = {key: self.checkpoint.read(key) for key in own}
        if cell := stored_cell(scope.removesuffix("/cell"), arrays, self._other_variables(scope, own)):
            yield cell

    def tf1_cell(self, kernel_scope: str) -> Iterator[Tf1Cell | UnknownCell]:
        if found := self._owner_of_kernel(kernel_scope):
            scope, kind = found
            inside = self._inside(scope)
            own = {
                name: key for name, key in inside.items() if _TF1_PARTS.fullmatch(name) and name != "projection/bias"
            }
            arrays = {name: self.checkpoint.read(key) for name, key in own.items()}
            yield Tf1Cell(scope, kind, arrays, self._other_variables(scope, own.values()))
        elif re.search(r"(?i)cell(_\d+)?$", kernel_scope):
            yield UnknownCell(kernel_scope)

    def _owner_of_kernel(self, scope: str) -> tuple[str, CellKind] | None:
        """The scope and kind of a kernel's cell. Names decide, since a dense layer can have the same shapes."""
        keys, shapes = self.keys, self.checkpoint.shapes
        parent, _, last = scope.rpartition("/")
        shape = shapes[keys[f"{scope}/kernel"]]
        if len(shape) != 2 or f"{scope}/bias" not in keys:
            return None
        if last == "gates" and self._inside(f"{parent}/candidate"):
            return parent, "GRU"
        rows, columns = shape
        is_named_lstm = "lstm" in last.lower() and ("cell" in last.lower() or not _DENSE_NAME.search(last))
        if columns % 4 == 0 and (is_named_lstm or last in ("fw", "bw") or f"{scope}/w_f_diag" in keys):
            hidden = shapes.get(keys.get(f"{scope}/projection/kernel", ""), [columns // 4])[-1]
            return (scope, "LSTM") if rows > hidden else None
        return (scope, "RNN") if re.search(r"(?i)basic_?rnn_?cell", last) and rows > columns else None

    def _inside(self, scope: str) -> dict[str, str]:
        """The keys of the variables in a scope, by their names within it."""
        return {name.removeprefix(f"{scope}/"): key for name, key in self.keys.items() if name.startswith(f"{scope}/")}

    def _other_variables(self, scope: str, own: Iterable[str]) -> list[str]:
        """The float arrays in a cell's scope, other than its `own` and the optimizer's slots for those."""
        known = tuple(f"{key.removesuffix(_OBJECT_ENDING)}/" for key in own)
        return [
            name
            for name, key in self._inside(scope).items()
            if not f"{key}/".startswith(known) and self.checkpoint.shapes[key]
            if self.checkpoint.read(key).dtype.kind == "f"
        ]
