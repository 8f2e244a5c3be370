"""A TFLite file as a source. Its translation is lifted like any TensorFlow graph, and LiteRT makes the reference."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import onnx_ir as ir

from onnx_rnn.core import files
from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.malformed import refusing_malformed
from onnx_rnn.core.notes import Notes
from onnx_rnn.core.option_table import DEFAULT_OPSET
from onnx_rnn.core.options import Dimension, SourceOptions
from onnx_rnn.core.refusals import SeveralSignaturesError
from onnx_rnn.core.version import __version__
from onnx_rnn.edge.streaming.states import with_free_time
from onnx_rnn.from_tensorflow.devices import on_the_cpu
from onnx_rnn.from_tensorflow.graph.graph import Graph
from onnx_rnn.from_tensorflow.graph.prepare import Prepared, prepare
from onnx_rnn.from_tensorflow.graph.sizes.state_batch import match_batches
from onnx_rnn.from_tensorflow.original.batch_size import settle_batch
from onnx_rnn.from_tensorflow.original.references import warn_of_constant_outputs
from onnx_rnn.from_tensorflow.outline.trial import Outline
from onnx_rnn.from_tensorflow.releases import import_tested
from onnx_rnn.from_tensorflow.sources.graph import GraphSource
from onnx_rnn.from_tflite.clipping import drop_idle_clips
from onnx_rnn.from_tflite.file.choosing import Chosen, choose
from onnx_rnn.from_tflite.file.fused import fused_layers
from onnx_rnn.from_tflite.file.reading import damaged, read_content, unpack
from onnx_rnn.from_tflite.file.subgraphs import integers, text
from onnx_rnn.from_tflite.original.process import LiteRT
from onnx_rnn.from_tflite.original.runner import LiteRunner
from onnx_rnn.from_tflite.original.streams import carried_probe
from onnx_rnn.from_tflite.places import places_of
from onnx_rnn.from_tflite.support import check_support
from onnx_rnn.from_tflite.translation.graphs import starts_at_zeros, translate
from onnx_rnn.gate.probes.data import Data
from onnx_rnn.gate.recording import NoProbeAcceptedError, record_probes
from onnx_rnn.gate.reference import FORMAT_VERSION, Probe, Reference
from onnx_rnn.gate.runner import Rejected
from onnx_rnn.onnx_file.metadata import TIME
from onnx_rnn.onnx_graph.simplified import Keep
from onnx_rnn.onnx_graph.sites import RECURRENCE
from onnx_rnn.source.description import Inspection
from onnx_rnn.source.interface import Export, Identity

_FORMAT = "TFLite"


def open_tflite(path: Path, options: SourceOptions, resources: ExitStack) -> TfliteSource:
    import_tested("tensorflow")
    resources.enter_context(on_the_cpu())
    return TfliteSource(path, None, options, resources, Notes())


class TfliteSource(GraphSource):
    """Its `original` is the translation, which tells what the inputs mean. It is never what makes the reference."""

    _how = Export()
    """Whether a clip can be dropped depends on the data and on streaming."""
    _carried_axes: dict[str, int] | None = None
    """The time axes of a streaming ONNX file, if its steps are the TFLite file's calls and it has the same states."""

    # Loading.

    @cached_property
    def _litert(self) -> LiteRT:
        return LiteRT(self.resources)

    @cached_property
    def _chosen(self) -> Chosen:
        self._refuse_options("a TFLite file", "weights", "keras_version", "script", "custom_objects")
        if self.options.set:
            raise RefusedError("--set does not apply to a TFLite file. Leave it out.")
        content = read_content(Path(str(self.given)))
        try:
            self._litert.load("reference", content)
        except Rejected as rejection:
            raise damaged(str(rejection)) from rejection
        with refusing_malformed("The TFLite file"):
            chosen = choose(unpack(content), self.options, self.notes)
            check_support(chosen)
        return chosen

    def _run_once(self) -> None:
        """LiteRT tries the model before TensorFlow sees it, since an endless loop could not be stopped there."""
        chosen, main = self._chosen, self._chosen.main
        try:
            with refusing_malformed("The TFLite file"):
                runner = LiteRunner(chosen, self._litert)
        except Rejected as rejection:
            raise RefusedError(
                f"{rejection} If the file is not damaged, give the model that it was made from."
            ) from rejection
        feed = {name: np.zeros(integers(main.tensors[t].shape), main.dtype(t)) for name, t in chosen.inputs.items()}
        with suppress(Rejected):  # zeros may be no valid input
            runner.run("zeros", feed)

    @cached_property
    def _loaded(self) -> tuple[Prepared, Identity]:
        chosen, options = self._chosen, SourceOptions(shape=self.options.shape)
        self._run_once()
        raw, self._origins = translate(chosen)
        prepared = prepare(raw, options, self.notes)
        match_batches(prepared, options, self.notes)
        settle_batch(prepared, options, self.notes)
        producer = text(chosen.model.description).removesuffix(" Converted.")
        producer = f"the {producer} converter" if producer in ("MLIR", "TOCO") else "an unknown converter"
        return prepared, Identity(_FORMAT, producer, files.digest([Path(str(self.given))]))

    def for_streaming(self) -> Self:
        """A fixed length is built into the file's ops. So LiteRT keeps it, and it is freed in the ONNX file alone."""
        stated = {name.removesuffix(":0"): sizes for name, sizes in self.options.shape.items()}
        shapes = {name: self._at_own_length(name, sizes) for name, sizes in stated.items()}
        fixed = self if shapes == stated else self.with_options(replace(self.options, shape=shapes))
        if any(TIME in spec.shape for spec in fixed.specs):
            return fixed
        streamed = with_free_time(self.options, self.specs).shape
        streamed = {name.removesuffix(":0"): sizes for name, sizes in streamed.items() if TIME in sizes}
        if any("batch" in sizes for sizes in streamed.values()) and not fixed._can_stream(streamed):
            fixed = fixed._with_shapes(spec.with_batch(1) for spec in fixed.specs)  # one row can pass any reshape
            streamed = {name: [1 if size == "batch" else size for size in sizes] for name, sizes in streamed.items()}
        fixed._streamed = streamed
        return fixed

    def _at_own_length(self, name: str, sizes: Sequence[Dimension]) -> Sequence[Dimension]:
        """A stated shape, with the length that the file fixes in place of "time"."""
        own = self._chosen.main.shape(self._chosen.inputs[name]) if name in self._chosen.inputs else ()
        if len(own) != len(sizes) or TIME not in sizes or own[sizes.index(TIME)] is None:
            return sizes
        return [length if size == TIME and length else size for size, length in zip(sizes, own, strict=True)]

    def _can_stream(self, shapes: Mapping[str, Sequence[Dimension]]) -> bool:
        trial = self.with_options(self.options)
        trial._streamed = shapes
        try:
            trial._model(DEFAULT_OPSET, streaming=True)
        except RefusedError:
            return False
        return True

    # The branch that becomes the ONNX file.

    def export(self, path: Path, final_name: str, how: Export) -> None:
        self._how = how
        super().export(path, final_name, how)

    def _model(self, opset: int, streaming: bool, keep: Keep = None) -> ir.Model:
        model, main = super()._model(opset, streaming, keep), self._chosen.main
        kept = [state for layer in fused_layers(main) for state in layer.states]
        if not streaming and any(starts_at_zeros(main, state) for state in kept):
            self.notes.add(
                "info",
                "LiteRT keeps the state of a fused recurrent op from one call to the next, unless it is reset. The "
                "ONNX file starts each call from zeros. To carry the state, convert it with --streaming.",
            )
        is_one_step = any(self.prepared.saved_shapes[name][s.index(TIME)] == 1 for name, s in self._streamed.items())
        if is_one_step and kept and len(kept) == len(model.meta["states"]) and not self.prepared.states:
            ends = *model.graph.inputs, *model.graph.outputs
            shapes = {value.name or "": list(map(str, value.shape or ())) for value in ends}
            self._carried_axes = {name: shape.index(TIME) for name, shape in shapes.items() if TIME in shape}
        return model

    @cached_property
    def lifted(self) -> Graph:
        graph = super().lifted.copy()
        layers = {layer.name: layer for layer in fused_layers(self._chosen.main)}
        fused = [node for node in graph.with_op(RECURRENCE) if node.value.name in layers]
        for node in fused:
            node.value = replace(node.value, origin=layers[node.value.name].kind)
        drop_idle_clips(fused, self.runner, self._probes_for_clips, self._how.streaming, self.notes)
        return graph

    def _probes_for_clips(self) -> list[Probe]:
        try:
            return record_probes(self.runner, self._how.data, self._how.seed, Notes())
        except NoProbeAcceptedError:
            return []

    # The branch that becomes the reference.

    @cached_property
    def runner(self) -> LiteRunner:
        places = list(places_of(self._taps(), self.prepared.graph, self._origins))
        return LiteRunner(self._chosen, self._litert, self.specs, places)

    def reference(self, data: Data | None, seed: int) -> Reference:
        runner = self.runner
        try:
            probes = runner.with_noise(record_probes(runner, data, seed, self.notes), seed)
        except NoProbeAcceptedError as error:
            if self.options.shape:
                raise RefusedError(f"The model does not seem to allow this --shape. {error}") from error
            raise
        if runner.is_dequantized:
            self._note_distance_from_integers(probes)
        if self._carried_axes and not all(probe.is_extreme or probe.is_user_data for probe in probes):
            probes.append(carried_probe(runner, probes, self._carried_axes))
        if runner.has_lists:
            self.notes.add("info", "LiteRT lacks the file's Flex ops on lists, so it ran its own ops in their place.")
        warn_of_constant_outputs(probes, self.notes)
        versions = {"onnx-rnn": __version__, "litert": self._litert.version, "numpy": np.__version__}
        return Reference(
            probes,
            "cpu-rewritten" if runner.is_dequantized or runner.has_lists or runner.states else "cpu-original",
            "convert",
            source_sha256=self.identity.sha256,
            device="CPU",
            versions=versions | {"producer": self.identity.producer},
            notes=list(self.notes),
            head_ops=runner.head_ops,
            version=FORMAT_VERSION,
        )

    def _note_distance_from_integers(self, probes: list[Probe]) -> None:
        runner = self.runner.in_integers()
        try:
            distance = max(
                float(np.nanmax(np.abs(array.astype(np.float64) - probe.outputs[name]), initial=0))
                for probe in probes
                if not probe.is_extreme
                for name, array in runner.run(probe.name, probe.inputs).outputs.items()
            )
            how_far = f"That is up to {distance:.1e} away from the file as it is"
        except (Rejected, ValueError):
            how_far = "It is not known how far that is from the file as it is"
        self.notes.add(
            "info",
            f"The model is judged against LiteRT with its weights dequantized. {how_far}, in which LiteRT also rounds "
            "each layer's input to 8 bits.",
        )

    def record(self, data: Data | None, seed: int, cudnn: bool) -> Reference:
        return self.reference(data, seed)

    # Describing it.

    def outline(self) -> Outline:
        return _Outline(self.options)


class _Outline(Outline):
    def __init__(self, options: SourceOptions) -> None:
        super().__init__(options)
        self.inspection = Inspection(_FORMAT)

    def learn_from(self, refusal: RefusedError) -> bool:
        if is_choice := isinstance(refusal, SeveralSignaturesError):
            self.work_around(refusal)
        return is_choice
