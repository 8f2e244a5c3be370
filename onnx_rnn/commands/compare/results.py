"""What `compare` returns."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from onnx_rnn.commands.compare.mistakes import Mistake
from onnx_rnn.core.notes import Note
from onnx_rnn.gate.report import ProbeResult
from onnx_rnn.recurrence.layers import EQUATION_TRAITS

Verdict = Literal["same", "different", "undecided"]


@dataclass(frozen=True)
class Difference:
    """One property, with its value in each model."""

    what: str
    a: str
    b: str


@dataclass(frozen=True)
class LayerPair:
    """One direction of a recurrent layer of each model. A name is None where the other has no counterpart."""

    a: str | None
    b: str | None
    differences: list[Difference] = field(default_factory=list)
    same_cell: bool | None = None
    """Whether one step from the same input and state gives the same result. None where their sizes differ."""
    mistakes: list[Mistake] = field(default_factory=list)
    agrees: bool | None = None
    """Whether their outputs agreed inside the running models. None where they could not be watched."""
    max_error: float | None = None
    first_step: int | None = None

    @property
    def parts(self) -> bool:
        """Whether the two layers differ. What feeds a cell can make up for other weights, but not other equations."""
        if self.same_cell is False and any(difference.what in EQUATION_TRAITS for difference in self.differences):
            return True
        return (self.same_cell if self.agrees is None else self.agrees) is False


@dataclass(frozen=True)
class Contrast:
    """What `compare` found. `same` is the verdict."""

    verdict: Verdict
    explanation: str
    """For models that differ, where they first do."""
    differences: list[Difference]
    """The differences between the models as wholes, such as in their inputs."""
    pairs: list[LayerPair]
    results: list[ProbeResult]
    """One for each probe, with the names that A gives its outputs and layers."""
    notes: list[Note]

    @property
    def same(self) -> bool:
        return self.verdict == "same"

    @property
    def mistakes(self) -> list[Mistake]:
        return list(dict.fromkeys(mistake for pair in self.pairs for mistake in pair.mistakes))
