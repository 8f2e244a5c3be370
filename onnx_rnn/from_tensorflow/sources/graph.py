"""A TensorFlow graph as a source: a SavedModel, a checkpoint, a frozen graph or a live `tf.function`."""

from __future__ import annotations

import hashlib
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from types import MappingProxyType
from typing import Self

import onnx_ir as ir
import tensorflow as tf

from onnx_rnn.core import files
from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.inputs import InputSpec
from onnx_rnn.core.notes import Notes
from onnx_rnn.core.option_table import DEFAULT_OPSET
from onnx_rnn.core.options import Dimension, option_words
from onnx_rnn.core.refusals import CannotStreamError
from onnx_rnn.edge.streaming.states import with_free_time
from onnx_rnn.from_tensorflow.files.graph_files import read_file
from onnx_rnn.from_tensorflow.files.locating import Located, naming_archives
from onnx_rnn.from_tensorflow.graph.cudnn import CUDNN_OPS
from onnx_rnn.from_tensorflow.graph.functions import from_function
from onnx_rnn.from_tensorflow.graph.graph import Graph
from onnx_rnn.from_tensorflow.graph.prepare import Prepared, prepare
from onnx_rnn.from_tensorflow.graph.raw import RawGraph
from onnx_rnn.from_tensorflow.graph.sizes.state_batch import match_batches
from onnx_rnn.from_tensorflow.graph.taps import Tap
from onnx_rnn.from_tensorflow.graph.truncated_loops import warn_of_truncated_loops
from onnx_rnn.from_tensorflow.lift.findings import Findings
from onnx_rnn.from_tensorflow.lift.free_time import with_free_steps
from onnx_rnn.from_tensorflow.original.batch_size import settle_batch
from onnx_rnn.from_tensorflow.original.references import Original, make_original
from onnx_rnn.from_tensorflow.original.unchanged import Unchanged, unchanged_graph
from onnx_rnn.from_tensorflow.outline.graph import GraphOutline
from onnx_rnn.from_tensorflow.sources.base import TensorFlowSource
from onnx_rnn.from_tensorflow.sources.export import make_model
from onnx_rnn.gate.recording import NoProbeAcceptedError, record_probes
from onnx_rnn.onnx_file.metadata import TIME
from onnx_rnn.onnx_graph.simplified import Keep
from onnx_rnn.recurrence.layers import FoundLayer
from onnx_rnn.recurrence.value import Recurrence
from onnx_rnn.source.description import Dropout
from onnx_rnn.source.interface import Identity, Source


class GraphSource(TensorFlowSource):
    _streamed: Mapping[str, Sequence[Dimension]] = MappingProxyType({})
    """The shapes of inputs whose length is built into the original, and is freed in the ONNX file alone."""

    @cached_property
    def _loaded(self) -> tuple[Prepared, Identity]:
        if self.found is None:
            self._refuse_options("a tf.function", "weights", "signature", "keras_version", "script")
            prepared = self._prepare(from_function(self.given, self.options))
            return prepared, Identity("tf.function", f"TensorFlow {tf.__version__}", _digest(prepared.graph))
        self._refuse_options("a TensorFlow graph", "keras_version", "script")
        with naming_archives(self.found.archives):
            file = read_file(self.found, self.options, self.notes)
            identity = Identity(file.format, file.producer, files.digest(file.files))
            return self._prepare(file.raw), identity

    def _prepare(self, raw: RawGraph) -> Prepared:
        prepared = prepare(raw, self.options, self.notes)
        match_batches(prepared, self.options, self.notes)
        settle_batch(prepared, self.options, self.notes)
        warn_of_truncated_loops(prepared.graph, self.notes)
        return prepared

    @property
    def prepared(self) -> Prepared:
        return self._loaded[0]

    @property
    def identity(self) -> Identity:
        return self._loaded[1]

    @cached_property
    def original(self) -> Original:
        is_rewritten = bool(self.found and self.found.tfjs)  # TensorFlow runs it, with its fused ops taken apart
        return make_original(self.prepared, is_rewritten, self._taps(), self.options, self.notes)

    def _taps(self) -> list[Tap]:
        """Where the graph's recurrences are, which only lifting knows. The original can still run if lifting fails."""
        try:
            return self._lifting[1].taps
        except RefusedError:
            return []

    def for_streaming(self) -> Self:
        """A training graph has its batch and its length built in. Free as much of that as the graph allows."""
        refusal = None
        for source in self._streaming_attempts() if self.found and not self.options.shape else ():
            try:
                source._model(DEFAULT_OPSET, streaming=True)
                if source.prepared.graph.with_op("Unpack"):  # it exports with any length, but may run with only one
                    record_probes(source.runner, None, 0, Notes())
                return source
            except NoProbeAcceptedError:
                refusal = CannotStreamError(
                    "The model cannot stream: it needs its fixed length. Leave out --streaming."
                )
            except RefusedError:
                continue
        if refusal:
            raise refusal
        return super().for_streaming()  # if all failed, this gives the plainest reason

    def _streaming_attempts(self) -> Iterator[Self]:
        specs = self.original.specs
        streamed = with_free_time(self.options, specs).shape
        freed = [replace(spec, shape=tuple(streamed.get(spec.name, spec.shape))) for spec in specs]
        if any(spec.batch_axis is not None and spec.shape[spec.batch_axis] not in (1, "batch") for spec in specs):
            yield self._with_shapes(spec.with_batch("batch") for spec in freed)
        yield self.with_options(replace(self.options, shape=streamed))
        yield self._with_shapes(spec.with_batch(1) for spec in freed)  # for an output of [batch * time, classes]
        if streamed and all(isinstance(size, int) for spec in specs for size in spec.with_batch(1).shape):
            unrolled = self._with_shapes(spec.with_batch(1) for spec in specs)
            unrolled._streamed = {spec.name: spec.with_batch(1).shape for spec in freed if spec.name in streamed}
            yield unrolled

    def _with_shapes(self, specs: Iterable[InputSpec]) -> Self:
        states = {f"{name}_in" for name in self.prepared.states}
        shapes = {spec.name: spec.shape for spec in specs if spec.name not in states}
        return self.with_options(replace(self.options, shape=shapes))

    def _model(self, opset: int, streaming: bool, keep: Keep = None) -> ir.Model:
        if not self._streamed:
            return super()._model(opset, streaming, keep)
        lifted = with_free_steps(self.lifted, {name: shape.index(TIME) for name, shape in self._streamed.items()})
        specs = [replace(spec, shape=tuple(self._streamed.get(spec.name, spec.shape))) for spec in self.specs]
        return make_model(lifted, replace(self.original, specs=specs), opset, streaming, self.notes, self._lifting[2])

    def _graph_to_lift(self) -> tuple[Graph, Findings]:
        return self.prepared.graph, Findings(self.notes, None)

    def _layout_of(self, recurrence: Recurrence) -> str:
        return "cudnn" if "cudnn" in recurrence.origin.lower() else "graph"

    def layers_to_export(self, forget_bias: float | None, gate_activation: str | None) -> list[FoundLayer]:
        """Weights do not depend on where a graph is cut, so those options are worked out."""
        try:
            return super().layers_to_export(forget_bias, gate_activation)
        except RefusedError:
            if self.found is None:
                raise
            outline = self.outline()
            options = outline.try_out(self._fill_in)
            if not outline.inspection.is_ready:
                raise
        other = self.with_options(options)
        layers, line = Source.layers_to_export(other, forget_bias, gate_activation), shlex.join(option_words(options))
        self.notes = Notes()
        self.notes.add(
            "assumption", f"The graph is read with {line}. A layer that those outputs do not need is not listed."
        )
        self.notes += other.notes
        return layers

    def _outline(self, found: Located) -> GraphOutline:
        return GraphOutline(found, self.options)

    def dropout(self) -> list[Dropout] | None:
        return self.outline().inspection.dropout if self.found else None

    def is_saved_with_dropout_on(self) -> bool:
        return self.prepared.was_random

    def _uses_cudnn(self) -> bool:
        return bool(self.prepared.graph.with_op(*CUDNN_OPS))

    def _unchanged(self, cudnn: bool) -> list[Unchanged]:
        return [unchanged_graph(self.prepared.graph, self._taps())]


def _digest(graph: Graph) -> str:
    """A hash for a graph that came from no file."""
    hasher = hashlib.sha256()
    for node in graph:
        hasher.update(node.op.encode())
        if node.op == "Const" and node.value.dtype != object:
            hasher.update(node.value.tobytes())
    return hasher.hexdigest()
