"""Find the options with which a model converts, by trying the likely ones."""

from __future__ import annotations

import shlex
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace

from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.options import SourceOptions, option_words
from onnx_rnn.core.refusals import RandomnessError
from onnx_rnn.source.description import Inspection

Trial = Callable[[Inspection, SourceOptions], None]
"""Exports the model with some options and fills in the inspection, or raises RefusedError."""


class Outline(ABC):
    """What a model's file shows without being loaded."""

    inspection: Inspection

    def __init__(self, options: SourceOptions) -> None:
        self._given = self.options = options
        """The user's options, with those added that the file turns out to need."""
        self.obstacles: list[RefusedError] = []

    def work_around(self, obstacle: RefusedError) -> None:
        """Note an obstacle, and take on the options that get past it."""
        self.obstacles.append(obstacle)
        self.options = replace(self.options, **obstacle.remedy)

    @abstractmethod
    def attempts(self) -> Iterator[SourceOptions]:
        """The options to try, the likeliest first."""

    def learn_from(self, refusal: RefusedError) -> bool:
        """Change `options` to get past a refusal, if that is possible. Returns whether it did."""
        return False

    def try_out(self, trial: Trial) -> SourceOptions:
        """Complete `inspection`, and return the options that got furthest."""
        chosen, refusals = self._furthest(trial)
        obstacles = [*self.obstacles, *refusals]
        if any(obstacle.remedy.get("allow_code") for obstacle in obstacles):
            chosen = replace(chosen, allow_code=True)
        if self._given.allow_code:  # `inspect` runs no code even then, but `convert` will
            obstacles = [obstacle for obstacle in obstacles if not obstacle.remedy.get("allow_code")]
        self.inspection.obstacles = list(dict.fromkeys(map(str, obstacles)))
        return chosen

    def _furthest(self, trial: Trial) -> tuple[SourceOptions, list[RefusedError]]:
        refusals: list[RefusedError] = []
        for attempt in self.attempts():
            try:
                trial(self.inspection, replace(attempt, allow_code=False))
                self.inspection.is_ready = True
            except RandomnessError as refusal:  # another rate may turn the dropout off
                refusals = refusals or [refusal]
                continue
            except RefusedError as refusal:
                if self.learn_from(refusal):
                    return self._furthest(trial)
                refusals.append(refusal)
            return attempt, refusals
        return self.options, refusals


def convert_line(source: object, options: SourceOptions) -> str:
    """The `convert` command for a path, quoted for a POSIX shell."""
    path = f"./{source}" if str(source).startswith("-") else str(source)
    return shlex.join(["onnx-rnn", "convert", path, *option_words(options)])
