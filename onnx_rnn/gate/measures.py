"""How well a model does its task, and how it compares with the model that it replaces."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Literal

Metric = Literal["accuracy", "mean absolute error", "mean squared error"]


@dataclass(frozen=True)
class Score:
    """One metric of one output, on the labelled data. The last fields are None unless two models were compared."""

    output: str
    metric: Metric
    value: float
    count: int
    """The number of predictions, without padded steps."""
    previous: float | None = None
    changed: float | None = None
    """For classes, the share of predictions that differ between the two models."""
    margin: float | None = None
    """Half the width of the 95% interval of `drop`."""
    limit: float | None = None

    JSON_PROPERTIES = ("drop", "is_worse", "is_conclusive")

    @property
    def drop(self) -> float | None:
        """How much worse the model is: a difference for accuracy, and a share of the previous value for an error."""
        if self.previous is None:
            return None
        if self.metric == "accuracy":
            return self.previous - self.value
        if not math.isfinite(self.value) or self.value > self.previous == 0:
            return math.inf
        return self.value / self.previous - 1 if self.previous else 0.0

    @property
    def is_worse(self) -> bool:
        # One more mistake in 100 is a drop of 0.01, though the subtraction may give a hair more.
        return self.drop is not None and self.limit is not None and self.drop > self.limit + 1e-12

    @property
    def is_conclusive(self) -> bool:
        """Whether other data of the same kind would very likely give the same verdict."""
        if self.drop is None or self.limit is None or self.margin is None:
            return True
        return math.isinf(self.drop) or abs(self.drop - self.limit) >= self.margin

    def shown(self, value: float) -> str:
        return f"{value:.1%}" if self.metric == "accuracy" else f"{value:.4g}"

    def shown_change(self, change: float, sign: str = "") -> str:
        return f"{change * 100:{sign}.1f} points" if self.metric == "accuracy" else f"{change:{sign}.1%}"

    @property
    def movement(self) -> str:
        """Such as "the accuracy of 'y' fell from 95.0% to 15.0%". It needs a previous value."""
        before = self.previous or 0.0
        verb = "fell" if self.value < before else "rose"
        return f"the {self.metric} of '{self.output}' {verb} from {self.shown(before)} to {self.shown(self.value)}"


@dataclass(frozen=True)
class Ratio:
    """A cost of the previous model and of the new one."""

    previous: float
    value: float
    limit: float | None = None
    is_worse: bool = False

    JSON_PROPERTIES = ("ratio",)

    @property
    def ratio(self) -> float:
        return self.value / self.previous


@dataclass(frozen=True)
class Replacement:
    """How a model compares with `previous`, other than in its scores."""

    previous: str
    size: Ratio
    """In bytes, with any external weights."""
    latency: Ratio | None = None
    """In seconds. None if the two could not be run on the same input."""
    signature_changes: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    """A sentence for each reason why the model may not replace the previous one."""
