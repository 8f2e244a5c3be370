"""A TensorFlow graph as a source: a SavedModel, a checkpoint, a frozen graph or a live `tf.function`."""

from __future__ import annotations

import hashlib
import shlex
from functools import cached_property

import tensorflow as tf

from onnx_rnn.core import files
from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.notes import Notes
from onnx_rnn.core.options import option_words
from onnx_rnn.from_tensorflow.files.graph_files import read_file
from onnx_rnn.from_tensorflow.files.locating import Located, naming_archives
from onnx_rnn.from_tensorflow.graph.cudnn import CUDNN_OPS
from onnx_rnn.from_tensorflow.graph.functions import from_function
from onnx_rnn.from_tensorflow.graph.graph import Graph
from onnx_rnn.from_tensorflow.graph.prepare import Prepared, prepare
from onnx_rnn.from_tensorflow.graph.raw import RawGraph
from onnx_rnn.from_tensorflow.graph.state_batch import match_batches
from onnx_rnn.from_tensorflow.graph.taps import Tap
from onnx_rnn.from_tensorflow.graph.truncated_loops import warn_of_truncated_loops
from onnx_rnn.from_tensorflow.lift.findings import Findings
from onnx_rnn.from_tensorflow.original import gpu
from onnx_rnn.from_tensorflow.original.references import Original, make_original
from onnx_rnn.from_tensorflow.outline.graph import GraphOutline
from onnx_rnn.from_tensorflow.sources.base import TensorFlowSource
from onnx_rnn.recurrence.layers import FoundLayer
from onnx_rnn.recurrence.value import Recurrence
from onnx_rnn.source.description import Dropout
from onnx_rnn.source.interface import Identity, Source


class GraphSource(TensorFlowSource):
    @cached_property
    def _loaded(self) -> tuple[Prepared, Identity]:
        if self.found is None:
            self._refuse_options("a tf.function", "weights", "signature", "keras_version")
            prepared = self._prepare(from_function(self.given, self.options))
            return prepared, Identity("tf.function", f"TensorFlow {tf.__version__}", _digest(prepared.graph))
        self._refuse_options("a TensorFlow graph", "keras_version")
        with naming_archives(self.found.archives):
            file = read_file(self.found, self.options, self.notes)
            identity = Identity(file.format, file.producer, files.digest(file.files))
            return self._prepare(file.raw), identity

    def _prepare(self, raw: RawGraph) -> Prepared:
        prepared = prepare(raw, self.options, self.notes)
        match_batches(prepared, self.options, self.notes)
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
        return make_original(self.prepared, False, self._taps(), self.options, self.notes)

    def _taps(self) -> list[Tap]:
        """Where the graph's recurrences are, which only lifting knows. The original can still run if lifting fails."""
        try:
            return self._lifting[1].taps
        except RefusedError:
            return []

    def _graph_to_lift(self) -> tuple[Graph, Findings]:
        return self.prepared.graph, Findings(self.notes, None)

    def _layout_of(self, recurrence: Recurrence) -> str:
        return "cudnn" if "cudnn" in recurrence.origin.lower() else "graph"

    def layers_to_export(self, forget_bias: float | None, gate_activation: str | None) -> list[FoundLayer]:
        """Weights do not depend on where a graph is cut or on its dropout, so those options are worked out."""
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

    def _uses_cudnn(self) -> bool:
        return bool(self.prepared.graph.with_op(*CUDNN_OPS))

    def _unchanged_graph(self) -> Graph:
        return gpu.unchanged_graph(self.prepared.graph, self._taps())


def _digest(graph: Graph) -> str:
    """A hash for a graph that came from no file."""
    hasher = hashlib.sha256()
    for node in graph:
        hasher.update(node.op.encode())
        if node.op == "Const" and node.value.dtype != object:
            hasher.update(node.value.tobytes())
    return hasher.hexdigest()
