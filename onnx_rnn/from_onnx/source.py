"""An ONNX file as a source, whichever converter wrote it.

Reading and running it need only the gate's packages. Lifting its loops needs the converter's, so that code is
imported when it is used.
"""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from onnx_rnn.core import files
from onnx_rnn.core.errors import RefusedError, UnverifiedError
from onnx_rnn.core.inputs import InputSpec
from onnx_rnn.core.notes import Notes
from onnx_rnn.core.option_table import FIRST_OPSET
from onnx_rnn.core.options import SourceOptions
from onnx_rnn.core.packages import require_tensorflow
from onnx_rnn.core.version import __version__
from onnx_rnn.from_onnx.choosing import with_options
from onnx_rnn.gate.layers.heads import head_ops_of
from onnx_rnn.gate.onnx_runner import OnnxRunner, runnable_specs
from onnx_rnn.gate.probes.data import Data
from onnx_rnn.gate.recording import DataRejectedError, record_probes
from onnx_rnn.gate.reference import FORMAT_VERSION, Probe, Reference
from onnx_rnn.onnx_file.file import OnnxFile
from onnx_rnn.onnx_file.inputs import declared
from onnx_rnn.onnx_file.layers import onnx_layers
from onnx_rnn.onnx_file.nodes import LOOP_OPS, RECURRENT_OPS, opset_of
from onnx_rnn.onnx_file.runtimes.runtime import IsolatedRuntime, RuntimeFailure
from onnx_rnn.onnx_file.vetting import external_files
from onnx_rnn.recurrence.layers import FoundLayer
from onnx_rnn.source.description import Inspection, LayerSummary, TensorSummary, convert_line
from onnx_rnn.source.interface import Export, Identity, Source

if TYPE_CHECKING:
    from onnx_rnn.from_onnx.repairing import Lifted, Repair

_MOST_RESTARTS = 8


class OnnxSource(Source):
    shows_masks = False

    def __init__(self, path: Path, options: SourceOptions, resources: ExitStack) -> None:
        super().__init__(resources, Notes())
        self._options, self._given = options, with_options(OnnxFile(path), options)
        self._file = self._given.with_unique_node_names((*RECURRENT_OPS, *LOOP_OPS))
        self._found: Lifted | None = None
        self._restarts = 0
        for text in self._file.metadata.preconditions if self._file.metadata else ():
            self.notes.add("precondition", text)

    @cached_property
    def identity(self) -> Identity:
        model, path = self._file.proto, self._file.path
        producer = f"{model.producer_name} {model.producer_version}".strip()
        digest = files.digest([path, *sorted(external_files(model, path))])
        return Identity(f"ONNX, opset {opset_of(model) or 'unknown'}", producer, digest)

    def inspect(self) -> Inspection:
        file, layers = self._file, list(map(LayerSummary.of, self.layers()))
        found = Inspection(
            self.identity.format,
            self.identity.producer or None,
            [TensorSummary(*declared(value)) for value in file.inputs],
            [TensorSummary(*declared(value)) for value in file.proto.graph.output],
            layers=layers,
            notes=list(self.notes),
        )
        if self._lifted and self._lifted.is_changed:
            return replace(found, command=convert_line(file.path, self._options), is_ready=True)
        return replace(found, layers=[replace(layer, becomes=None) for layer in layers])

    # Its layers, and the branch that becomes the new file.

    @cached_property
    def _own_layers(self) -> list[FoundLayer]:
        return onnx_layers(self._file)

    def layers(self) -> list[FoundLayer]:
        return self._lifted.layers if self._lifted else onnx_layers(self._given)

    @cached_property
    def comparable_layers(self) -> list[FoundLayer]:
        return self._lifted.layers if self._lifted else self._own_layers

    @cached_property
    def _lifted(self) -> Lifted | None:
        """None if there is no loop to look into, or no way to."""
        if self._file.metadata or not any(node.op_type in LOOP_OPS for node in self._file.proto.graph.node):
            return None
        try:
            return self._found or self._repair(FIRST_OPSET).lifted
        except RefusedError as error:
            self.notes.add("warning", f"The cells in its loops are not read. {error}")
            return None

    def _repair(self, opset: int) -> Repair:
        require_tensorflow()
        from onnx_rnn.from_onnx.repairing import Repair

        self._require_runnable()
        return Repair(self._file, self._own_layers, opset)

    def _require_runnable(self) -> None:
        """Our passes take a sound graph for granted."""
        _ = self.specs
        try:
            self._runtime.load(self._file, self._file.light_copy().proto)
        except RuntimeFailure as failure:
            raise RefusedError(
                f"'{self._file.path}' is damaged, or has ops that ONNX Runtime lacks. {failure} Copy it again, or "
                "leave those ops out with --inputs or --outputs."
            ) from failure

    def export(self, path: Path, final_name: str, how: Export) -> None:
        repair = self._repair(how.opset)
        self._found = repair.lifted
        from onnx_rnn.from_onnx.exporting import export_onnx

        export_onnx(self._file, repair, self.identity.sha256, path, final_name, how, self.notes)

    def as_onnx(self) -> OnnxFile:
        return super().as_onnx() if self._as_run.carried else self._as_run

    # The branch that becomes the reference.

    @cached_property
    def _runtime(self) -> IsolatedRuntime:
        return self.resources.enter_context(IsolatedRuntime(self.timeout))

    def _recovered(self) -> IsolatedRuntime | None:
        """ONNX Runtime aborts on some inputs, such as one that leaves a GRU no step. The others can still be run."""
        if not self._runtime.has_crashed or self._restarts == _MOST_RESTARTS:
            return None
        self._restarts += 1
        del self._runtime
        return self._runtime

    @cached_property
    def specs(self) -> list[InputSpec]:
        return runnable_specs(self._file)

    @cached_property
    def _as_run(self) -> OnnxFile:
        """The file, with where each recurrence is in it."""
        file, own = self._file, self._own_layers
        file.paired = {one.name: (layer.name, way) for layer in own for way, one in enumerate(layer.recurrences)}
        file.carried = self._lifted.carried if self._lifted else {}
        return file

    @cached_property
    def runner(self) -> OnnxRunner:
        runner = OnnxRunner(self._as_run, self._runtime, head_ops_of(self._file.proto), self._recovered)
        for spec in (spec for spec in runner.specs if spec.role == "ids" and not (spec.limit or spec.vocabulary)):
            self.notes.add(
                "warning",
                f"The file does not show the range of '{spec.name}', so its own probes hold only 0 and 1. "
                "Add real inputs with --data.",
            )
        return runner

    def reference(self, data: Data | None, seed: int) -> Reference:
        try:
            probes = self.runner.with_noise(record_probes(self.runner, data, seed, self.notes), seed)
        except DataRejectedError as error:  # ONNX Runtime does not tell bad data from a failure of its own
            raise UnverifiedError(str(error)) from error
        self._warn_of_untested_masks(probes)
        versions = {"onnx-rnn": __version__, "onnxruntime": self._runtime.describe()[0]}
        return Reference(
            probes,
            "cpu-original",
            "convert",
            source_sha256=self.identity.sha256,
            device="CPU",
            versions=versions | {"producer": self.identity.producer},
            notes=list(self.notes),
            head_ops=head_ops_of(self._file.proto),
            version=FORMAT_VERSION,
        )

    def _warn_of_untested_masks(self, probes: list[Probe]) -> None:
        """A layer's sequence ends in zeros in each row that had padding."""
        for name in (name for name, carried in self._as_run.carried.items() if carried.condition):
            if all(probe.layers[name][-1].any(axis=-1).all() for probe in probes):
                self.notes.add(
                    "warning", f"'{name}' skips padding, and no probe has any. Add padded inputs with --data."
                )
