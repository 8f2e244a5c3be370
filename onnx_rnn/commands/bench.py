"""`onnx_rnn.bench`."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path

import numpy as np

from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.inputs import Feed
from onnx_rnn.core.notes import Note, Notes
from onnx_rnn.core.option_table import DEFAULT_TIMEOUT, check_keywords
from onnx_rnn.core.options import Dimension, PathLike
from onnx_rnn.edge.feeds import given_feeds, in_mid_stream, plain_feed, rows_of, steps_in
from onnx_rnn.gate.judgement.placement import place
from onnx_rnn.gate.judgement.providers import Provider, require_providers
from onnx_rnn.gate.judgement.target_notes import note_obstacles
from onnx_rnn.gate.probes.data import Data
from onnx_rnn.onnx_file.file import OnnxFile
from onnx_rnn.onnx_file.runtimes.runtime import IsolatedRuntime, Runtime, RuntimeFailure

_MOST_THREADS = 1024


@dataclass(frozen=True)
class Timing:
    """The speed of a model on one provider, with one number of threads."""

    provider: str
    threads: int
    runs: int
    median_seconds: float
    p90_seconds: float
    p99_seconds: float
    rows_per_second: float
    load_seconds: float
    first_run_seconds: float
    memory_bytes: int | None
    """How far loading and running raised the peak of the process's memory. A GPU's memory is not counted."""
    fallback: str | None
    """What the provider left to the CPU that it was meant to run."""
    architecture: str | None = None
    is_emulated: bool = False
    """If so, the figures say nothing about real hardware."""
    real_time_factor: float | None = None
    """Given a `rate`, the median time over the time that the input lasts. Below 1, the model keeps up."""


@dataclass(frozen=True)
class Benchmark:
    """What `bench` measured. `shapes` are those of the inputs that it ran."""

    path: Path
    file_bytes: int
    shapes: dict[str, list[int]]
    onnxruntime_version: str
    timings: list[Timing]
    notes: list[Note] = field(default_factory=list)
    """The targets' known limits that the file runs into. `bench` does not check results."""


def bench(
    model: PathLike,
    *,
    threads: Sequence[int] = (1,),
    providers: Sequence[str] = (),
    targets: Sequence[str] = (),
    shape: Mapping[str, Sequence[Dimension]] | None = None,
    data: Data | None = None,
    seconds: float = 2.0,
    rate: float | None = None,
    progress: Callable[[str], None] | None = None,
) -> Benchmark:
    """Time an ONNX file for `seconds` with each provider, target and thread count. By default, that is the CPU.

    Without `shape` or `data`, a free batch is 1, a streaming file gets one frame, and any other free size is 100.
    `rate` is the input's steps per second, such as 16000 for samples of audio, and gives the real-time factor.
    """
    if not threads or not all(1 <= count <= _MOST_THREADS for count in threads):
        raise RefusedError(f"--threads takes numbers from 1 to {_MOST_THREADS}. Write it as 1,2,4.")
    if not 0 < seconds < math.inf:
        raise RefusedError("--seconds must be positive and finite. The default is 2.")
    if rate is not None and not 0 < rate < math.inf:
        raise RefusedError("--rate must be positive and finite. It is the input's steps per second, such as 16000.")
    if shape and data is not None:
        raise RefusedError("--shape and --data both give the inputs' sizes. Give one of them.")
    file = OnnxFile(Path(model))
    feed = plain_feed(file, shape or {}) if data is None else given_feeds(file, data, Notes())[0]
    lasts = None if rate is None else _duration(file, feed, rate)
    check_keywords(targets=targets)
    chosen = require_providers(providers, targets)[0 if providers or not targets else 1 :]  # the first is the CPU
    timings, notes = [], Notes()
    for target in targets:
        note_obstacles(file, target, notes)
    for provider, count in product(chosen, dict.fromkeys(threads)):
        if progress:
            progress(f"Timing {provider.name} with --threads {count}")
        try:
            timings.append(
                _time(file, provider, count, feed if data is not None else _started(file, feed), seconds, lasts)
            )
        except RuntimeFailure as failure:
            file.refuse_if_invalid()
            known = " ".join(note.text for note in notes) if provider.name in targets else ""
            is_users_input = provider.name == "cpu" and (shape or data is not None)
            raise (RefusedError if is_users_input else RuntimeFailure)(
                f"{failure} {known or 'Check --shape and --data.'}"
            ) from failure
    shapes = {name: list(array.shape) for name, array in feed.items()}
    return Benchmark(file.path, file.path.stat().st_size, shapes, Runtime().describe()[0], timings, list(notes))


def _duration(file: OnnxFile, feed: Feed, rate: float) -> float:
    """How many seconds the input lasts."""
    if (steps := steps_in(file, feed)) is None:
        raise RefusedError(
            f"No input of '{file.path}' has a time axis, so it has no real-time factor. Leave out --rate."
        )
    return steps / rate


def _started(file: OnnxFile, feed: Feed) -> Feed:
    if not (file.metadata and file.metadata.timing):
        return feed
    with IsolatedRuntime() as runtime:
        return in_mid_stream(file, feed, runtime)


def _time(file: OnnxFile, provider: Provider, threads: int, feed: Feed, seconds: float, lasts: float | None) -> Timing:
    with provider.started(DEFAULT_TIMEOUT + seconds) as runtime:  # a fresh process, so that the memory is this model's
        found, machine = runtime.measure(file, threads, feed, seconds), runtime.machine()
    median, p90, p99 = np.percentile(found.durations, [50, 90, 99]).tolist()
    return Timing(
        provider.name,
        threads,
        len(found.durations),
        median,
        p90,
        p99,
        rows_of(file, feed) * len(found.durations) / sum(found.durations),
        found.load_seconds,
        found.first_run_seconds,
        found.memory_bytes,
        place(provider, file, found.placements)[1],
        machine.architecture,
        machine.is_emulated,
        None if lasts is None else median / lasts,
    )
