"""Compare the speed of two models, also on a busy machine."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnxruntime

from onnx_rnn.verification.probes import Feed

_LEAST_ROUNDS = 7
_TURN_SECONDS = 0.004


def interleaved(calls: Sequence[Callable[[], object]], seconds: float) -> list[float]:
    """The seconds that each call takes. They take short turns, so that a disturbance meets all of them alike.

    Other work only ever adds time, so this is the lower quartile, over the turns, of each turn's median.
    """
    turns: list[list[float]] = [[] for _ in calls]
    end = time.perf_counter() + seconds
    while len(turns[0]) < _LEAST_ROUNDS or time.perf_counter() < end:
        for call, medians in zip(calls, turns, strict=True):
            call()  # the others have emptied the caches
            medians.append(float(np.median(durations(call, _TURN_SECONDS, least=1))))
    return [float(np.quantile(medians, 0.25)) for medians in turns]


def durations(call: Callable[[], object], seconds: float, least: int) -> list[float]:
    found: list[float] = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or len(found) < least:
        call()
        found.append(time.perf_counter() - start)
    return found


def on_one_thread(model: Any, feed: Feed) -> Callable[[], object]:
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return partial(session.run, None, feed)
