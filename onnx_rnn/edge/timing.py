"""Compare the speed of two models, also on a busy machine."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np
import onnx

from onnx_rnn.core.inputs import Feed
from onnx_rnn.onnx_file.runtimes.server import durations

_LEAST_ROUNDS = 4
_TURN_SECONDS = 0.004


def _clock() -> float:
    return time.process_time() if _has_fine_cpu_clock() else time.perf_counter()


@cache
def _has_fine_cpu_clock() -> bool:
    """Windows and some sandboxes count CPU time in ticks that are longer than a turn."""
    return len({time.process_time() for _ in range(200)}) > 10


def latency_of_each(loaders: Sequence[Callable[[], Callable[[], object]]], seconds: float, copies: int) -> list[float]:
    """The seconds that one call of each model takes, as the median over `copies` loads of it.

    One load is not enough: where its buffers happen to lie in memory moves a small model's time by 15%.
    """
    times = _interleaved([load() for _ in range(copies) for load in loaders], seconds)
    return [float(np.median(times[index :: len(loaders)])) for index in range(len(loaders))]


def _interleaved(calls: Sequence[Callable[[], object]], seconds: float) -> list[float]:
    """The seconds that each call takes. They take short turns, so that a disturbance meets all of them alike.

    A turn counts the process's CPU time, which leaves out waiting for a core. What other work still adds, by way of
    shared caches, is left out by taking the lower quartile of the turns.
    """
    turns: list[list[float]] = [[] for _ in calls]
    end = time.perf_counter() + seconds
    while len(turns[0]) < _LEAST_ROUNDS or time.perf_counter() < end:
        for call, means in zip(calls, turns, strict=True):
            call()  # the others have emptied the caches
            start = _clock()
            count = len(durations(call, _TURN_SECONDS, least=1))
            means.append((_clock() - start) / count)
    return [float(np.quantile(means, 0.25)) for means in turns]


def on_one_thread(model: onnx.ModelProto, feed: Feed) -> Callable[[], object]:
    """A call that runs the model in this process, with nothing between the caller and ONNX Runtime."""
    from onnx_rnn.onnx_file.runtimes.adapters.onnx_runtime import Adapter  # `verify` must not wait for this import

    loaded = Adapter().load(model.SerializeToString(), ".", threads=1)
    return partial(loaded.run, loaded.outputs, feed)
