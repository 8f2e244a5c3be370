"""Results as a few lines for a person."""

from __future__ import annotations

from collections.abc import Iterable

from rich.table import Table

from onnx_rnn.api.results import Conversion
from onnx_rnn.cli.terminal import Terminal, plain
from onnx_rnn.notes import Note
from onnx_rnn.verification.reference import Evidence
from onnx_rnn.verification.report import Report

_EVIDENCE: dict[Evidence, str] = {
    "gpu-original": "the unchanged model, run by TensorFlow on a GPU",
    "cpu-original": "the unchanged model, run by TensorFlow on a CPU",
    "cpu-rewritten": "the model rewritten to run on today's TensorFlow, on a CPU",
    "supplied": "the arrays that you supplied",
}
_VERDICTS = {
    "pass": ("Verified", "bold green"),
    "drift": ("Drift", "bold red"),
    "unverified": ("Not verified", "bold yellow"),
}
_NOTE_LABELS = {"warning": "Warning", "assumption": "Assumed", "precondition": "Requires", "info": "Note"}


def show_conversion(terminal: Terminal, conversion: Conversion) -> None:
    terminal.line(plain("Source:  ", "bold"), plain(f"{conversion.source_format}, from {conversion.producer}"))
    inputs = (f"{spec.name} {spec.dtype}[{', '.join(map(str, spec.shape))}]" for spec in conversion.inputs)
    terminal.line(plain("Inputs:  ", "bold"), plain("; ".join(inputs)))
    terminal.line(plain("Outputs: ", "bold"), plain("; ".join(conversion.outputs)))
    if conversion.layers:
        table = Table(box=None, padding=(0, 2, 0, 0))
        for title in ("Layer", "Was", "Became", ""):
            table.add_column(title, overflow="fold")
        for layer in conversion.layers:
            is_paired = any(other.node == layer.node and other is not layer for other in conversion.layers)
            became = f"{layer.op_type}, bidirectional" if is_paired else layer.op_type
            detail = ": ".join(filter(None, [layer.description, layer.reason]))
            table.add_row(
                plain(layer.name),
                plain(layer.origin),
                plain(became, "yellow" if layer.reason else "green"),
                plain(detail),
            )
        terminal.results.print(table)
    show_notes(terminal, conversion.notes)
    if conversion.report:
        show_verdict(terminal, conversion.report)
    written = (str(path) for path in (conversion.path, conversion.reference_path) if path)
    terminal.line(plain("Files:   ", "bold"), plain(", ".join(written)))


def show_notes(terminal: Terminal, notes: Iterable[Note]) -> None:
    order = list(_NOTE_LABELS)
    for note in sorted(notes, key=lambda note: order.index(note.kind) if note.kind in order else 0):
        label = f"{_NOTE_LABELS.get(note.kind, 'Note')}:".ljust(9)
        terminal.line(plain(label, "yellow" if note.kind == "warning" else "dim"), plain(note.text))


def show_verdict(terminal: Terminal, report: Report) -> None:
    word, style = _VERDICTS[report.status]
    passed = sum(result.status == "pass" for result in report.results)
    detail = f"{passed} of {len(report.results)} probes agree; the largest error of an output is {report.max_error:.1e}"
    terminal.line(plain(f"{word}:".ljust(9), style), plain(detail))
    terminal.line(plain("Evidence:", "bold"), plain(f"{report.evidence} ({_EVIDENCE[report.evidence]})"))
