"""An ONNX file as a `Runner`."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

import onnx

from onnx_rnn.core import limits
from onnx_rnn.core.array import Array
from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.inputs import Feed, InputSpec
from onnx_rnn.gate.judgement.file_noise import FileNoise
from onnx_rnn.gate.layers.reading import LayerReader
from onnx_rnn.gate.layers.saturating_ops import HeadOps
from onnx_rnn.gate.reference import Probe
from onnx_rnn.gate.runner import Rejected, Runner
from onnx_rnn.onnx_file.file import OnnxFile
from onnx_rnn.onnx_file.inputs import input_specs
from onnx_rnn.onnx_file.nodes import attribute
from onnx_rnn.onnx_file.runtimes.runtime import Runtime, RuntimeFailure


class OnnxRunner(Runner):
    """Runs an ONNX file on the CPU, and reads the layers that `file.paired` and `file.carried` name."""

    def __init__(
        self,
        file: OnnxFile,
        runtime: Runtime,
        head_ops: HeadOps | None = None,
        recover: Callable[[], Runtime | None] = lambda: None,
    ) -> None:
        """`recover` is called when a run fails. It gives a new runtime if that run crashed the old one."""
        self._recover = recover
        self._file, self._runtime, self._head_ops = file, runtime, head_ops
        self._layers = [*file.paired, *file.carried]
        self.specs, self.outputs, self.states = runnable_specs(file), file.output_names, file.states

    @cached_property
    def _reader(self) -> LayerReader:
        return LayerReader(self._file, self._layers, self._runtime, self._head_ops)

    @cached_property
    def _noise(self) -> FileNoise:
        return FileNoise(self._file, self._layers, self._runtime, self._head_ops)

    def run(self, name: str, feed: Feed) -> Probe:
        reader = self._reader  # outside the `try`, since a model that does not load has rejected nothing
        try:
            return replace(reader.run(self._file.as_whole_run(feed)), name=name)
        except RuntimeFailure as failure:
            if fresh := self._recover():
                self._runtime = fresh
                del self._reader
            raise Rejected(str(failure)) from failure

    def with_noise(self, probes: Sequence[Probe], seed: int) -> list[Probe]:
        return [self._noise.added_to(probe) for probe in probes]

    def matrices(self, rows: int) -> list[Array]:
        graph = self._file.proto.graph
        stored = [*graph.initializer, *(attribute(node, "value") for node in graph.node if node.op_type == "Constant")]
        wanted = [tensor for tensor in stored if tensor is not None and tensor.dims[:-1] == [rows]]
        return [onnx.numpy_helper.to_array(copy.copy(tensor), str(self._file.path.parent)) for tensor in wanted]


def runnable_specs(file: OnnxFile) -> list[InputSpec]:
    """Its inputs, with one name for the batch. Other converters give that any name, or another for each input."""
    specs = input_specs(file)
    _refuse_what_no_probe_holds(file, specs)
    names = {spec.shape[spec.batch_axis] for spec in specs if spec.batch_axis is not None}
    return [_with_batch_named(spec, {name for name in names if isinstance(name, str)}) for spec in specs]


def _refuse_what_no_probe_holds(file: OnnxFile, specs: Sequence[InputSpec]) -> None:
    for spec in specs:
        if (count := math.prod(size for size in spec.shape if isinstance(size, int))) > limits.INPUT_ELEMENTS:
            raise RefusedError(
                f"The input '{spec.name}' of '{file.path}' declares {count:,} elements, which is too many to run. "
                "Give it smaller sizes with --shape."
            )
    for value in file.proto.graph.output:
        if value.type.WhichOneof("value") not in (None, "tensor_type"):
            raise RefusedError(
                f"The output '{value.name}' of '{file.path}' is no tensor, so it cannot be compared. Choose the "
                "tensors that it is made from with --outputs."
            )


def _with_batch_named(spec: InputSpec, names: set[str]) -> InputSpec:
    """A stack of states has its batch second. One name for all free sizes, such as "None", says nothing."""
    if spec.batch_axis is not None and isinstance(spec.shape[spec.batch_axis], str):
        return spec.with_batch("batch")
    if spec.time_axis is not None and spec.shape[spec.time_axis] in names:
        return replace(spec, batch_axis=spec.time_axis, time_axis=None).with_batch("batch")
    return spec
