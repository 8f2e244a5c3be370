"""`onnx-rnn weights`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

import onnx_rnn
from onnx_rnn.cli import flags
from onnx_rnn.cli.command import command
from onnx_rnn.cli.summaries import show_notes
from onnx_rnn.cli.terminal import Terminal, plain
from onnx_rnn.recurrence.packing import LAYOUTS

_BARE = "Weights with no architecture"


@command(onnx_rnn.weights)
def weights(
    terminal: Terminal,
    source: Annotated[Path, typer.Argument(help="A source, an ONNX file, or weights alone in HDF5 or a checkpoint.")],
    output: Annotated[str | None, flags.output("The .npz file. Without it, the weights are only listed.")] = None,
    layout: Annotated[str, typer.Option(help=f"One of {', '.join(LAYOUTS)}.")] = "gates",
    layer: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only this layer. May be repeated.")] = None,
    forget_bias: Annotated[
        float | None, typer.Option(help="The forget_bias of TensorFlow 1 cells.", rich_help_panel=_BARE)
    ] = None,
    gate_activation: Annotated[
        str | None, typer.Option(help="The recurrent_activation of Keras layers.", rich_help_panel=_BARE)
    ] = None,
    **keywords: Any,
) -> int:
    """List or export the recurrent weights, gate by gate or in another framework's layout."""
    result = onnx_rnn.weights(
        source,
        output,
        layout=layout,
        layers=layer or (),
        forget_bias=forget_bias,
        gate_activation=gate_activation,
        **keywords,
    )
    for exported in result.layers:
        arguments = ", ".join(f"{name}={value!r}" for name, value in exported.arguments.items())
        terminal.line(plain(exported.name, "bold"), plain(f"({exported.direction}): {exported.target}({arguments})"))
        width = max(map(len, exported.arrays))
        for name, array in exported.arrays.items():
            terminal.line(plain(f"  {name:{width}}  {array.dtype}{list(array.shape)}"))
        for remark in exported.remarks:
            terminal.line(plain(f"  {remark}", "yellow"))
    show_notes(terminal, result.notes)
    if result.path:
        terminal.line(plain("File:    ", "bold"), plain(result.path))
    terminal.document(weights=vars(result) | {"layers": [exported.described() for exported in result.layers]})
    return 0
