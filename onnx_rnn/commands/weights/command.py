"""`onnx_rnn.weights`."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack

from onnx_rnn.commands.shared.formats import open_source
from onnx_rnn.commands.shared.outputs import file_to_write
from onnx_rnn.commands.shared.overwriting import Inputs
from onnx_rnn.commands.weights.export import Weights, export_layers, save_weights
from onnx_rnn.core.notes import Notes
from onnx_rnn.core.options import PathLike, SourceOptions
from onnx_rnn.recurrence.packing import check_layout


def weights(
    source: object,
    output: PathLike | None = None,
    *,
    layout: str = "gates",
    layers: Sequence[str] = (),
    options: SourceOptions | None = None,
    forget_bias: float | None = None,
    gate_activation: str | None = None,
) -> Weights:
    """The recurrent weights of a source, an ONNX file or a file of weights alone. `output` gets them as an .npz file.

    `forget_bias` and `gate_activation` say what weights alone cannot. Raises RefusedError if `layout` cannot hold
    one of the layers exactly.
    """
    check_layout(layout)
    target = None if output is None else file_to_write(source, output, ".weights.npz")
    if target:
        Inputs(source, options).refuse_overwriting(target)
    with ExitStack() as resources:
        opened = open_source(source, options, resources)
        found = opened.layers_to_export(forget_bias, gate_activation)
    notes = Notes(note for note in opened.notes if note.kind != "precondition")  # those are about an ONNX file
    exported = export_layers(found, layout, [layers] if isinstance(layers, str) else layers, notes)
    result = Weights(layout, exported, list(notes), target)
    if target:
        save_weights(result, target)
    return result
