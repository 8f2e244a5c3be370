"""Replace all of a graph's recurrences and control flow by stand-ins."""

from __future__ import annotations

from collections.abc import Mapping

from onnx_rnn.graphs.constants import fold_constants, is_zeros, static_shapes
from onnx_rnn.graphs.graph import CHOICE, Graph, TensorType
from onnx_rnn.lift.arrays import make_arrays_dense
from onnx_rnn.lift.choices import lift_choices
from onnx_rnn.lift.frames import first_loop
from onnx_rnn.lift.kept_loops import keep_loop
from onnx_rnn.lift.stand_ins import RECURRENCE


def lift_graph(graph: Graph, kept: Mapping[str, tuple[str, str]]) -> None:
    """`kept` gives the name of, and the reason for, the loops in each name scope."""
    graph.marks = {}
    lift_choices(graph)
    for node in graph:
        node.controls = []
    graph.prune()
    make_arrays_dense(graph)
    _lift_loops(graph, kept)


def _lift_loops(graph: Graph, kept: Mapping[str, tuple[str, str]]) -> None:
    while loop := first_loop(graph):
        name, reason = next(
            (v for scope, v in kept.items() if loop.name.startswith(scope)), (loop.name, "it is not a recurrent layer")
        )
        keep_loop(graph, loop, name, reason, lambda body: _lift_loops(body, kept))
        graph.prune()
    for node in graph.with_op(RECURRENCE):
        node.inputs[2:] = ["" if not state or is_zeros(graph, state) else state for state in node.inputs[2:]]
    fold_constants(graph)
    choices = graph.with_op(CHOICE)
    shapes = static_shapes(graph, [node.output() for node in choices])
    for node in choices:
        node.output_types = (TensorType(node.attrs["T"], shapes[node.output()]),)
