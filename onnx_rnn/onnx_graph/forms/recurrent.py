"""The forms of an LSTM, GRU or RNN node. Each returns None, and adds nothing that stays, if it cannot be written."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import onnx_ir as ir

from onnx_rnn.onnx_file import nodes
from onnx_rnn.onnx_graph.builder import Builder, is_used
from onnx_rnn.onnx_graph.forms.rewritten import Rewritten, Written
from onnx_rnn.onnx_graph.forms.rows import Rows
from onnx_rnn.onnx_graph.nodes import node_attributes, node_weights, read_recurrences
from onnx_rnn.onnx_graph.passes.rules import operand, optional
from onnx_rnn.onnx_graph.scan import scan_node
from onnx_rnn.recurrence.value import Recurrence

_Results = Sequence[ir.Value | None]
"""One direction's y as [time, batch, size], and then its final states as [batch, size]."""


def with_zero_state(node: ir.Node, builder: Builder) -> Rewritten | None:
    old = _Old(node, builder)
    if not old.recurrences:
        return None
    zeros = old.zeros(len(old.recurrences))
    inputs = [optional(node, position) for position in range(nodes.WEIGHTS["P"] + 1)]
    # tract would merge two equal tensors of zeros, and then fail.
    for position, default in zip(old.state_positions, (zeros, builder.op("Neg", zeros)), strict=False):
        inputs[position] = inputs[position] or default
    return old.with_inputs(inputs)


def with_own_input(node: ir.Node, builder: Builder) -> Rewritten | None:
    """The copy is `max(x, -inf)`, which no optimizer removes. A second layer copies the copy, so that none merge."""
    old, lowest = _Old(node, builder), np.asarray(-np.inf, np.float32)
    x = old.x
    while copy := next((one for one in x.consumers() if one.meta.get("is_copy") and one.graph is node.graph), None):
        x = copy.outputs[0]
    copy = builder.node("Max", [x, lowest])
    copy.meta["is_copy"] = True
    return old.with_inputs([copy.outputs[0], *node.inputs[1:]]) if old.recurrences else None


def as_forward_nodes(node: ir.Node, builder: Builder) -> Rewritten | None:
    """A node that runs on past a row's length loses that row's final cell state, so nothing may read that."""
    old = _Old(node, builder)
    if not old.recurrences or (old.lengths and any(map(is_used, node.outputs[2:]))):
        return None
    return old.by_direction(_forward_node)


def as_scans(node: ir.Node, builder: Builder) -> Rewritten | None:
    old = _Old(node, builder)
    return old.by_direction(_scan) if old.recurrences else None


class _Old:
    """The node that is being replaced."""

    def __init__(self, node: ir.Node, builder: Builder) -> None:
        self.node, self.builder = node, builder
        self.x, self.lengths = operand(node), optional(node, nodes.LENGTHS)
        self.state_positions = (nodes.INITIAL_H, nodes.INITIAL_C)[: 2 if node.op_type == "LSTM" else 1]

    @cached_property
    def recurrences(self) -> list[Recurrence]:
        return read_recurrences(self.node)

    @cached_property
    def rows(self) -> Rows:
        return Rows(self.builder, self.x, self.lengths)

    def zeros(self, directions: int) -> ir.Value:
        op = self.builder.op
        batch = op("Unsqueeze", self.builder.size(self.x, 1), [0])
        zeros = op("ConstantOfShape", op("Concat", [1], batch, [self.recurrences[0].cell.width], axis=0))
        # tract takes each direction's part of one larger ConstantOfShape for a single row.
        return zeros if directions == 1 else op("Concat", zeros, zeros, axis=0)

    def initial(self, direction: int) -> list[ir.Value | None]:
        """One direction's states, as [1, batch, size]."""
        states = [optional(self.node, position) for position in self.state_positions]
        if len(self.recurrences) == 1:
            return states
        return [state and self.builder.op("Slice", state, [direction], [direction + 1], [0]) for state in states]

    def with_inputs(self, inputs: Sequence[ir.Value | None]) -> Rewritten:
        new = self.builder.node(self.node.op_type, inputs, len(self.node.outputs), **self.node.attributes)
        return Rewritten(new.outputs, [Written(new, way) for way in range(len(self.recurrences))])

    def by_direction(self, write: Callable[[_Old, int], tuple[Written, _Results]]) -> Rewritten:
        """Write each direction on its own, and stack the results as the old node gave them."""
        layers, results = zip(*(write(self, way) for way in range(len(self.recurrences))), strict=True)
        outputs = []
        for position, (output, parts) in enumerate(zip(self.node.outputs, zip(*results, strict=True), strict=False)):
            axis = 0 if position else 1
            rows = [self.builder.op("Unsqueeze", part, [axis]) for part in parts if is_used(output)]
            outputs.append(self.builder.op("Concat", *rows, axis=axis) if rows[1:] else next(iter(rows), None))
        return Rewritten(outputs, layers)


def _forward_node(old: _Old, direction: int) -> tuple[Written, _Results]:
    builder, rows, recurrence = old.builder, old.rows, old.recurrences[direction]
    cell, forward = recurrence.cell, [Recurrence("", recurrence.cell, recurrence.origin)]
    x = rows.reversed(old.x, cell.input_size) if recurrence.reverse else old.x
    w, r, b, p = node_weights(builder, forward)
    states = old.initial(direction)
    node = builder.node(cell.kind, [x, w, r, b, None, *states, p], 1 + len(states), **node_attributes(forward))
    y = builder.op("Squeeze", node.outputs[0], [1])
    finals: _Results = [builder.op("Squeeze", final, [0]) for final in node.outputs[1:]]
    if old.lengths:
        y = rows.zeroed(y)
        finals = [rows.last(y, cell.width), None][: len(states)]
    written = Written(node, zeroing=y.producer() if old.lengths else None, is_reversed=recurrence.reverse)
    return written, [rows.reversed(y, cell.width) if recurrence.reverse else y, *finals]


def _scan(old: _Old, direction: int) -> tuple[Written, _Results]:
    builder, op = old.builder, old.builder.op
    start = [state and op("Squeeze", state, [0]) for state in old.initial(direction)]
    node = scan_node(builder, old.recurrences[direction], old.x, old.lengths and old.rows.mask, start)
    node.meta["recurrences"] = [old.recurrences[direction]]  # from which `Sizes` knows its outputs
    *finals, y = node.outputs
    if old.lengths and any(start):  # the Scan keeps the state of an empty row, where the node gave zeros
        finals = [old.rows.zeroed_if_empty(final) for final in finals]
    return Written(node), [y, *finals]
