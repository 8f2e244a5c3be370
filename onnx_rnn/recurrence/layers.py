"""A recurrent layer as the user knows it, with both its directions, and words that describe it."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

from onnx_rnn.recurrence.packing import forget_bias
from onnx_rnn.recurrence.value import Cell, Recurrence


@dataclass(frozen=True, eq=False)
class FoundLayer:
    name: str
    origin: str
    recurrences: tuple[Recurrence, ...] = ()
    """One, or a forward and a backward one. None at all where the layer is not a standard cell."""
    reason: str | None = None
    """Why the layer is not a standard cell, if it is not."""
    layout: str | None = None
    """How the file stores its weights, where the reader knows."""

    @property
    def cells(self) -> list[Cell]:
        return [recurrence.cell for recurrence in self.recurrences]

    @property
    def direction(self) -> str | None:
        if len(self.recurrences) == 1:
            return "backward" if self.recurrences[0].reverse else "forward"
        return "bidirectional" if self.recurrences else None


def unique_name(name: str, taken: Collection[str]) -> str:
    """The first of `name`, `name#2`, `name#3`, ... that is not taken."""
    unique, count = name, 1
    while unique in taken:
        count += 1
        unique = f"{name}#{count}"
    return unique


def with_unique_names(layers: Iterable[FoundLayer]) -> list[FoundLayer]:
    named: dict[str, FoundLayer] = {}
    for layer in layers:
        name = unique_name(layer.name, named)
        named[name] = replace(layer, name=name)
    return list(named.values())


EQUATION_TRAITS = _ACTIVATIONS, _RESET, _PEEPHOLES, _CELL_CLIP = ("activations", "reset", "peepholes", "cell clip")
"""The traits that choose a cell's equations."""


def traits(recurrence: Recurrence) -> dict[str, str]:
    """Everything that decides what a recurrence computes, other than its weights, as text for the user."""
    cell = recurrence.cell
    found = {
        "kind": cell.kind,
        "input size": str(cell.input_size),
        "units": str(cell.width),
        "direction": "backward" if recurrence.reverse else "forward",
        _ACTIVATIONS: " ".join(map(str, cell.activations)),
        "padding": {"none": "not masked", "lengths": "by lengths", "mask": "by mask"}[recurrence.padding],
    }
    if recurrence.padding != "none":
        fills = {"zeros": "zeros", "repeat": "the previous one", "repeat_initial": "the state"}
        found["output at padded steps"] = fills[recurrence.fill]
    if cell.kind == "GRU":
        found[_RESET] = "after" if cell.reset_after else "before"
    if cell.kind == "LSTM":
        found |= {
            "forget bias": f"{forget_bias(cell):g}",
            _PEEPHOLES: "yes" if cell.has_peepholes else "no",
            _CELL_CLIP: "no" if cell.cell_clip is None else f"{cell.cell_clip:g}",
            "projection": "no" if cell.projection is None else str(cell.state_sizes[0]),
        }
    return found


def features(recurrence: Recurrence) -> list[str]:
    """The traits that differ from the usual, apart from the kind, sizes, direction and activations."""
    found = traits(recurrence)
    usual = {"padding": "not masked", _RESET: "", "forget bias": "0", _CELL_CLIP: "no", "projection": "no"}
    mentions = [f"{name} {found[name]}" for name, value in usual.items() if found.get(name, value) != value]
    return mentions + ["peepholes"] * recurrence.cell.has_peepholes
