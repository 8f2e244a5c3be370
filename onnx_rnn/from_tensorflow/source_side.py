"""A source as one side of a comparison. TensorFlow runs its original."""

from __future__ import annotations

import tempfile
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

import numpy as np

from onnx_rnn.core.array import Array
from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.inputs import Feed
from onnx_rnn.core.options import Tolerance
from onnx_rnn.from_tensorflow.branches import Branches
from onnx_rnn.from_tensorflow.graph.session import Session
from onnx_rnn.from_tensorflow.models import make_model
from onnx_rnn.from_tensorflow.original.recording import Recorder, Rejected
from onnx_rnn.from_tensorflow.references import make_reference
from onnx_rnn.from_tensorflow.source_layers import OPSET, source_layers
from onnx_rnn.gate.probes.data import Data
from onnx_rnn.gate.reference import Probe
from onnx_rnn.gate.two_models.sides import CannotRun, ProbingSide
from onnx_rnn.onnx_file.file import OnnxFile
from onnx_rnn.onnx_graph.saving import save_model
from onnx_rnn.recurrence.layers import FoundLayer


class SourceSide(ProbingSide):
    def __init__(self, branches: Branches, resources: ExitStack) -> None:
        self.branches, self._resources, self.notes = branches, resources, branches.notes
        self.specs, self.outputs = branches.original.specs, list(branches.original.graph.outputs)

    @cached_property
    def layers(self) -> list[FoundLayer]:  # type: ignore[override]
        try:
            return source_layers(self.branches)
        except RefusedError as error:  # the original may run all the same
            self.notes.add("warning", f"Its recurrent layers cannot be read, so only outputs are compared. {error}")
            return []

    @cached_property
    def _recorder(self) -> Recorder:
        graph = self.branches.original.graph
        return Recorder(graph, self._resources.enter_context(Session(graph, graph.producer)))

    def run(self, name: str, feed: Feed) -> Probe:
        try:
            return self._recorder.run(name, feed)
        except Rejected as rejection:
            raise CannotRun(str(rejection)) from rejection

    def probes(self, data: Data | None, seed: int) -> list[Probe]:
        return make_reference(self.branches, data, seed, Tolerance()).probes

    def matrices(self, rows: int) -> list[Array]:
        constants = self.branches.original.graph.with_op("Const")
        return [node.value for node in constants if np.shape(node.value)[:-1] == (rows,)]

    def with_noise(self, probe: Probe) -> Probe:
        return probe if probe.output_noise else self._recorder.with_noise([probe], 0)[0]

    def as_onnx(self) -> OnnxFile:
        path = Path(self._resources.enter_context(tempfile.TemporaryDirectory(prefix="onnx-rnn-")), "model.onnx")
        save_model(make_model(self.branches, OPSET, False)[0], path, path.name)
        return OnnxFile(path)
