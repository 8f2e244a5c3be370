"""Get past a fault of a target that our table does not list, by writing every layer in plain ops."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import onnx_ir as ir

from onnx_rnn.core.notes import Notes
from onnx_rnn.gate.report import Report
from onnx_rnn.onnx_file.nodes import RECURRENT_OPS
from onnx_rnn.onnx_graph.forms.adapting import adapt
from onnx_rnn.onnx_graph.saving import save_model


def failed_targets(report: Report, targets: Sequence[str]) -> list[str]:
    """The targets on which the file is not right, if it is right everywhere else."""
    wrong = {result.provider for result in report.results if result.status != "pass"}
    wrong |= {run.name for run in report.providers if run.is_requested and not run.ran}
    wrong |= {run.name for run in report.providers if run.fallback and not report.passed}
    return sorted(wrong) if wrong <= set(targets) else []


def rewrite_as_scans(path: Path, report: Report, targets: Sequence[str], notes: Notes) -> bool:
    """Rewrite the file if it is right on the CPU, but not on a target. Returns whether it must be verified again."""
    if not (failed := failed_targets(report, targets)):
        return False
    model = ir.load(path)
    is_external = any(isinstance(value.const_value, ir.ExternalTensor) for value in model.graph.initializers.values())
    if is_external or not any(node.op_type in RECURRENT_OPS for node in model.graph.all_nodes()):
        return False
    adapt(model, targets, notes, failed)
    save_model(model, path, path.name)
    return True
