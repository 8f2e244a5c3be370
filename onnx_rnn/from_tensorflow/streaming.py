"""Read a source for streaming."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import onnx_ir as ir

from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.options import SourceOptions
from onnx_rnn.edge.streaming.states import add_states, with_free_time
from onnx_rnn.from_tensorflow.branches import Branches


def streaming_branches(source: object, options: SourceOptions) -> Branches:
    """A time axis that was fixed is freed in both branches, so the original runs on the same lengths."""
    branches = Branches(source, options)
    freed = with_free_time(options, branches.original.specs)
    if freed is options:
        return branches
    try:
        branches = Branches(source, freed)
        _ = branches.original
    except RefusedError as error:
        raise RefusedError(
            "The model cannot stream: it needs its fixed length. Convert it without --streaming. "
            f"With a free time axis: {error}"
        ) from error
    return branches


def state_adder(branches: Branches) -> Callable[[ir.Graph], list[str]]:
    graph = branches.original.graph
    return partial(add_states, inputs=list(graph.inputs), outputs=list(graph.outputs), states=branches.original.states)
