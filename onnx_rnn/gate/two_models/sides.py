"""One of two models that are run on the same probes."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import onnx

from onnx_rnn.core.array import Array
from onnx_rnn.core.errors import UnverifiedError
from onnx_rnn.core.inputs import Feed, InputSpec
from onnx_rnn.core.notes import Notes
from onnx_rnn.gate.judgement.noise import FileNoise
from onnx_rnn.gate.layers.reading import LayerReader
from onnx_rnn.gate.probes import plans as probes
from onnx_rnn.gate.probes.data import Data, load_data
from onnx_rnn.gate.probes.plans import Plan
from onnx_rnn.gate.reference import Probe
from onnx_rnn.onnx_file.file import OnnxFile
from onnx_rnn.onnx_file.inputs import onnx_specs
from onnx_rnn.onnx_file.layers import onnx_layers
from onnx_rnn.onnx_file.nodes import attribute
from onnx_rnn.onnx_file.runtimes.isolation import Runtime, RuntimeFailure
from onnx_rnn.recurrence.layers import FoundLayer
from onnx_rnn.recurrence.value import Recurrence

_LARGEST_PROBE = 1 << 26


class CannotRun(Exception):
    """Why a model does not take these inputs."""


class Side(ABC):
    specs: list[InputSpec]
    outputs: list[str]
    layers: Sequence[FoundLayer]
    notes: Notes

    @property
    def recurrences(self) -> list[Recurrence]:
        return [recurrence for layer in self.layers for recurrence in layer.recurrences]

    def matrices(self, rows: int) -> list[Array]:
        """The stored matrices with this many rows."""
        return []

    @abstractmethod
    def run(self, name: str, feed: Feed) -> Probe:
        """The outputs, and those of the recurrences that can be watched. Raises CannotRun."""

    @abstractmethod
    def as_onnx(self) -> OnnxFile:
        """Only an ONNX model can be judged over short windows."""


class ProbingSide(Side):
    """A side that also supplies probes."""

    @abstractmethod
    def probes(self, data: Data | None, seed: int) -> list[Probe]:
        """Inputs made for this model, and its results."""

    def with_noise(self, probe: Probe) -> Probe:
        """One of its own probes, with how far rounding moves each result."""
        return probe


class OnnxSide(ProbingSide):
    def __init__(self, file: OnnxFile, runtime: Runtime) -> None:
        self.file, self._runtime, self.notes = copy.copy(file), runtime, Notes()
        self.file.proto = file.edited()
        _name_nodes(self.file)
        self.specs, self.outputs = onnx_specs(file), [value.name for value in file.proto.graph.output]
        self.layers = onnx_layers(self.file)
        self.file.paired = {
            r.name: (layer.name, way) for layer in self.layers for way, r in enumerate(layer.recurrences)
        }

    @cached_property
    def _reader(self) -> LayerReader:
        return LayerReader(self.file, self.file.paired, self._runtime, self.file.edited())

    @cached_property
    def _noise(self) -> FileNoise:
        return FileNoise(self.file, self.file.paired, self._runtime)

    def run(self, name: str, feed: Feed) -> Probe:
        reader = self._reader  # a model that does not load is not one that declines a probe
        try:
            return Probe(name, feed, *reader.run(feed))
        except RuntimeFailure as failure:
            raise CannotRun(str(failure)) from failure

    def probes(self, data: Data | None, seed: int) -> list[Probe]:
        made, reason = [], ""
        for number, plan in enumerate(probes.plans(self.specs)):
            for attempt in self._attempts(plan):
                feed = probes.make_feed(attempt, self.specs, np.random.default_rng([seed, number]))
                try:
                    probe = self.run(plan.name, feed)
                except CannotRun as error:
                    reason = reason or str(error)
                else:
                    if not any(array.dtype.kind == "f" and np.isnan(array).any() for array in probe.outputs.values()):
                        made.append(probe)
                        break
        states = self.file.metadata.states if self.file.metadata else []
        try:
            made += [
                self.run("your data", feed) for feed in ([] if data is None else load_data(data, self.specs, states))
            ]
        except CannotRun as error:
            raise UnverifiedError(
                f"'{self.file.path}' does not accept --data: {error} Check its ids and lengths."
            ) from error
        if not made:
            raise UnverifiedError(
                f"'{self.file.path}' fails or gives NaN on each generated probe. "
                f"{reason} Give valid inputs with --data."
            )
        return made

    def _attempts(self, plan: Plan) -> list[Plan]:
        variations = probes.variations(plan, self.specs)
        return [a for a in variations if a.time == plan.time or probes.element_count(a, self.specs) < _LARGEST_PROBE]

    def matrices(self, rows: int) -> list[Array]:
        graph = self.file.proto.graph
        stored = [*graph.initializer, *(attribute(node, "value") for node in graph.node if node.op_type == "Constant")]
        wanted = [tensor for tensor in stored if tensor is not None and tensor.dims[:-1] == [rows]]
        return [onnx.numpy_helper.to_array(copy.copy(tensor), str(self.file.path.parent)) for tensor in wanted]

    def with_noise(self, probe: Probe) -> Probe:
        return self._noise.added_to(probe)

    def as_onnx(self) -> OnnxFile:
        return self.file


def _name_nodes(file: OnnxFile) -> None:
    """Nodes are found by name, and ONNX does not require one."""
    seen: set[str] = set()
    for number, node in enumerate(file.proto.graph.node):
        if not node.name or node.name in seen:
            node.name = f"{node.name or node.op_type} (node {number})"
        seen.add(node.name)
