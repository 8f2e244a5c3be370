"""Judge a file against its references, and then measure how much that proves. `convert` and `verify` share this."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import get_args

from onnx_rnn.core.inputs import InputSpec
from onnx_rnn.core.notes import Note, Notes
from onnx_rnn.edge.decoding.stepping import with_steps
from onnx_rnn.edge.streaming.chunks import with_chunks, without_short_probes
from onnx_rnn.gate.judgement.judge import judge
from onnx_rnn.gate.power.measuring import Measurement
from onnx_rnn.gate.reference import Evidence, Probe, Reference
from onnx_rnn.gate.report import Report
from onnx_rnn.gate.settings import Gate
from onnx_rnn.onnx_file.file import OnnxFile
from onnx_rnn.onnx_file.runtimes.runtime import IsolatedRuntime, RuntimeFailure
from onnx_rnn.source.interface import Source


@dataclass(frozen=True)
class Maker:
    """The source that made a reference. It is opened again only if more probes are needed, to save its memory."""

    open: Callable[[ExitStack], Source]
    specs: Sequence[InputSpec]
    seed: int

    def extended(self, reference: Reference, probes: Sequence[Probe]) -> Reference:
        with ExitStack() as resources:
            return self.open(resources).extended(reference, probes, self.seed)


def verify_file(
    file: OnnxFile, references: list[Reference], gate: Gate, cpu: IsolatedRuntime, maker: Maker | None = None
) -> tuple[Report, Reference]:
    """The file must match each reference. Returns the report, and the first reference with any probes it has gained.

    `maker` made the first reference.
    """
    references = [without_short_probes(file, reference) for reference in references]
    first, *others = references
    reports = _judge_all(file, references, gate, cpu)
    report = _with_pieces(_combined(reports), file, first, cpu, gate)
    if not report.passed or file.is_optimized:
        return report, first
    try:
        measurement = Measurement(file, first, reports[0], cpu)
        for reference, own in zip(references, reports, strict=True):
            measurement.count(reference, own)
        if maker and (further := measurement.further_probes(maker.specs, maker.seed)):
            first = without_short_probes(file, maker.extended(first, further))
            reports = _judge_all(file, [first, *others], gate, cpu)
            report = _with_pieces(_combined(reports), file, first, cpu, gate)
            measurement.count(first, reports[0])
    except RuntimeFailure as failure:
        return _unmeasured(report, first, failure), first
    return measurement.added_to(report) if report.passed else report, first


def _with_pieces(report: Report, file: OnnxFile, reference: Reference, cpu: IsolatedRuntime, gate: Gate) -> Report:
    """The report, with the results of running the file in chunks, or its decoder a token at a time."""
    return with_steps(with_chunks(report, file, reference, cpu, gate), file, reference, cpu, gate)


def _unmeasured(report: Report, reference: Reference, failure: RuntimeFailure) -> Report:
    problem = f"It is not known which weights the probes test. {failure}"
    if reference.version > 1:
        return replace(report, unmet=[problem])
    return replace(report, notes=[*report.notes, Note("info", problem)])


def _judge_all(file: OnnxFile, references: list[Reference], gate: Gate, cpu: IsolatedRuntime) -> list[Report]:
    """A report for each reference, up to the first that shows drift."""
    reports: list[Report] = []
    for reference in references:
        # A name that --tolerance gives need not be in every reference, as long as it is in the first.
        named = {k: v for k, v in gate.tolerances.items() if k in reference.compared_names or not reports}
        reports.append(judge(file, reference, replace(gate, tolerances=named), cpu))
        if reports[-1].status == "drift":
            break
    return reports


def _combined(reports: list[Report]) -> Report:
    """The report that did not pass, or else that of the best evidence."""
    if reports[-1].status == "drift":
        return reports[-1]
    strength = get_args(Evidence)
    chosen = min(reversed(reports), key=lambda report: (report.passed, strength.index(report.evidence)))
    notes = Notes(dict.fromkeys(note for report in reports for note in report.notes))
    for other in (report for report in reports if report is not chosen and report.passed):
        notes.add("info", f"The model also agrees with a reference of the level {other.evidence}: {other.headline}.")
    return replace(chosen, notes=notes)
