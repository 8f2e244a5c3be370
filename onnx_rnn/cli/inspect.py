"""`onnx-rnn inspect`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer
from rich.table import Table

from onnx_rnn.cli import flags
from onnx_rnn.cli.summaries import show_notes
from onnx_rnn.cli.terminal import Terminal, plain
from onnx_rnn.commands import inspect as api
from onnx_rnn.core.options import SourceOptions
from onnx_rnn.source.description import LayerSummary


@flags.command
def inspect(
    terminal: Terminal,
    options: SourceOptions,
    source: Annotated[Path, typer.Argument(help="A source, an ONNX file, or weights alone in HDF5 or a checkpoint.")],
) -> int:
    """Show what a file holds and how to convert it, without running any of its code."""
    found = api.inspect(source, options=options)

    def show(label: str, items: Sequence[object], style: str = "bold") -> None:
        if items:
            terminal.line(plain(f"{label}:".ljust(9), style), plain("; ".join(map(str, items))))

    show("Format", [", from ".join(filter(None, [found.format, found.producer]))])
    show("Inputs", found.inputs)
    show("Outputs", found.outputs)
    show("Switches", found.switches)
    show("Dropout", [f"{dropout.place} ({dropout.control})" for dropout in found.dropout])
    if found.layers:
        terminal.results.print(_table(found.layers))
    else:
        show("Layers", ["no recurrent layer was found"])
    show_notes(terminal, found.notes)
    for obstacle in found.obstacles:
        show("Obstacle", [obstacle], "bold yellow")
    if found.command:
        caveat = "" if found.is_ready else " (this line has not been seen to work)"
        terminal.line(plain(f"To convert it{caveat}:", "bold"))
        terminal.line(plain(f"  {found.command}"))
    terminal.document(inspection=found)
    return 0


def _table(layers: Sequence[LayerSummary]) -> Table:
    rows = [
        {
            "Layer": layer.name,
            "Stored as": layer.origin,
            "Sizes": f"{layer.input_size or '?'} -> {layer.units}" if layer.units else None,
            "Direction": layer.direction,
            "Activations": " ".join(layer.activations),
            "Layout": layer.layout,
            "Becomes": layer.becomes,
            "": "; ".join(filter(None, [", ".join(layer.features), layer.reason])),
        }
        for layer in layers
    ]
    titles = [title for title in rows[0] if any(row[title] for row in rows)]
    table = Table(box=None, padding=(0, 2, 0, 0))
    for title in titles:
        table.add_column(title, overflow="fold")
    for row in rows:
        table.add_row(*(plain(row[title] or "") for title in titles))
    return table
