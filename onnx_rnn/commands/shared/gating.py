"""What `convert` and `verify` both do around the judgement: demands on evidence, the baseline, and report files."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from onnx_rnn.commands.shared.overwriting import Inputs
from onnx_rnn.core.notes import Notes
from onnx_rnn.gate.baseline import load_baseline, regressions
from onnx_rnn.gate.report import Report
from onnx_rnn.gate.reports.writing import check_report_path, is_report, write_report
from onnx_rnn.gate.settings import Gate


def check_reports(reports: Sequence[Path], *protected: Inputs) -> None:
    for path in reports:
        check_report_path(path)
    for inputs in protected:
        inputs.refuse_overwriting(*reports, flag="--report", is_own=is_report)


class Gating:
    def __init__(self, gate: Gate, inputs: Inputs, model: Path | None = None, is_alone: bool = True) -> None:
        """Refuses bad usage before any work is done. No report may replace one of `inputs`, or the baseline.

        `model` picks its own results from a baseline of several models. `is_alone` is false if others are checked too.
        """
        self._gate, self._reports = gate, [Path(path) for path in gate.reports]
        self._baseline = None if gate.baseline is None else load_baseline(Path(gate.baseline), model, is_alone)
        check_reports(self._reports, inputs, Inputs(None, None, gate.baseline))

    def conclude(self, report: Report) -> Report:
        """The report, with what --require-gpu-reference and --baseline find."""
        notes, unmet = Notes(report.notes), list(report.unmet)
        others = (run for run in report.providers if run.is_requested and self._gate.may_fall_back(run.name, run.ran))
        if not self._gate.allow_fallback and any(run.fallback or not run.ran for run in others):
            unmet[0] += " To accept a provider that is missing or falls back, give --allow-fallback."
        if self._gate.require_gpu_reference and report.evidence != "gpu-original":
            unmet.append(
                f"A GPU's reference is required, and the evidence is only {report.evidence}. "
                "Run `onnx-rnn record` on a machine with a GPU, and give its file with --reference."
            )
        grown = [] if self._baseline is None else regressions(report, self._baseline, notes)
        if grown is None:
            unmet.append(
                "The baseline has no passing result for a provider, probe and output of this run. Store a new one."
            )
        return replace(report, notes=notes, unmet=unmet, regressions=grown or [])

    def write(self, report: Report) -> None:
        for path in self._reports:
            write_report(report, path)
