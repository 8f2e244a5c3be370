"""Inputs for an ONNX file, from what the file itself declares."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.inputs import Feed, InputSpec
from onnx_rnn.core.notes import Notes
from onnx_rnn.core.options import Dimension
from onnx_rnn.gate.probes.data import Data, load_data
from onnx_rnn.onnx_file.file import OnnxFile
from onnx_rnn.onnx_file.inputs import input_specs
from onnx_rnn.onnx_file.metadata import TIME
from onnx_rnn.onnx_file.runtimes.runtime import Runtime

DEFAULT_STEPS = 100


def given_feeds(file: OnnxFile, data: Data, notes: Notes) -> list[Feed]:
    return list(map(file.as_whole_run, load_data(data, input_specs(file), file.states, notes)))


def first_row(file: OnnxFile, feed: Feed) -> Feed:
    """The feed cut to a batch of 1, if the file's batch is free."""
    axes = {spec.name: spec.shape.index("batch") for spec in input_specs(file) if "batch" in spec.shape}
    return {name: array.take([0], axes[name]) if name in axes else array for name, array in feed.items()}


def plain_feed(file: OnnxFile, shapes: Mapping[str, Sequence[Dimension]]) -> Feed:
    """Inputs to time a model on: ones, which are valid ids and not padding; zero states; and full lengths.

    A streaming model gets one frame, which is the fewest steps that give every call the same work.
    """
    specs = {spec.name: spec for spec in input_specs(file)}
    sizes = _stated_sizes(specs, shapes)
    if file.metadata and file.metadata.streaming:
        sizes.setdefault(TIME, file.metadata.timing.period if file.metadata.timing else 1)
    for spec in specs.values():
        if spec.batch_axis is not None:
            sizes.setdefault(spec.shape[spec.batch_axis], 1)
    resolved = {
        name: [size if isinstance(size, int) else sizes.get(size, DEFAULT_STEPS) for size in spec.shape]
        for name, spec in specs.items()
    }
    states = {f"{name}_in" for name in file.states}
    sequences = [name for name, shape in resolved.items() if len(shape) > 1 and name not in states]
    steps = resolved[sequences[0]][0 if specs[sequences[0]].batch_axis else 1] if sequences else 1

    def filling(spec: InputSpec) -> object:
        if spec.vocabulary:
            return spec.vocabulary.known[0]
        return 0 if spec.name in states else steps if spec.role == "lengths" else 1

    return {name: np.full(resolved[name], np.array(filling(spec), spec.dtype)) for name, spec in specs.items()}


def in_mid_stream(file: OnnxFile, feed: Feed, runtime: Runtime) -> Feed:
    """The feed, with the state that a stream of such chunks has once its buffers are full and each output has begun."""
    if not (file.metadata and (timing := file.metadata.timing)):
        return feed
    session, first = runtime.load(file), max((pace.first for pace in timing.outputs.values()), default=0)
    for _ in range(0, first, steps_in(file, feed) or 1):
        results = session.run(feed)
        feed = feed | {f"{name}_in": results[f"{name}_out"] for name in file.states}
    return feed


def timed_feed(file: OnnxFile, real: Feed | None, runtime: Runtime) -> Feed:
    """One frame of a stream, as `bench` times it. For any other model, the first row of `real`, if there is one."""
    if real is None or (file.metadata and file.metadata.streaming):
        return in_mid_stream(file, plain_feed(file, {}), runtime)
    return first_row(file, real)


def steps_in(file: OnnxFile, feed: Feed) -> int | None:
    """The length of the axis named "time" or, failing that, of the first sequence. None if no input is a sequence."""
    specs = sorted(input_specs(file), key=lambda spec: TIME not in spec.shape)
    return next((feed[spec.name].shape[spec.time_axis] for spec in specs if spec.time_axis is not None), None)


def _stated_sizes(specs: Mapping[str, InputSpec], shapes: Mapping[str, Sequence[Dimension]]) -> dict[Dimension, int]:
    """The number that --shape gives to each free size."""
    sizes: dict[Dimension, int] = {}
    for name, shape in shapes.items():
        if name not in specs:
            raise RefusedError(f"--shape names '{name}'. The inputs are: {', '.join(specs)}.")
        declared = specs[name].shape
        if len(shape) != len(declared) or any(
            isinstance(new, int) and (new < 1 or new != (old if isinstance(old, int) else sizes.setdefault(old, new)))
            for old, new in zip(declared, shape, strict=True)
        ):
            raise RefusedError(f"--shape for '{name}' does not fit {list(declared)}. Change only the free sizes.")
    return sizes


def rows_of(file: OnnxFile, feed: Feed) -> int:
    return next((feed[s.name].shape[s.batch_axis] for s in input_specs(file) if s.batch_axis is not None), 1)
