"""What `convert` and `verify` both do around the judgement: demands on evidence, the baseline, and report files."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.notes import Notes
from onnx_rnn.core.options import Tolerance
from onnx_rnn.gate.baseline import load_baseline, regressions
from onnx_rnn.gate.report import Report
from onnx_rnn.gate.reports.writing import check_report_path, write_report
from onnx_rnn.gate.settings import Gate


class Gating:
    def __init__(self, gate: Gate, others: Iterable[Path]) -> None:
        """Refuses bad usage before any work is done. `others` are files that no report may replace."""
        self._gate, self._reports = gate, [Path(path) for path in gate.reports]
        Tolerance().overridden(gate.atol, gate.rtol)
        self._baseline = None if gate.baseline is None else load_baseline(Path(gate.baseline))
        kept = {path.resolve() for path in (*others, *([Path(gate.baseline)] if gate.baseline else []))}
        for path in self._reports:
            check_report_path(path)
            if path.resolve() in kept:
                raise RefusedError(f"--report '{path}' would replace one of the inputs. Choose another name.")

    def conclude(self, report: Report) -> Report:
        notes, unmet = Notes(report.notes), list(report.unmet)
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
