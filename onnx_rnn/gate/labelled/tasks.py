"""Work out what an output's labels mean, and judge predictions by them. docs/reference/labelled.md has the rules."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from onnx_rnn.core.array import Array
from onnx_rnn.core.errors import RefusedError
from onnx_rnn.gate.labelled.reading import Output

Kind = Literal["equal", "class ids", "one-hot", "yes or no", "numbers"]
PADDING_LABELS = (-1, -100)
_NO_CLASS = -2
"""The prediction for scores that hold a NaN."""


@dataclass(frozen=True)
class Task:
    """Its methods take arrays with the rows first, and give one entry for each position that is predicted."""

    output: str
    kind: Kind
    shape: tuple[int, ...]
    """Of one row of the output."""
    threshold: float = 0.5
    ends_in_steps: bool = False
    """Whether an output of yes or no has no axis of classes, but one answer for each step."""

    @property
    def positions(self) -> tuple[int, ...]:
        """The axes of a row along which there are separate predictions. The first may be its steps."""
        return self.shape if self.kind in ("equal", "numbers") or self.ends_in_steps else self.shape[:-1]

    @property
    def description(self) -> str:
        return {
            "equal": "what the output must equal",
            "class ids": "class ids",
            "one-hot": "one-hot classes",
            "yes or no": f"yes or no, and an output above {self.threshold:g} as yes",
            "numbers": "numbers",
        }[self.kind]

    def truth(self, labels: Array, real: Array | None) -> tuple[Array, Array]:
        """The labels in the form of `predicted`, and which of them count. `real` says that by [row, step]."""
        labels = labels.reshape(len(labels), *(self.shape[:-1] if self.kind == "class ids" else self.shape))
        counted = np.ones((len(labels), *self.positions), bool)
        if real is not None:
            counted &= real.reshape(*real.shape, *[1] * (counted.ndim - 2))
        if self.kind == "one-hot":
            return labels.argmax(-1), counted & labels.any(-1)
        if self.positions and self.kind != "numbers" and labels.dtype.kind in "if":
            counted &= ~self._by_position(np.isin(labels, PADDING_LABELS))
        self._refuse_unusable(labels[counted])
        return labels, counted

    def predicted(self, output: Array) -> Array:
        if self.kind in ("class ids", "one-hot"):
            return np.where(np.isnan(output).any(-1), _NO_CLASS, output.argmax(-1))
        if self.kind == "yes or no":
            return np.where(np.isnan(output), _NO_CLASS, output > self.threshold)
        return output.astype(str) if output.dtype.kind == "O" else output

    def differ(self, one: Array, other: Array) -> Array:
        """For classes. Several answers of yes or no at one position are right only together."""
        return self._by_position(one != other)

    def _by_position(self, flags: Array) -> Array:
        return np.asarray(flags.any(-1)) if flags.ndim > len(self.positions) + 1 else flags

    def _refuse_unusable(self, labels: Array) -> None:
        if labels.dtype.kind == "U":
            return
        is_bad, wanted = ~np.isfinite(labels), "a finite number"
        if self.kind == "class ids":
            is_bad, wanted = ~np.isin(labels, np.arange(self.shape[-1])), f"a class id from 0 to {self.shape[-1] - 1}"
        elif self.kind == "equal":
            is_bad, wanted = is_bad | (labels != np.round(labels.astype(float))), "a whole number, as the output is"
        elif self.kind == "yes or no":
            is_bad, wanted = ~np.isin(labels, (0, 1)), "0 or 1"
        if is_bad.any():
            raise RefusedError(f"A label of '{self.output}' is {labels[is_bad][0].item():g}. Give {wanted}.")


def find_task(
    declared: Output, output: Array, pieces: Callable[[], Iterable[Array]], gives_probabilities: Callable[[], bool]
) -> Task:
    """`output` is the model's for some rows, and `pieces` gives all the labels."""
    name, labels, shape = declared.name, next(iter(pieces())), output.shape[1:]
    ends_in_steps = len(declared.shape) == 2 and isinstance(declared.shape[1 - declared.batch_axis], str)
    if (labels.dtype.kind == "U") != (output.dtype.kind in "OU") or labels.dtype.kind not in "biufU":
        wanted = "strings" if output.dtype.kind in "OU" else "numbers, with a class as its position among the scores"
        raise RefusedError(f"The labels of '{name}' are {labels.dtype}, which its output is not. Give {wanted}.")
    is_float = output.dtype.kind == "f"
    if _fits(labels.shape[1:], shape):
        kind = _kind_of_numbers(pieces(), (*shape, 1) if ends_in_steps else shape) if is_float else "equal"
        if kind == "yes or no":
            if not ends_in_steps and shape[-1:] > (1,) and np.allclose(output.sum(-1), 1, atol=1e-3):
                raise RefusedError(
                    f"The scores of '{name}' add up to 1, so it picks one class, but some labels have none or "
                    "several. Give exactly one 1 in each, or class ids."
                )
            return Task(name, kind, shape, 0.5 if gives_probabilities() else 0.0, ends_in_steps)
        return Task(name, kind, shape)
    if is_float and shape and shape[-1] > 1 and _fits(labels.shape[1:], shape[:-1]):
        return Task(name, "class ids", shape)
    raise RefusedError(
        f"A row's labels for '{name}' have the shape {list(labels.shape[1:])}, and its output has {list(shape)}. "
        f"Give labels of that shape{', or class ids without its last axis' * is_float}."
    )


def _fits(labels: tuple[int, ...], shape: tuple[int, ...]) -> bool:
    """Whether the shapes are equal apart from axes of 1, or the labels are a table's flat row."""
    sizes, wanted = ([size for size in one if size != 1] for one in (labels, shape))
    return sizes == wanted or (len(labels) == 1 and labels[0] == np.prod(shape))


def _kind_of_numbers(pieces: Iterable[Array], shape: tuple[int, ...]) -> Kind:
    """For labels of the output's own shape."""
    seen, is_one_hot = set(), bool(shape) and shape[-1] > 1
    is_sequence = len(shape) > 1
    for piece in pieces:
        labels = piece.reshape(len(piece), *shape)
        seen |= set(np.unique(labels[np.isfinite(labels)]).tolist())
        if not seen <= {0, 1, *(PADDING_LABELS if is_sequence else ())}:
            return "numbers"
        is_one_hot = is_one_hot and bool(np.isin(labels.sum(-1), (0, 1) if is_sequence else 1).all())
    if not seen or seen == {-1, 1}:  # the latter are two classes, of which padding would hide one
        return "numbers"
    return "one-hot" if is_one_hot and seen <= {0, 1} else "yes or no"
