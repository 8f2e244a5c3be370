"""Read a source for streaming."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import onnx_ir as ir

from onnx_rnn.edge.streaming import add_states, with_free_time
from onnx_rnn.options import SourceOptions
from onnx_rnn.pipeline.branches import Branches


def streaming_branches(source: object, options: SourceOptions) -> Branches:
    """A time axis that was fixed is freed in both branches, so the original runs on the same lengths."""
    branches = Branches(source, options)
    freed = with_free_time(options, branches.original.specs)
    return branches if freed is options else Branches(source, freed)


def state_adder(branches: Branches) -> Callable[[ir.Graph], list[str]]:
    graph = branches.original.graph
    return partial(add_states, inputs=list(graph.inputs), outputs=list(graph.outputs), states=branches.original.states)
