"""`onnx_rnn.convert`: export a source, run its original, judge one against the other, and publish the files."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Unpack

from onnx_rnn.commands.shared.decoding import Parts, check_decoder, pointing_to_decoder, warn_of_stale_parts
from onnx_rnn.commands.shared.formats import open_source
from onnx_rnn.commands.shared.gating import Gating
from onnx_rnn.commands.shared.outputs import (
    is_protected,
    output_path,
    protected_reference,
    publish,
    refuse_replacing_vocabulary,
    unverified_path,
)
from onnx_rnn.commands.shared.overwriting import Inputs, is_same_file
from onnx_rnn.commands.shared.verifying import Maker, verify_file
from onnx_rnn.core import files
from onnx_rnn.core.errors import RefusedError, UnverifiedError
from onnx_rnn.core.inputs import InputSpec
from onnx_rnn.core.memory import release_memory
from onnx_rnn.core.notes import Note
from onnx_rnn.core.option_table import DEFAULT_OPSET, check_keywords
from onnx_rnn.core.options import PathLike, SourceOptions
from onnx_rnn.edge.decoder import part_paths
from onnx_rnn.gate.probes.data import Data
from onnx_rnn.gate.reference import Reference, load_reference, reference_path, save_reference
from onnx_rnn.gate.report import Report
from onnx_rnn.gate.settings import Gate, GateKeywords, make_gate
from onnx_rnn.onnx_file import targets
from onnx_rnn.onnx_file.file import OnnxFile, is_onnx, vocabulary_path
from onnx_rnn.onnx_file.inputs import input_specs
from onnx_rnn.onnx_file.metadata import Layer
from onnx_rnn.onnx_file.runtimes.runtime import IsolatedRuntime
from onnx_rnn.source.interface import Export, Source


@dataclass(frozen=True)
class Conversion:
    """What `convert` wrote, and how it compared with the original."""

    path: Path
    """The ONNX file. If it failed verification, this is M.unverified.onnx."""
    reference_path: Path | None
    source_format: str
    producer: str
    inputs: list[InputSpec]
    outputs: list[str]
    layers: list[Layer]
    notes: list[Note]
    report: Report | None
    """None if the original would not run."""
    vocabulary_path: Path | None = None
    """The file for `Tokenizer`, if the model takes ids in place of the source's text."""
    decoder_paths: tuple[Path, ...] = ()
    """The encoder and the step file, if `decoder` was given."""


def convert(
    source: object,
    output: PathLike | None = None,
    *,
    options: SourceOptions | None = None,
    opset: int = DEFAULT_OPSET,
    require_canonical: bool = False,
    streaming: bool = False,
    decoder: str | None = None,
    data: Data | None = None,
    seed: int = 0,
    atol: float | None = None,
    rtol: float | None = None,
    reference: PathLike | None = None,
    progress: Callable[[str], None] | None = None,
    **keywords: Unpack[GateKeywords],
) -> Conversion:
    """Convert a path, a live Keras model or a `tf.function` to ONNX, and verify the result.

    Writes `output` and, beside it, its reference. If a `reference` is given, the result must match that as well.
    With `streaming`, every state is an input and an output, and chunks must give what the whole sequence gives.
    With `decoder`, the name of a teacher-forced model's input, it also writes the two files that `Decoder` runs.
    With `targets`, the file is written to be right in each of them, and is verified in those that this machine has.

    Raises RefusedError for a source that cannot be converted. Raises DriftError or UnverifiedError for a result that
    is not shown to match, which is then kept as M.unverified.onnx.
    """
    check_keywords(opset=opset, seed=seed)
    gate, announce = make_gate(atol, rtol, keywords), progress or (lambda step: None)
    target = output_path(source, output or ".", Inputs(source, options, data))
    # The given reference may be the one beside the model, which is then kept.
    Inputs(None, None, reference, gate.baseline).refuse_overwriting(target, unverified_path(target), is_own=is_onnx)
    if decoder is not None:
        check_decoder(decoder, streaming, target, Inputs(source, options, data, reference, gate.baseline))
    gating = Gating(gate, Inputs(source, options, data, reference, target))
    with ExitStack() as resources:
        job = _Job(target, reference, gate, resources)
        announce("Reading the source")
        opened = open_source(source, options, resources).as_model()
        opened.timeout = gate.timeout
        with pointing_to_decoder(opened) if streaming and len(opened.specs) > 1 else nullcontext():
            opened = opened.for_streaming() if streaming else opened
            job.read(opened, partial(_open, source, options, streaming))
            announce("Exporting ONNX")
            job.export(Export(opset, require_canonical, streaming, gate.targets, data, seed), decoder)
        del opened  # so that the job can let it go
        announce("Running the original")
        job.run_original(data, seed)
        announce("Verifying")
        report = job.verify(seed)
        if report and not require_canonical and job.rewrite_for_failed_targets(report):
            announce("Verifying again, with every layer as a Scan")
            report = job.verify(seed)
        conversion = job.publish(report and gating.conclude(report), holds_data=data is not None)

    kept = f"The model is kept as '{conversion.path}'."
    if conversion.report is None:
        raise UnverifiedError(f"{job.why_not_run} {kept}", conversion)
    gating.write(conversion.report)
    if not conversion.report.passed:
        raise conversion.report.as_error(f"{conversion.report.failure} {kept}", conversion)
    return conversion


def _open(source: object, options: SourceOptions | None, streaming: bool, resources: ExitStack) -> Source:
    opened = open_source(source, options, resources).as_model()
    return opened.for_streaming() if streaming else opened


class _Job:
    """The steps of one conversion, in the order in which they are called."""

    def __init__(self, target: Path, given: PathLike | None, gate: Gate, resources: ExitStack) -> None:
        self._target, self._gate, self._resources = target, gate, resources
        self._protected = protected_reference(target)
        self._given_path = None if given is None else Path(given)
        self._given = None if given is None else load_reference(Path(given))
        self._own: Reference | None = None
        self._failed: list[str] = []
        self.why_not_run = ""

    @property
    def _references(self) -> list[Reference]:
        return [reference for reference in (self._own, self._protected, self._given) if reference]

    def read(self, source: Source, open_again: Callable[[ExitStack], Source]) -> None:
        self._open, self._source = open_again, source
        self._identity, self._notes = self._source.identity, self._source.notes
        if self._protected and self._protected.source_sha256 not in (None, self._identity.sha256):
            raise RefusedError(
                f"'{reference_path(self._target)}' was recorded from another source. "
                "Move it away, or choose another -o."
            )

    def export(self, how: Export, decoder: str | None) -> None:
        self._parts = None if decoder is None else Parts(decoder, self._source.specs, self._target, how.targets)
        how = replace(how, keep=self._parts.split) if self._parts else how
        self._staged = self._resources.enter_context(files.staging_folder(self._target)) / "model.onnx"
        with files.writing(self._target):
            self._source.export(self._staged, self._target.name, how)
        if vocabulary_path(self._staged).exists():
            refuse_replacing_vocabulary(self._target)
        release_memory(self._staged.stat().st_size)

    def run_original(self, data: Data | None, seed: int) -> None:
        """Make the reference. The source is then let go, to leave its memory to the runtime."""
        self._cpu = self._resources.enter_context(IsolatedRuntime(self._gate.timeout))  # it starts meanwhile
        try:
            self._own = self._gate.applied_to(self._source.reference(data, seed))
        except UnverifiedError as error:
            self.why_not_run = str(error)
        self._specs = self._source.specs
        del self._source
        results = sum(probe.nbytes for probe in self._own.probes) if self._own else 0
        release_memory(self._staged.stat().st_size + results)

    def verify(self, seed: int) -> Report | None:
        """None if there is no reference at all."""
        file = self._file = OnnxFile(self._staged)
        if not self._gate.targets and (warning := targets.warning(file.proto.graph)):
            self._notes.add("warning", warning)
        if not self._references:
            return None
        if self._parts:
            self._parts.write(file, self._references[0], self._notes, self._failed)
        maker = Maker(self._open, self._specs, seed) if self._own else None
        report, first = verify_file(file, self._references, self._gate, self._cpu, maker)
        self._own = self._own and first
        return report

    def rewrite_for_failed_targets(self, report: Report) -> bool:
        from onnx_rnn.commands.shared import last_resort  # `verify` must not wait for onnx_ir

        self._failed = last_resort.failed_targets(report, self._gate.targets)
        with files.writing(self._target):
            return last_resort.rewrite_as_scans(self._staged, report, self._gate.targets, self._notes)

    def publish(self, report: Report | None, holds_data: bool) -> Conversion:
        notes, file, passed = self._notes, self._file, report is not None and report.passed
        kept_as = self._target if passed else unverified_path(self._target)
        if passed and self._protected:
            notes.add("info", f"The reference '{reference_path(kept_as).name}' was kept, and verified against.")
        staged_reference = self._stage_reference(report, kept_as) if report else None
        if staged_reference and holds_data:
            notes.add("info", "The reference holds your --data. Keep that in mind before you share it.")
        declared = input_specs(file)  # streaming may free a size, and adds inputs for the states
        inputs = [replace(own, shape=spec.shape) for own, spec in zip(self._specs, declared, strict=False)]
        inputs += declared[len(inputs) :]
        has_vocabulary = vocabulary_path(self._staged).exists()
        has_parts = part_paths(self._staged)[0].exists()
        publish(self._staged, staged_reference, kept_as)
        if not has_parts:
            warn_of_stale_parts(kept_as, notes)
        for note in report.notes if report else ():
            notes.add(note.kind, note.text)
        return Conversion(
            kept_as,
            reference_path(kept_as) if staged_reference or passed else None,
            self._identity.format,
            self._identity.producer,
            inputs,
            file.output_names,
            file.described_layers,
            list(notes),
            report and replace(report, notes=list(notes), model=kept_as.name),
            vocabulary_path(kept_as) if has_vocabulary else None,
            part_paths(kept_as) if has_parts else (),
        )

    def _stage_reference(self, report: Report, model: Path) -> Path | None:
        """Write the reference that goes beside `model`, unless one is there that must stay."""
        if is_protected(model) or (self._given_path and is_same_file(self._given_path, reference_path(model))):
            return None
        # A model that failed gets the reference that it failed against, so that `verify` says the same.
        deciding = next(one for one in reversed(self._references) if one.evidence == report.evidence)
        staged = self._staged.with_name("reference.npz")
        with files.writing(self._target):
            save_reference(replace(self._own if report.passed and self._own else deciding, origin="convert"), staged)
        return staged
