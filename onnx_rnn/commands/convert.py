"""`onnx_rnn.convert`."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Unpack, get_args

from onnx_rnn.commands.shared.converter_side import require_tensorflow
from onnx_rnn.commands.shared.gating import Gating
from onnx_rnn.commands.shared.outputs import (
    is_protected,
    output_path,
    protected_reference,
    publish,
    read_paths,
    unverified_path,
)
from onnx_rnn.commands.shared.results import Conversion
from onnx_rnn.core import files
from onnx_rnn.core.errors import DriftError, RefusedError, UnverifiedError
from onnx_rnn.core.memory import release_memory
from onnx_rnn.core.notes import Notes
from onnx_rnn.core.options import PathLike, SourceOptions, Tolerance
from onnx_rnn.edge.feeds import declared_inputs
from onnx_rnn.edge.streaming.chunks import with_chunks
from onnx_rnn.gate.judgement.judge import judge
from onnx_rnn.gate.probes.data import Data
from onnx_rnn.gate.reference import Evidence, Reference, load_reference, reference_path, save_reference
from onnx_rnn.gate.report import Report
from onnx_rnn.gate.settings import Gate, GateKeywords, make_gate
from onnx_rnn.onnx_file.file import OnnxFile
from onnx_rnn.onnx_file.runtimes.isolation import IsolatedRuntime
from onnx_rnn.onnx_file.runtimes.portability import cuda_obstacles, hazards

OPSETS = range(14, 19)
DEFAULT_OPSET = 17


def convert(
    source: object,
    output: PathLike | None = None,
    *,
    options: SourceOptions | None = None,
    opset: int = DEFAULT_OPSET,
    require_canonical: bool = False,
    streaming: bool = False,
    data: Data | None = None,
    seed: int = 0,
    atol: float | None = None,
    rtol: float | None = None,
    reference: PathLike | None = None,
    progress: Callable[[str], None] | None = None,
    **keywords: Unpack[GateKeywords],
) -> Conversion:
    """Convert a path, a live Keras model or a `tf.function`, and verify the result.

    Writes `output` and, beside it, its reference. It must match a given `reference` as well. With `streaming`, every
    state is an input and an output, and chunks must give what the whole sequence gives.
    Raises RefusedError for a source that cannot be converted, and
    DriftError or UnverifiedError for a result that is not shown to match, which is kept as M.unverified.onnx.
    """
    options, announce = options or SourceOptions(), progress or (lambda step: None)
    if opset not in OPSETS:
        raise RefusedError(f"Opset {opset} is not supported. Choose one from {OPSETS[0]} to {OPSETS[-1]}.")
    if seed < 0:
        raise RefusedError("--seed must not be negative. The default is 0.")
    gate = make_gate(atol, rtol, keywords)
    tolerance = Tolerance().overridden(gate.atol, gate.rtol)
    source = Path(source) if isinstance(source, str | os.PathLike) else source
    read = read_paths(source, options, data)
    target = output_path(source, None if output is None else Path(output), read)
    gating = Gating(gate, [*read, target])
    protected = protected_reference(target)
    given = [] if reference is None else [load_reference(Path(reference))]
    require_tensorflow()
    announce("Reading the source")
    from onnx_rnn.from_tensorflow.branches import Branches
    from onnx_rnn.from_tensorflow.models import make_model
    from onnx_rnn.from_tensorflow.references import make_reference
    from onnx_rnn.from_tensorflow.streaming import streaming_branches
    from onnx_rnn.onnx_graph.saving import save_model

    branches = streaming_branches(source, options) if streaming else Branches(source, options)
    if protected and protected.source_sha256 not in (None, branches.source.sha256):
        raise RefusedError(
            f"'{reference_path(target)}' was recorded from another source. Move it away, or choose another -o."
        )
    with files.staging_folder(target) as folder:
        announce("Exporting ONNX")
        model, metadata = make_model(branches, opset, require_canonical, streaming)
        staged, staged_reference = folder / "model.onnx", None
        with files.writing(target):
            save_model(model, staged, target.name)
        outputs = [value.name or "" for value in model.graph.outputs]
        del model
        release_memory(staged.stat().st_size)
        with IsolatedRuntime(gate.timeout) as cpu:  # it starts while the original runs
            try:
                announce("Running the original")
                own = replace(make_reference(branches, data, seed, tolerance), tolerances=gate.named_limits({}))
            except UnverifiedError as error:
                own, failure = None, str(error)
            announce("Verifying")
            specs, notes = branches.original.specs, branches.notes
            kind, producer = branches.source.format, branches.source.producer
            del branches
            release_memory(staged.stat().st_size)
            file = OnnxFile(staged)
            added_inputs = declared_inputs(file)[len(specs) :]
            references = [r for r in (own, protected, *given) if r]
            report = _judge_all(file, references, gate, cpu)
            report = report and with_chunks(report, file, references[0], cpu)
        _warn_of_other_runtimes(file, notes)
        report = report and gating.conclude(report)
        passed = report is not None and report.passed
        if passed and protected:
            notes.add("info", f"The reference '{reference_path(target).name}' was kept, and verified against.")
        kept_as = target if passed else unverified_path(target)
        # Beside a model that failed goes the reference that it failed against, so that `verify` says the same.
        deciding = next((r for r in reversed(references) if report and r.evidence == report.evidence), None)
        beside = (own or deciding) if passed else deciding
        if beside and not is_protected(kept_as):
            staged_reference = folder / "reference.npz"
            with files.writing(target):
                save_reference(replace(beside, origin="convert"), staged_reference)
            if data is not None:
                notes.add("info", "The reference holds your --data. Keep that in mind before you share it.")
        publish(staged, staged_reference, kept_as)
    for note in report.notes if report else ():
        notes.add(note.kind, note.text)
    conversion = Conversion(
        kept_as,
        reference_path(kept_as) if staged_reference or passed else None,
        kind,
        producer,
        [*specs, *added_inputs],
        outputs,
        metadata.layers,
        list(notes),
        report and replace(report, notes=list(notes), model=kept_as.name),
    )
    if conversion.report:
        gating.write(conversion.report)
    if not passed:
        error_class = DriftError if report and report.status == "drift" else UnverifiedError
        raise error_class(f"{report.failure if report else failure} The model is kept as '{kept_as}'.", conversion)
    return conversion


def _warn_of_other_runtimes(file: OnnxFile, notes: Notes) -> None:
    for node, reason in cuda_obstacles(file.proto.graph):
        notes.add("warning", f"ONNX Runtime's CUDA provider would leave '{node}' on the CPU, for {reason}.")
    for hazard in hazards(file.proto):
        notes.add("warning", str(hazard))


def _judge_all(file: OnnxFile, references: list[Reference], gate: Gate, cpu: IsolatedRuntime) -> Report | None:
    """The model must match each one. Returns the report of the first that it does not, or of the best evidence."""
    reports: list[Report] = []
    for reference in references:
        # A name that --tolerance gives need not be in every reference, as long as it is in the first.
        held = {name for probe in reference.probes for name in (*probe.outputs, *probe.layers)}
        fitted = replace(gate, tolerances={k: v for k, v in gate.tolerances.items() if k in held or not reports})
        reports.append(judge(file, reference, reference.tolerance.overridden(gate.atol, gate.rtol), fitted, cpu))
        if reports[-1].status == "drift":
            return reports[-1]
    if not reports:
        return None
    strength = get_args(Evidence)
    chosen = min(reversed(reports), key=lambda report: (report.passed, strength.index(report.evidence)))
    notes = Notes(dict.fromkeys(note for report in reports for note in report.notes))
    for report in reports:
        if report is not chosen and report.passed:
            notes.add(
                "info", f"The model also agrees with a reference of the level {report.evidence}: {report.headline}."
            )
    return replace(chosen, notes=notes)
