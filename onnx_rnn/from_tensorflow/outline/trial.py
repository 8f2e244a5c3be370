"""Find the options with which a model converts, by trying the likely ones."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.options import SourceOptions
from onnx_rnn.source.description import Inspection

Trial = Callable[[Inspection, SourceOptions], None]
"""Exports the model with some options and fills in the inspection, or raises RefusedError."""


class Outline:
    """What a model's file shows without being loaded."""

    inspection: Inspection

    def __init__(self, options: SourceOptions) -> None:
        self._given = self.options = options
        """The user's options, with those added that the file turns out to need."""
        self.obstacles: list[RefusedError] = []
        self._is_blocked = False
        """Whether the model needs code or files that are not at hand, so that nothing can be tried."""

    def work_around(self, obstacle: RefusedError) -> None:
        """Note an obstacle, and take on the options that get past it."""
        self.obstacles.append(obstacle)
        self.options = replace(self.options, **obstacle.remedy)

    def learn_from(self, refusal: RefusedError) -> bool:
        """Change `options` to get past a refusal, if that is possible. Returns whether it did."""
        return False

    def try_out(self, trial: Trial) -> SourceOptions:
        """Complete `inspection`, and return the options that got furthest."""
        refusals = self._refusal_after(trial)
        chosen, obstacles = self.options, [*self.obstacles, *refusals]
        if any(obstacle.remedy.get("allow_code") for obstacle in obstacles):
            chosen = replace(chosen, allow_code=True)
        if self._given.allow_code:  # `inspect` runs no code even then, but `convert` will
            obstacles = [obstacle for obstacle in obstacles if not obstacle.remedy.get("allow_code")]
        self.inspection.obstacles = list(dict.fromkeys(map(str, obstacles)))
        return chosen

    def _refusal_after(self, trial: Trial) -> list[RefusedError]:
        """Try the options, and change them for as long as a refusal shows how. Returns the refusal that remains."""
        while not self._is_blocked:
            try:
                trial(self.inspection, replace(self.options, allow_code=False))
            except RefusedError as refusal:
                if not self.learn_from(refusal):
                    return [refusal]
            else:
                self.inspection.is_ready = True
                break
        return []
