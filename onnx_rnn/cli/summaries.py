"""Results as a few lines for a person."""

from __future__ import annotations

from collections.abc import Iterable

from onnx_rnn.cli.terminal import Cell, Terminal, plain
from onnx_rnn.commands.convert import Conversion
from onnx_rnn.core.notes import Note
from onnx_rnn.gate.reference import KernelCounts, describe_kernels
from onnx_rnn.gate.report import EVIDENCE, Report
from onnx_rnn.gate.reports.changes import Table
from onnx_rnn.gate.reports.tables import COLUMNS, worst_rows
from onnx_rnn.onnx_file.metadata import Layer

_STYLES = {"pass": "bold green", "drift": "bold red", "unverified": "bold yellow"}
_NOTE_LABELS = {"warning": "Warning", "assumption": "Assumed", "precondition": "Requires", "info": "Note"}


def show_conversion(terminal: Terminal, conversion: Conversion) -> None:
    terminal.line(plain("Source:  ", "bold"), plain(f"{conversion.source_format}, from {conversion.producer}"))
    inputs = (f"{spec.name} {spec.dtype}[{', '.join(map(str, spec.shape))}]" for spec in conversion.inputs)
    terminal.line(plain("Inputs:  ", "bold"), plain("; ".join(inputs)))
    terminal.line(plain("Outputs: ", "bold"), plain("; ".join(conversion.outputs)))
    terminal.table(("Layer", "Was", "Became", ""), (_row(layer, conversion.layers) for layer in conversion.layers))
    show_notes(terminal, conversion.notes)
    if conversion.report:
        show_verdict(terminal, conversion.report)
    paths = conversion.path, *conversion.decoder_paths, conversion.reference_path, conversion.vocabulary_path
    written = (str(path) for path in paths if path)
    terminal.line(plain("Files:   ", "bold"), plain(", ".join(written)))


def _row(layer: Layer, layers: Iterable[Layer]) -> list[Cell]:
    is_paired = any(other.node == layer.node and other is not layer for other in layers)
    became = f"{layer.op_type}, bidirectional" if is_paired else layer.op_type
    detail = ": ".join(filter(None, [layer.description, layer.reason]))
    return [layer.name, layer.origin, plain(became, "yellow" if layer.reason else "green"), detail]


def show_notes(terminal: Terminal, notes: Iterable[Note]) -> None:
    order = list(_NOTE_LABELS)
    for note in sorted(notes, key=lambda note: order.index(note.kind) if note.kind in order else 0):
        label = f"{_NOTE_LABELS.get(note.kind, 'Note')}:".ljust(9)
        terminal.line(plain(label, "yellow" if note.kind == "warning" else "dim"), plain(note.text))


def show_comparisons(terminal: Terminal, report: Report) -> None:
    """Show each layer and output with the probe on which it did worst."""
    rows = ([plain(cell, "" if agrees else "red") for cell in cells] for agrees, cells in worst_rows(report))
    terminal.table([title.replace("Probe", "Worst probe") for title in COLUMNS], rows)


def show_table(terminal: Terminal, table: Table) -> None:
    terminal.table(table.columns, ([plain(cell.text, "red" * cell.is_bad) for cell in row] for row in table.rows))


def show_verdict(terminal: Terminal, report: Report) -> None:
    if [run.name for run in report.providers] != ["cpu"]:
        for run in report.providers:
            terminal.line(plain("Provider:", "bold"), plain(f"{run.name} {run.summary}"))
    terminal.line(plain(f"{report.verdict}:".ljust(9), _STYLES[report.status]), plain(report.headline))
    if report.power:
        terminal.line(plain("Weights: ", "bold"), plain(report.power.summary))
    device = f", {report.reference_device}" if report.evidence == "gpu-original" and report.reference_device else ""
    terminal.line(plain("Evidence:", "bold"), plain(f"{report.evidence} ({EVIDENCE[report.evidence]}{device})"))
    show_kernels(terminal, report.reference_kernels)


def show_kernels(terminal: Terminal, kernels: KernelCounts) -> None:
    if kernels:
        terminal.line(plain("Kernels: ", "bold"), plain(describe_kernels(kernels)))
