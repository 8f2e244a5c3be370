"""Work out what an output's labels mean, and judge predictions by them. docs/reference/labelled.md has the rules."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from onnx_rnn.core.array import Array
from onnx_rnn.core.errors import RefusedError
from onnx_rnn.gate.labelled.padding import is_at_one_end
from onnx_rnn.gate.labelled.reading import Output

Kind = Literal["equal", "class ids", "one-hot", "yes or no", "numbers"]
Pieces = Callable[[], Iterable[Array]]
"""Gives an array for each run of rows."""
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
    padding_labels: tuple[int, ...] = PADDING_LABELS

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
            counted &= ~self._by_position(np.isin(labels, self.padding_labels))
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

    def is_nan(self, predicted: Array) -> Array:
        """For classes, the positions whose scores held a NaN."""
        return self._by_position((predicted == _NO_CLASS) & (self.kind != "equal"))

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


def find_task(declared: Output, output: Array, pieces: Pieces, outputs: Pieces) -> Task:
    """`output` is the model's for some rows. `pieces` gives all the labels, and `outputs` the model's for them."""
    name, labels, shape = declared.name, next(iter(pieces())), output.shape[1:]
    ends_in_steps = len(declared.shape) == 2 and isinstance(declared.shape[1 - declared.batch_axis], str)
    if (labels.dtype.kind == "U") != (output.dtype.kind in "OU") or labels.dtype.kind not in "biufU":
        wanted = "strings" if output.dtype.kind in "OU" else "numbers, with a class as its position among the scores"
        raise RefusedError(f"The labels of '{name}' are {labels.dtype}, which its output is not. Give {wanted}.")
    is_float = output.dtype.kind == "f"
    if _fits(labels.shape[1:], shape):
        if not is_float:  # what the model itself predicts is a class, such as the -1 of a sign
            return Task(name, "equal", shape, padding_labels=_never_given(PADDING_LABELS, outputs))
        picks_one = not ends_in_steps and shape[-1:] > (1,) and _adds_up_to_one(output)
        kind = _kind_of_numbers(pieces, outputs, (*shape, 1) if ends_in_steps else shape, picks_one)
        if kind != "yes or no":
            return Task(name, kind, shape)
        if picks_one:
            raise RefusedError(
                f"The scores of '{name}' add up to 1, so it picks one class, but some labels have none or "
                "several. Give exactly one 1 in each, or class ids."
            )
        return Task(name, kind, shape, 0.0 if _gives_logits(pieces, outputs) else 0.5, ends_in_steps)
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


def _kind_of_numbers(pieces: Pieces, outputs: Pieces, shape: tuple[int, ...], picks_one: bool) -> Kind:
    """For labels of the output's own shape."""
    seen, is_one_hot = set(), bool(shape) and shape[-1] > 1
    is_sequence, has_empty_steps, only_pads = len(shape) > 1, False, True
    for piece in pieces():
        labels = piece.reshape(len(piece), *shape)
        seen |= set(np.unique(labels[np.isfinite(labels)]).tolist())
        if not seen <= {0, 1, *(PADDING_LABELS if is_sequence else ())}:
            return "numbers"
        is_one_hot = is_one_hot and bool(np.isin(labels.sum(-1), (0, 1) if is_sequence else 1).all())
        if is_sequence:
            steps = labels.reshape(len(labels), shape[0], -1)
            has_empty_steps = has_empty_steps or not labels.any(-1).all()
            marks = ~steps.any(-1) if is_one_hot else (steps == -1).any(-1)
            only_pads = only_pads and is_at_one_end(np.asarray(marks))
    if not seen or seen == {-1, 1}:  # the latter are two classes, of which padding would hide one
        return "numbers"
    if not is_one_hot or not seen <= {0, 1}:
        return "numbers" if -1 in seen and not only_pads and not _gives_probabilities(outputs) else "yes or no"
    # With a sigmoid for each class, a step without any is real, and a false alarm there must count.
    if has_empty_steps and not picks_one and (not only_pads or _gives_probabilities(outputs)):
        return "yes or no"
    return "one-hot"


def _adds_up_to_one(output: Array) -> bool:
    """As a softmax or its logarithm does. A mask may have set some steps to zero."""
    scores = output[output.any(-1)].astype(np.float64)
    forms = scores, np.exp(np.minimum(scores, 1))
    return bool(scores.size) and any(np.allclose(form.sum(-1), 1, atol=1e-3) for form in forms)


def _never_given(values: tuple[int, ...], outputs: Pieces) -> tuple[int, ...]:
    given = {value for output in outputs() if output.dtype.kind == "i" for value in values if (output == value).any()}
    return tuple(value for value in values if value not in given)


def are_probabilities(output: Array) -> bool:
    return not ((output < -1e-3) | (output > 1 + 1e-3)).any()


def _gives_probabilities(outputs: Pieces) -> bool:
    return all(map(are_probabilities, outputs()))


def _gives_logits(pieces: Pieces, outputs: Pieces) -> bool:
    """A linear output that was fitted to 0 and 1 overshoots them too, but a sigmoid would take it further from them."""
    if _gives_probabilities(outputs):
        return False
    gain = 0.0
    for piece, output in zip(pieces(), outputs(), strict=True):
        usable = np.isin(piece.ravel(), (0, 1)) & np.isfinite(output.ravel())
        labels, values = piece.ravel()[usable], output.ravel()[usable].astype(np.float64)
        gain += float(((values - labels) ** 2 - ((1 + np.tanh(values / 2)) / 2 - labels) ** 2).sum())
    return gain >= 0
