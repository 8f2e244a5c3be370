"""Compare the speed of two models, also on a busy machine."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onnx_rnn.onnx_file.runtimes.server import timed_turn

_LEAST_ROUNDS = 4


def latency_of_each(
    loaders: Sequence[Callable[[], object]], seconds: float, copies: int, turn: Callable[[Any], float] = timed_turn
) -> list[float]:
    """The seconds that one call of each model takes, as the median over `copies` loads of it.

    `turn` times what a loader gives, which by default is a call in this process.
    One load is not enough: where its buffers happen to lie in memory moves a small model's time by 15%.
    """
    times = _interleaved([load() for _ in range(copies) for load in loaders], turn, seconds)
    return [float(np.median(times[index :: len(loaders)])) for index in range(len(loaders))]


def _interleaved(models: Sequence[object], turn: Callable[[Any], float], seconds: float) -> list[float]:
    """The seconds that each model takes. They take short turns, so that a disturbance meets all of them alike.

    What other work adds by way of shared caches is left out, by taking the lower quartile of the turns.
    """
    rounds: list[list[float]] = []
    end = time.perf_counter() + seconds
    while len(rounds) < _LEAST_ROUNDS or time.perf_counter() < end:
        rounds.append([turn(model) for model in models])
    return list(np.quantile(rounds, 0.25, axis=0))
