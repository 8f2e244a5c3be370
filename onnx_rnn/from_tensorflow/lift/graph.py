"""Replace all of a graph's recurrences and control flow by stand-ins."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import tensorflow as tf

from onnx_rnn.from_tensorflow.graph.allowed import unsupported
from onnx_rnn.from_tensorflow.graph.block_ops import BLOCK_CELLS, BLOCK_SEQUENCES, expand_blocks
from onnx_rnn.from_tensorflow.graph.building import Ops
from onnx_rnn.from_tensorflow.graph.constants import is_zeros, static_shapes
from onnx_rnn.from_tensorflow.graph.cudnn import CUDNN_OPS, pack_buffers
from onnx_rnn.from_tensorflow.graph.folding import fold_axis_lists, fold_constants
from onnx_rnn.from_tensorflow.graph.graph import CHOICE, Graph, Node, TensorType
from onnx_rnn.from_tensorflow.graph.taps import ArrayTap, ScoresTap, StepsTap
from onnx_rnn.from_tensorflow.lift.array_values import write_arrays
from onnx_rnn.from_tensorflow.lift.arrays import ARRAY_OPS, make_arrays_dense
from onnx_rnn.from_tensorflow.lift.beams import beam_normaliser, expand_beams
from onnx_rnn.from_tensorflow.lift.block_lstm import lift_block_lstm
from onnx_rnn.from_tensorflow.lift.cells.columns import NoMatch
from onnx_rnn.from_tensorflow.lift.cells.padding import drop_shortcuts
from onnx_rnn.from_tensorflow.lift.choices import lift_choices
from onnx_rnn.from_tensorflow.lift.cudnn import lift_cudnn
from onnx_rnn.from_tensorflow.lift.findings import Findings
from onnx_rnn.from_tensorflow.lift.frames import Loop, first_loop
from onnx_rnn.from_tensorflow.lift.iterations import Iterations
from onnx_rnn.from_tensorflow.lift.joined_arrays import with_joins_carried
from onnx_rnn.from_tensorflow.lift.kept_loops import keep_loop
from onnx_rnn.from_tensorflow.lift.loops import lift_loop
from onnx_rnn.from_tensorflow.lift.mapped_loops import move_tests_first
from onnx_rnn.from_tensorflow.lift.repeats import fold_repeats
from onnx_rnn.from_tensorflow.lift.sizes import Sizes
from onnx_rnn.from_tensorflow.lift.tidy import tidy
from onnx_rnn.from_tensorflow.lift.unchanging import capture_unchanging
from onnx_rnn.from_tensorflow.lift.unrolled import lift_unrolled
from onnx_rnn.onnx_graph.sites import RECURRENCE


def lift_graph(graph: Graph, findings: Findings) -> None:
    graph.marks = {}
    findings.conditional = lift_choices(graph)
    pack_buffers(graph)
    fused = expand_blocks(graph, graph.with_op(*BLOCK_CELLS))
    expand_beams(graph, findings)
    _flatten(graph)
    findings.mapped = move_tests_first(graph)
    findings.conditional = {*findings.conditional, *findings.mapped}  # the original runs them one step further
    _lift_all(findings, graph)
    findings.taps[:] = [  # the original still has its fused cells
        replace(tap, steps=[fused.get(step, step) for step in tap.steps]) if isinstance(tap, StepsTap) else tap
        for tap in findings.taps
    ]


def _flatten(graph: Graph) -> None:
    """Leave only the flow of data. This drops assertions, which only control edges keep in the graph."""
    for node in graph:
        node.controls = []
    graph.prune()
    capture_unchanging(graph)
    fold_axis_lists(graph)
    make_arrays_dense(graph)
    tidy(graph)
    drop_shortcuts(graph)
    tidy(graph)


def _lift_all(findings: Findings, graph: Graph) -> None:
    """Lift in order from the inputs, so that the shapes of a loop's or an op's inputs are known when its turn comes."""
    while True:
        write_arrays(graph, findings.notes)
        if node := next(
            (node for node in graph.with_op(*CUDNN_OPS, *BLOCK_SEQUENCES) if _needs_no_loop(graph, node)), None
        ):
            _lift_fused(graph, node, findings)
        elif loop := first_loop(graph):
            _lift_or_keep(graph, loop, findings)
        else:
            break
        tidy(graph)
    if findings.kept is None:
        fold_constants(graph, but=["MatMul"])  # a zero state times the weights is part of a first step
        tidy(graph)
        lift_unrolled(graph, findings)
    settle_recurrences(graph)
    if findings.kept is None:
        fold_repeats(graph, findings)
    _reverse_whole_rows(graph)
    choices = graph.with_op(CHOICE)
    shapes = static_shapes(graph, [node.output() for node in choices])
    for node in choices:
        node.output_types = (TensorType(node.attrs["T"], shapes[node.output()]),)


def settle_recurrences(graph: Graph) -> None:
    """Drop initial states of zeros, and what lifting has left unused or constant."""
    for node in graph.with_op(RECURRENCE):
        node.inputs[2:] = ["" if not state or is_zeros(graph, state) else state for state in node.inputs[2:]]
    fold_constants(graph)
    tidy(graph)


def _needs_no_loop(graph: Graph, node: Node) -> bool:
    return not any(earlier.op == "Enter" for earlier in graph.ancestors(node.inputs))


def _lift_fused(graph: Graph, node: Node, findings: Findings) -> None:
    if node.op in CUDNN_OPS:
        lift_cudnn(graph, node, findings)
        graph.prune()
        if node.name in graph.nodes:
            raise unsupported(graph, node, "is asked for an output that only training uses")
        return
    try:
        lift_block_lstm(graph, node, findings)
    except NoMatch:
        expand_blocks(graph, [node])
        findings.expanded[f"{node.name}/"] = (
            "the model reads the cell state or the gates of every step, which ONNX's LSTM does not give"
        )
        _flatten(graph)


def _lift_or_keep(graph: Graph, loop: Loop, findings: Findings) -> None:
    known = {
        scope: (findings.new_name(scope[:-1]), why)
        for scope, why in findings.expanded.items()
        if loop.name.startswith(scope)
    }
    known |= {scope: pair for scope, pair in (findings.kept or {}).items() if loop.name.startswith(scope)}
    if known or findings.kept is not None:
        name, reason = next(iter(known.values()), None) or (findings.new_name(loop.name), "it is not a recurrent layer")
    else:
        try:
            if loop.step.with_op("Enter", *CUDNN_OPS, *BLOCK_SEQUENCES):
                raise NoMatch("it has another loop inside it")
            if loop.step.with_op(*ARRAY_OPS):
                raise NoMatch("it does more with an array than write one new element in each step")
            if loop.continues_an_array and _may_not_run(graph, loop):
                raise NoMatch("it may run for no step at all, which a recurrent node cannot")
            lift_loop(graph, loop, findings)
            return
        except NoMatch as failure:
            name, reason = findings.new_name(loop.name), str(failure) or "it is not a standard recurrence"
    loop = with_joins_carried(graph, loop)
    if normaliser := beam_normaliser(loop, findings):
        name += "/search"  # an older reference holds another sequence than the logits under the loop's own name
    if loop.condition_node not in findings.conditional:
        of_search = [ScoresTap(name, loop.written[0].merge, normaliser)] if normaliser else []
        findings.taps += of_search or _taps_of_kept(loop, name, findings)
    keep_loop(graph, loop, name, reason, partial(_lift_all, findings.inner()), is_search=bool(normaliser))


def _may_not_run(graph: Graph, loop: Loop) -> bool:
    """False if the number of steps is the length of a sequence or a constant, and not that length less one."""
    bounds = Iterations(graph, loop).bounds
    sizes = Sizes(graph, static_shapes(graph, bounds))
    return any(isinstance(count, str) or count == 0 for count in map(sizes.of_scalar, bounds))


def _taps_of_kept(loop: Loop, name: str, findings: Findings) -> list[ArrayTap | ScoresTap]:
    """The first array of floats that the loop writes or, if it writes only tokens, the scores that it picks them by."""
    step = loop.step
    if of_floats := [array for array in loop.written if step.dtype(step.outputs[array.value]).is_floating]:
        return [ArrayTap(name, of_floats[0].merge)]
    choices = [node.name for node in step.with_op("ArgMax") if node.attrs["T"] == tf.float32]
    is_plain = len(choices) == 1 and choices[0] not in findings.conditional and not step.with_op("Enter")
    merges = [array.merge for array in loop.written] or [one.next for one in loop.carried if step.with_op(*ARRAY_OPS)]
    return [ScoresTap(name, merges[0], choices[0])] if is_plain and merges else []


def _reverse_whole_rows(graph: Graph) -> None:
    """Replace a reversal by lengths with a plain one where every row is known to be full."""
    nodes = graph.with_op("ReverseSequence")
    sizes = Sizes(graph, static_shapes(graph, [node.output() for node in nodes]))
    for node in nodes:
        if sizes.is_full(node.inputs[1], node.inputs[0], node.attrs["seq_dim"]):
            node.become(
                "Identity", [Ops(graph, node.name).reverse(node.inputs[0], node.attrs["seq_dim"])], T=node.attrs["T"]
            )
    graph.prune()
