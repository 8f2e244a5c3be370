"""`onnx_rnn.inspect`."""

from __future__ import annotations

import os
from contextlib import ExitStack

from onnx_rnn.commands.shared.formats import open_source
from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.options import PathLike, SourceOptions
from onnx_rnn.source.description import Inspection


def inspect(source: PathLike, *, options: SourceOptions | None = None) -> Inspection:
    """Describe a source, an ONNX file or a file of weights alone, and say how to convert it.

    None of the file's code is run, even with `allow_code`. What `convert` would refuse is listed in `obstacles`;
    RefusedError is raised only for a file that cannot be read at all.
    """
    if not isinstance(source, str | os.PathLike):
        raise RefusedError(f"Cannot inspect a {type(source).__name__}. Give the path of a file or a folder.")
    with ExitStack() as resources:
        return open_source(source, options, resources).inspect()
