"""Run a streaming file on a probe in chunks, as a caller would."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.inputs import Feed
from onnx_rnn.onnx_file.file import OnnxFile
from onnx_rnn.onnx_file.metadata import FLUSH, TIME, Metadata
from onnx_rnn.onnx_file.runtimes.runtime import Runtime, RuntimeFailure

_FLUSH_IN = f"{FLUSH}_in"


def steps_of(file: OnnxFile, feed: Feed) -> int:
    sizes = (zip(value.type.tensor_type.shape.dim, feed[value.name].shape, strict=False) for value in file.inputs)
    return min((size for pairs in sizes for declared, size in pairs if declared.dim_param == TIME), default=0)


class ChunkedRun:
    def __init__(self, file: OnnxFile, metadata: Metadata, runtime: Runtime) -> None:
        self.file, self._states, self._lengths = file, metadata.states, metadata.lengths
        graph, paces = file.proto.graph, metadata.timing.outputs if metadata.timing else {}
        shapes = {value.name: value.type.tensor_type.shape.dim for value in (*graph.input, *graph.output)}
        self._axes = {name: axis for name, dims in shapes.items() for axis, d in enumerate(dims) if d.dim_param == TIME}
        self._axes |= {name: pace.axis for name, pace in paces.items() if pace.axis is not None}
        self.has_flush = bool(metadata.timing and metadata.timing.flush)
        inputs = {value.name for value in graph.input}
        has_states = {*self._states, *[FLUSH] * self.has_flush} <= set(file.states)
        has_axes = inputs & self._axes.keys() and all(len(shapes.get(n, ())) > axis for n, axis in self._axes.items())
        if not (has_states and has_axes and inputs >= set(self._lengths)):
            raise RefusedError(
                f"'{file.path}' was converted for streaming, and has since lost its time axis, a state or its lengths. "
                "Convert the source again."
            )
        self._session = runtime.load(file)

    def run(self, feed: Feed, cuts: Sequence[int]) -> Feed:
        """Run the chunks between `cuts`, and flush with the last if the probe ends there."""
        return self.joined(self.each(feed, cuts))

    def each(self, feed: Feed, cuts: Sequence[int]) -> list[Feed]:
        """The outputs for each chunk."""
        results: list[Feed] = []
        chunk: Feed = {}
        for start, stop in pairwise(cuts):
            chunk |= {n: array.take(range(start, stop), self._axes[n]) for n, array in feed.items() if n in self._axes}
            if stop > start:  # `Stream.flush` repeats the last chunk's lengths
                chunk |= {name: np.clip(feed[name] - start, 0, stop - start) for name in self._lengths}
            given = feed | chunk | (self.carried(results[-1]) if results else {})
            if self.has_flush and len(results) == len(cuts) - 2 and stop == steps_of(self.file, feed):
                given[_FLUSH_IN] = np.ones_like(feed[_FLUSH_IN])
            elif self.has_flush and not results:
                given[_FLUSH_IN] = np.zeros_like(feed[_FLUSH_IN])
            results.append(self._session.run(given))
        return results

    def joined(self, results: Sequence[Feed]) -> Feed:
        """Outputs with a time axis are joined. The others are the last chunk's."""
        try:
            return {
                name: np.concatenate([one[name] for one in results], self._axes[name]) if name in self._axes else last
                for name, last in results[-1].items()
            }
        except ValueError as error:
            raise RuntimeFailure(f"The chunks' outputs do not fit together: {error}") from error

    def carried(self, outputs: Feed) -> Feed:
        return {f"{state}_in": outputs[f"{state}_out"] for state in self._states}
