"""A budget for the task's own metric, which replaces the drift budget of the outputs that have labels."""

from __future__ import annotations

from dataclasses import dataclass

from onnx_rnn.gate.labelled.scoring import Scorer
from onnx_rnn.gate.measures import Score
from onnx_rnn.onnx_file.runtimes.runtime import Session


@dataclass(frozen=True)
class MetricBudget:
    float_model: Scorer
    outputs: list[str]
    limit: float

    def scores(self, trial: Session) -> list[Score]:
        return self.float_model.compare(trial, self.limit)

    def problem(self, trial: Session, headroom: float) -> str | None:
        """How `trial` uses more than that share of the budget, as the end of a sentence. None if it does not."""
        worse = (score for score in self.float_model.compare(trial, headroom * self.limit) if score.is_worse)
        return next((f"breaks the budget: {score.movement}" for score in worse), None)
