"""Make a graph show the output of each of its recurrences, so that layers can be compared as well as outputs.

A tap says only where to look. The values come from the original's own ops.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from onnx_rnn.from_tensorflow.graph.graph import Graph, node_of
from onnx_rnn.from_tensorflow.graph.inline import splice

HIDDEN = "hidden:"
"""Followed by a recurrence's name, marks its output [time, batch, size], in the order in which the steps ran."""
REAL = "real:"
"""Likewise marks which of those steps [time, batch] were not padding. It is absent where all are real."""


@dataclass(frozen=True)
class Selection:
    """A Select node whose condition equals `when` at real steps."""

    node: str
    when: bool


@dataclass(frozen=True)
class LoopTap:
    """Columns of the value that a loop carries through the Merge node `merge`."""

    name: str
    merge: str
    columns: slice
    selection: Selection | None


@dataclass(frozen=True)
class StepsTap:
    name: str
    steps: Sequence[str]
    selections: Sequence[Selection]


@dataclass(frozen=True)
class SequenceTap:
    name: str
    sequence: str
    lengths: str | None


@dataclass(frozen=True)
class CudnnTap:
    """One direction of one layer of a cuDNN op, in cuDNN's own order. Expanding the op places this tap."""

    name: str
    node: str
    index: int


Tap = LoopTap | StepsTap | SequenceTap | CudnnTap


def add_taps(graph: Graph, taps: Sequence[Tap]) -> None:
    for tap in taps:
        if isinstance(tap, LoopTap):
            hidden, real = _tap_loop(graph, tap)
        elif isinstance(tap, StepsTap) and all(node_of(tensor) in graph.nodes for tensor in tap.steps):
            (hidden,) = splice(graph, "tap", lambda *steps: tf.stack(steps), tap.steps)
            tests = [graph.nodes[selection.node].inputs[0] for selection in tap.selections]
            stacked = (
                splice(graph, "tap", lambda *steps: tf.stack([_first_column(step) for step in steps]), tests)
                if tests
                else []
            )
            real = _equal_to(graph, stacked[0], tap.selections[0].when) if stacked else None
        elif isinstance(tap, SequenceTap) and node_of(tap.lengths or tap.sequence) in graph.nodes:
            hidden = tap.sequence
            real = tap.lengths and splice(graph, "tap", _within_lengths, [hidden, tap.lengths])[0]
        else:
            continue
        graph.marks |= {HIDDEN + tap.name: hidden} | ({REAL + tap.name: real} if real else {})


def _first_column(condition: Any) -> Any:
    return tf.reshape(condition, [tf.shape(condition)[0], -1])[:, 0]


def _equal_to(graph: Graph, tensor: str, when: bool) -> str:
    return tensor if when else graph.add("tap/LogicalNot", "LogicalNot", [tensor]).output()


def _within_lengths(sequence: Any, lengths: Any) -> Any:
    return tf.broadcast_to(
        tf.range(tf.shape(sequence)[0])[:, None] < tf.cast(lengths, tf.int32), tf.shape(sequence)[:2]
    )


def _tap_loop(graph: Graph, tap: LoopTap) -> tuple[str, str | None]:
    def columns(states: Any) -> Any:
        """From [time, batch, size], or from [time, parts, batch, size] with the parts side by side."""
        shape = tf.shape(states)
        parts = tf.reshape(states, [shape[0], -1, shape[-2], shape[-1]])
        return tf.reshape(tf.transpose(parts, [0, 2, 1, 3]), [shape[0], shape[-2], -1])[:, :, tap.columns]

    following = next(
        graph.maker(t).inputs[0] for t in graph.nodes[tap.merge].inputs if graph.maker(t).op == "NextIteration"
    )
    (hidden,) = splice(graph, "tap", columns, [_collect(graph, tap.merge, following)])
    if tap.selection is None:
        return hidden, None
    tests = _collect(graph, tap.merge, graph.nodes[tap.selection.node].inputs[0])
    (real,) = splice(graph, "tap", lambda t: tf.reshape(t, [tf.shape(t)[0], tf.shape(t)[1], -1])[:, :, 0], [tests])
    return hidden, _equal_to(graph, real, tap.selection.when)


def _collect(graph: Graph, merge: str, tensor: str) -> str:
    """Carry a list through the loop of `merge`, and stack the value that `tensor` has in each iteration."""
    enter = next(node for node in map(graph.maker, graph.nodes[merge].inputs) if node.op == "Enter")
    condition = next(node.inputs[1] for node in graph.with_op("Switch") if node.inputs[0] == f"{merge}:0")
    add, dtype, unknown = graph.add, graph.dtype(tensor), graph.add_constant("tap/unknown", np.int32(-1))
    empty = add("tap/list", "EmptyTensorList", [unknown, unknown], element_dtype=dtype, shape_type=tf.int32)
    entered = add("tap/Enter", "Enter", [empty.output()], **enter.attrs | {"T": tf.variant})
    carried = add("tap/Merge", "Merge", [entered.output()], T=tf.variant, N=2)
    switch = add("tap/Switch", "Switch", [carried.output(), condition], T=tf.variant)
    pushed = add("tap/push", "TensorListPushBack", [switch.output(1), tensor], element_dtype=dtype)
    carried.inputs.append(add("tap/NextIteration", "NextIteration", [pushed.output()], T=tf.variant).output())
    done = add("tap/Exit", "Exit", [switch.output(0)], T=tf.variant)
    return add("tap/stack", "TensorListStack", [done.output(), unknown], element_dtype=dtype, num_elements=-1).output()
