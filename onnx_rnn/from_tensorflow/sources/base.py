"""What Keras models and TensorFlow graphs have in common as sources.

Each is read twice, independently. `lifted` has a stand-in for each recurrence, and becomes the ONNX file. `original`
never sees a `Recurrence`, and is what TensorFlow runs to make the reference.
"""

from __future__ import annotations

from abc import abstractmethod
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Self

import onnx_ir as ir

from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.inputs import InputSpec
from onnx_rnn.core.malformed import refusing_malformed
from onnx_rnn.core.notes import Notes
from onnx_rnn.core.option_table import DEFAULT_OPSET, OPTIONS
from onnx_rnn.core.options import SourceOptions
from onnx_rnn.core.refusals import CannotStreamError
from onnx_rnn.edge.streaming.states import with_free_time
from onnx_rnn.from_tensorflow.files.locating import Located, naming_archives
from onnx_rnn.from_tensorflow.graph.graph import Graph
from onnx_rnn.from_tensorflow.graph.precision import has_half_precision, widen
from onnx_rnn.from_tensorflow.lift.findings import Findings
from onnx_rnn.from_tensorflow.lift.graph import lift_graph
from onnx_rnn.from_tensorflow.lift.numbering import without_strings
from onnx_rnn.from_tensorflow.lift.stand_ins import LOOP, KeptLoop
from onnx_rnn.from_tensorflow.original import gpu
from onnx_rnn.from_tensorflow.original.references import Original, make_reference
from onnx_rnn.from_tensorflow.original.unchanged import Unchanged
from onnx_rnn.from_tensorflow.outline.trial import Outline
from onnx_rnn.from_tensorflow.sources.export import make_model, write_vocabulary
from onnx_rnn.from_tensorflow.sources.target_limits import check_for_target
from onnx_rnn.from_tensorflow.to_onnx.graphs import convert_graph
from onnx_rnn.gate.probes.data import Data
from onnx_rnn.gate.recording import NoProbeAcceptedError
from onnx_rnn.gate.reference import Reference
from onnx_rnn.gate.runner import Runner
from onnx_rnn.onnx_file.file import vocabulary_path
from onnx_rnn.onnx_file.targets import TARGETS
from onnx_rnn.onnx_graph.simplified import Keep
from onnx_rnn.onnx_graph.sites import RECURRENCE
from onnx_rnn.onnx_graph.strings import Strings
from onnx_rnn.recurrence.layers import FoundLayer, with_unique_names
from onnx_rnn.recurrence.value import Recurrence
from onnx_rnn.source.description import Inspection, LayerSummary, TensorSummary, convert_line
from onnx_rnn.source.interface import Export, Source
from onnx_rnn.source.writing import add_metadata, write_model


class TensorFlowSource(Source):
    def __init__(
        self, given: object, found: Located | None, options: SourceOptions, resources: ExitStack, notes: Notes
    ) -> None:
        """`found` is what the path `given` stands for. It is None for a live model."""
        super().__init__(resources, Notes(notes))
        self.given, self.found, self.options, self._notes_of_locating = given, found, options, notes

    # What each kind of model provides.

    @property
    @abstractmethod
    def original(self) -> Original: ...

    @abstractmethod
    def _graph_to_lift(self) -> tuple[Graph, Findings]: ...

    @abstractmethod
    def _layout_of(self, recurrence: Recurrence) -> str:
        """How the source stores a recurrence's weights."""

    @abstractmethod
    def _outline(self, found: Located) -> Outline: ...

    @abstractmethod
    def _uses_cudnn(self) -> bool: ...

    @abstractmethod
    def _unchanged(self, cudnn: bool) -> list[Unchanged]:
        """The source's own ops for a GPU to run, in each form to try. There are none if loading had to change them."""

    # Loading.

    def with_options(self, options: SourceOptions) -> Self:
        """The same model, to be loaded afresh with other options."""
        return type(self)(self.given, self.found, options, self.resources, self._notes_of_locating)

    def _refuse_options(self, what: str, *names: str) -> None:
        for name in names:
            if getattr(self.options, name) is not None:
                raise RefusedError(f"{OPTIONS[name].flag} does not apply to {what}. Leave it out.")

    def for_streaming(self) -> Self:
        if (freed := with_free_time(self.options, self.original.specs)) is self.options:
            return self
        source = self.with_options(freed)
        try:
            _ = source.original
        except RefusedError as error:
            raise CannotStreamError(
                "The model cannot stream: it needs its fixed length. Convert it without --streaming. "
                f"With a free time axis: {error}"
            ) from error
        return source

    # The branch that becomes the ONNX file.

    @cached_property
    def _lifting(self) -> tuple[Graph, Findings, Strings]:
        graph, findings = self._graph_to_lift()
        graph = graph.copy()
        if has_half_precision(graph):
            widen(graph)
            self.notes.add(
                "info", "The half-precision model runs in float32, and is judged against its float32 evaluation."
            )
        strings = without_strings(graph)
        lift_graph(graph, findings)
        return graph, findings, strings

    @property
    def lifted(self) -> Graph:
        return self._lifting[0]

    def _model(self, opset: int, streaming: bool, keep: Keep = None) -> ir.Model:
        return make_model(self.lifted, self.original, opset, streaming, self.notes, self._lifting[2], keep)

    def export(self, path: Path, final_name: str, how: Export) -> None:
        for target in how.targets:
            check_for_target(self.original.graph, TARGETS[target])
        model = self._model(how.opset, how.streaming, how.keep)
        add_metadata(model, self.specs, self.original.states, self.identity.sha256, how.streaming, self.notes)
        write_model(model, path, final_name, how, self.notes)
        write_vocabulary(self.original, vocabulary_path(path))

    def layers(self) -> list[FoundLayer]:
        lifted = self.lifted
        try:
            graph = convert_graph(lifted.copy(), DEFAULT_OPSET)  # only this sees that a reversed input means backward
        except RefusedError:
            self.notes.add(
                "warning",
                "The model does not export to ONNX, so a layer that reads a reversed input is listed as forward.",
            )
            nodes = lifted.with_op(RECURRENCE, LOOP)
            return with_unique_names(
                self._layer(n.value.name, [n.value] if n.op == RECURRENCE else n.value) for n in nodes
            )
        graph.sort()
        return self._exported_layers(graph)

    def _exported_layers(self, graph: ir.Graph) -> list[FoundLayer]:
        marked = (
            (node.name or "", node.meta.get("recurrences") or node.meta.get("loop")) for node in graph.all_nodes()
        )
        return with_unique_names(self._layer(name, what) for name, what in marked if what)

    def _layer(self, name: str, what: KeptLoop | list[Recurrence]) -> FoundLayer:
        if isinstance(what, KeptLoop):
            return FoundLayer(name, "loop", reason=what.reason)
        return FoundLayer(name, what[0].origin, tuple(what), layout=self._layout_of(what[0]))

    # The branch that becomes the reference.

    @property
    def specs(self) -> list[InputSpec]:
        return self.original.specs  # without opening a session

    @cached_property
    def runner(self) -> Runner:
        return self.original.runner(self.resources)

    def reference(self, data: Data | None, seed: int) -> Reference:
        try:
            made = make_reference(self.original, data, seed, self.notes)
        except NoProbeAcceptedError as error:
            if self.options.shape:
                raise RefusedError(f"The model does not seem to allow this --shape. {error}") from error
            raise
        versions = made.versions | {"producer": self.identity.producer}
        return replace(made, source_sha256=self.identity.sha256, versions=versions)

    def record(self, data: Data | None, seed: int, cudnn: bool) -> Reference:
        if self._uses_cudnn():
            gpu.require_gpu_for_cudnn()
        of_loading = Notes(self.notes)
        reference = self.reference(data, seed)
        return gpu.rerun_unchanged(
            reference, lambda: [] if self.original.half_graph else self._unchanged(cudnn), of_loading
        )

    # Describing it.

    def inspect(self) -> Inspection:
        outline = self.outline()
        chosen = outline.try_out(self._fill_in)
        return replace(outline.inspection, command=convert_line(self.given, chosen))

    def outline(self) -> Outline:
        """What the file shows without being loaded. A live model has no file, and so no outline."""
        if self.found is None:
            raise RefusedError(f"Cannot inspect a {type(self.given).__name__}. Give the path of a file or a folder.")
        with naming_archives(self.found.archives), refusing_malformed("The model"):
            return self._outline(self.found)

    def _fill_in(self, inspection: Inspection, options: SourceOptions) -> None:
        """Export the model with these options, and put what that shows into the inspection."""
        trial = self.with_options(options)
        model = trial._model(DEFAULT_OPSET, streaming=False)
        inspection.format, inspection.producer = trial.identity.format, trial.identity.producer
        inspection.inputs = [TensorSummary(spec.name, spec.dtype, spec.shape) for spec in trial.original.specs]
        inspection.outputs = list(map(_summary, model.graph.outputs))
        inspection.layers = [LayerSummary.of(layer) for layer in trial._exported_layers(model.graph)]
        inspection.notes = list(trial.notes)


def _summary(value: ir.Value) -> TensorSummary:
    dtype = None if value.dtype is None else str(value.dtype.numpy()).replace("object", "str")
    sizes = None if value.shape is None else tuple(size if isinstance(size, int) else str(size) for size in value.shape)
    return TensorSummary(value.name or "", dtype, sizes)
