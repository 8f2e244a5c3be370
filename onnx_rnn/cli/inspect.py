"""`onnx-rnn inspect`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

import onnx_rnn
from onnx_rnn.cli.command import command
from onnx_rnn.cli.summaries import show_notes
from onnx_rnn.cli.terminal import Terminal, plain
from onnx_rnn.source.description import LayerSummary


@command(onnx_rnn.inspect)
def inspect(
    terminal: Terminal,
    source: Annotated[Path, typer.Argument(help="A source, or weights alone in HDF5 or a checkpoint.")],
    **keywords: Any,
) -> int:
    """Show what a file holds and how to convert it, without running any of its code."""
    found = onnx_rnn.inspect(source, **keywords)

    def show(label: str, items: Sequence[object], style: str = "bold") -> None:
        if items:
            terminal.line(plain(f"{label}:".ljust(9), style), plain("; ".join(map(str, items))))

    show("Format", [", from ".join(filter(None, [found.format, found.producer]))])
    show("Inputs", found.inputs)
    show("Outputs", found.outputs)
    show("Switches", found.switches)
    show("Dropout", [f"{dropout.place} ({dropout.control})" for dropout in found.dropout])
    if found.layers:
        _show_layers(terminal, found.layers)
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


def _show_layers(terminal: Terminal, layers: Sequence[LayerSummary]) -> None:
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
    terminal.table(titles, ([row[title] or "" for title in titles] for row in rows))
