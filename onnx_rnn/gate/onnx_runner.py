"""An ONNX file as a `Runner`."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import onnx

from onnx_rnn.core.array import Array
from onnx_rnn.core.inputs import Feed, InputSpec
from onnx_rnn.gate.judgement.file_noise import FileNoise
from onnx_rnn.gate.layers.reading import LayerReader
from onnx_rnn.gate.reference import Probe
from onnx_rnn.gate.runner import Rejected, Runner
from onnx_rnn.onnx_file.file import OnnxFile
from onnx_rnn.onnx_file.inputs import input_specs
from onnx_rnn.onnx_file.nodes import attribute
from onnx_rnn.onnx_file.runtimes.runtime import Runtime, RuntimeFailure


class OnnxRunner(Runner):
    """Runs an ONNX file on the CPU, and reads the layers that `file.paired` names."""

    def __init__(self, file: OnnxFile, runtime: Runtime) -> None:
        self._file, self._runtime = file, runtime
        self.specs, self.outputs, self.states = (
            list(map(_with_common_batch, input_specs(file))),
            file.output_names,
            file.states,
        )

    @cached_property
    def _reader(self) -> LayerReader:
        return LayerReader(self._file, self._file.paired, self._runtime)

    @cached_property
    def _noise(self) -> FileNoise:
        return FileNoise(self._file, self._file.paired, self._runtime)

    def run(self, name: str, feed: Feed) -> Probe:
        reader = self._reader  # outside the `try`, since a model that does not load has rejected nothing
        try:
            return replace(reader.run(feed), name=name)
        except RuntimeFailure as failure:
            raise Rejected(str(failure)) from failure

    def with_noise(self, probes: Sequence[Probe], seed: int) -> list[Probe]:
        return [self._noise.added_to(probe) for probe in probes]

    def matrices(self, rows: int) -> list[Array]:
        graph = self._file.proto.graph
        stored = [*graph.initializer, *(attribute(node, "value") for node in graph.node if node.op_type == "Constant")]
        wanted = [tensor for tensor in stored if tensor is not None and tensor.dims[:-1] == [rows]]
        return [onnx.numpy_helper.to_array(copy.copy(tensor), str(self._file.path.parent)) for tensor in wanted]


def _with_common_batch(spec: InputSpec) -> InputSpec:
    """Other converters give each free size a name of its own, though the batch is the same for all inputs."""
    sizes = (
        "batch" if axis == spec.batch_axis and isinstance(size, str) else size for axis, size in enumerate(spec.shape)
    )
    return replace(spec, shape=tuple(sizes))
