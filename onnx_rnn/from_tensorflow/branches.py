"""The two independent readings of a source: the original that TensorFlow runs, and the lifted graph."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.inputs import InputSpec
from onnx_rnn.core.notes import Notes
from onnx_rnn.core.options import SourceOptions
from onnx_rnn.from_tensorflow.graph.graph import Graph
from onnx_rnn.from_tensorflow.graph.precision import has_half_precision, widen
from onnx_rnn.from_tensorflow.graph.roles import input_specs
from onnx_rnn.from_tensorflow.graph.taps import Tap, add_taps
from onnx_rnn.from_tensorflow.keras.model import KerasModel
from onnx_rnn.from_tensorflow.lift.findings import Findings
from onnx_rnn.from_tensorflow.lift.graph import lift_graph
from onnx_rnn.from_tensorflow.lift.keras import lift_keras
from onnx_rnn.from_tensorflow.original.cudnn import expand_cudnn
from onnx_rnn.from_tensorflow.original.graph import move_channels_last
from onnx_rnn.from_tensorflow.original.keras import trace_original
from onnx_rnn.from_tensorflow.source import open_source


@dataclass(frozen=True)
class Original:
    graph: Graph
    """Runs on a CPU, in float32 where the source is in half precision."""
    specs: list[InputSpec]
    states: list[str]
    is_rewritten: bool
    half_graph: Graph | None
    half_outputs: dict[str, str]


class Branches:
    def __init__(self, given: object, options: SourceOptions) -> None:
        self.options, self.notes = options, Notes()
        self.source = open_source(given, options, self.notes)

    @cached_property
    def original(self) -> Original:
        model = self.source.model
        if isinstance(model, KerasModel):
            prepared, is_rewritten = trace_original(model, self.options, self.notes)
        else:
            prepared, is_rewritten = model, False
        specs, graph = input_specs(prepared, self.options), prepared.graph.copy()
        taps = [] if isinstance(model, KerasModel) else self._taps()
        add_taps(graph, taps)
        is_rewritten |= expand_cudnn(graph, self.notes, taps)
        move_channels_last(graph)
        half_graph = graph.copy() if has_half_precision(graph) else None
        half_outputs = widen(graph) if half_graph else {}
        return Original(graph, specs, prepared.states, is_rewritten or half_graph is not None, half_graph, half_outputs)

    def _taps(self) -> list[Tap]:
        """Only lifting knows where a graph's recurrences are. The original can still be run if that fails."""
        try:
            return self._lifting[1].taps
        except RefusedError:
            return []

    @property
    def lifted(self) -> Graph:
        return self._lifting[0]

    @cached_property
    def _lifting(self) -> tuple[Graph, Findings]:
        model = self.source.model
        prepared, kept = lift_keras(model, self.options, self.notes) if isinstance(model, KerasModel) else (model, None)
        graph = prepared.graph.copy()
        if has_half_precision(graph):
            widen(graph)
            self.notes.add(
                "info", "The half-precision model runs in float32, and is judged against its float32 evaluation."
            )
        findings = Findings(self.notes, kept)
        lift_graph(graph, findings)
        return graph, findings
