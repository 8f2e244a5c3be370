"""`onnx_rnn.weights`."""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from onnx_rnn.commands.shared.converter_side import require_tensorflow
from onnx_rnn.commands.shared.targets import refuse_overwriting
from onnx_rnn.commands.weights.export import Weights, export_layers, save_weights
from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.notes import Notes
from onnx_rnn.core.options import PathLike, SourceOptions
from onnx_rnn.onnx_file.file import OnnxFile
from onnx_rnn.onnx_file.layers import is_onnx, onnx_layers
from onnx_rnn.recurrence.layers import FoundLayer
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
    options, notes, target = options or SourceOptions(), Notes(), None if output is None else Path(output)
    check_layout(layout)
    if target:
        refuse_overwriting(target, source, options.weights, options.custom_objects)
    found = _read(source, options, forget_bias, gate_activation, notes)
    exported = export_layers(found, layout, [layers] if isinstance(layers, str) else layers, notes)
    result = Weights(layout, exported, list(notes), target)
    if target:
        save_weights(result, target)
    return result


def _read(
    source: object, options: SourceOptions, forget_bias: float | None, gate_activation: str | None, notes: Notes
) -> list[FoundLayer]:
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    if not is_onnx(path):
        require_tensorflow()
        from onnx_rnn.from_tensorflow.files.locating import located
        from onnx_rnn.from_tensorflow.lift.bare_weights import Assumptions, bare_layers

        if path:
            with located(path) as found:
                if found.is_weights_only:
                    if options != SourceOptions(keras_version=options.keras_version):
                        raise RefusedError(f"'{path}' holds weights alone. Leave out the options for reading a model.")
                    return bare_layers(found, Assumptions(forget_bias, gate_activation, options.keras_version), notes)
    if (forget_bias, gate_activation) != (None, None):
        raise RefusedError(
            "--forget-bias and --gate-activation are for weights alone, and this model states both. Leave them out."
        )
    if path and is_onnx(path):
        if options != SourceOptions():
            raise RefusedError(f"'{path}' is an ONNX file. Leave out the options for reading a source.")
        return onnx_layers(OnnxFile(path))
    return _read_source(source, path, options, notes)


def _read_source(source: object, path: Path | None, options: SourceOptions, notes: Notes) -> list[FoundLayer]:
    """Weights do not depend on where a graph is cut or on its dropout, so the user need not say."""
    from onnx_rnn.from_tensorflow.branches import Branches
    from onnx_rnn.from_tensorflow.source_inspection import option_words, working_options
    from onnx_rnn.from_tensorflow.source_layers import source_layers

    try:
        layers = source_layers(branches := Branches(source, options))
    except RefusedError:
        if not (path and (found := working_options(path, options))):
            raise
        layers = source_layers(branches := Branches(source, found))
        line = shlex.join(option_words(found))
        notes.add("assumption", f"The graph is read with {line}. A layer that those outputs do not need is not listed.")
    notes.extend(note for note in branches.notes if note.kind != "precondition")  # those are about an ONNX file
    return layers
