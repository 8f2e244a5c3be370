"""Write one recurrence, or a forward and a backward one, as an LSTM, GRU or RNN node."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import takewhile

import numpy as np
import onnx_ir as ir

from onnx_rnn.onnx_file import nodes
from onnx_rnn.onnx_file.layers import node_cells, node_recurrences, why_no_cell
from onnx_rnn.onnx_graph.builder import Builder, constant_of, standalone_proto
from onnx_rnn.onnx_graph.masks import LENGTHS, PACK, UNPACK, move
from onnx_rnn.onnx_graph.passes.rules import is_filled_with, optional
from onnx_rnn.onnx_graph.sites import Site
from onnx_rnn.recurrence import layouts
from onnx_rnn.recurrence.value import DEFAULT_ACTIVATIONS, Recurrence

_FLOAT = ir.DataType.FLOAT


def write_node(graph: ir.Graph, sites: Sequence[Site]) -> None:
    """Replace one stand-in, or a forward and a backward one in that order, by a node.

    The node's `meta["recurrences"]` holds their recurrences.
    """
    recurrences = [site.recurrence for site in sites]
    name = _node_name(recurrences)
    builder = Builder(graph, name)
    x, lengths, mask = _padded_input(builder, sites[0])
    initial = [_initial_state(builder, site) for site in sites]
    w, r, b, p = node_weights(builder, recurrences)
    states = [_stack_directions(builder, directions) for directions in zip(*initial, strict=True)]
    inputs = [x, w, r, b, lengths, *states, p]
    node = builder.node(recurrences[0].cell.kind, inputs, 1 + len(states), **node_attributes(recurrences))
    node.name, node.meta["recurrences"] = name, recurrences

    def one_direction(value: ir.Value, axis: int, index: int) -> ir.Value:
        if len(sites) == 1:
            return builder.op("Squeeze", value, [axis])
        return builder.op("Gather", value, np.asarray(index, np.int64), axis=axis)

    for index, (site, starts) in enumerate(zip(sites, initial, strict=True)):
        y = one_direction(node.outputs[0], 1, index)
        if mask:
            y = _unpacked(builder, site.recurrence, y, mask, starts[0])
        finals = [
            kept_in_empty_rows(builder, lengths, start, one_direction(final, 0, index))
            for final, start in zip(node.outputs[1:], starts, strict=True)
        ]
        site.replace_by(builder, [y, *finals])


def read_recurrences(node: ir.Node) -> list[Recurrence]:
    """One for each direction of a recurrent node, or none if it is more than a cell with stored float32 weights."""
    proto = standalone_proto(node)
    given = {label: value for label, place in nodes.WEIGHTS.items() if (value := optional(node, place))}
    weights = {label: array for label, value in given.items() if (array := constant_of(value)) is not None}
    if why_no_cell(proto) or nodes.attribute(proto, "layout") or len(weights) < len(given):
        return []
    cells = node_cells(proto, weights) if weights["W"].dtype == np.float32 else []
    return node_recurrences(proto, node.name or node.op_type, cells)


def _padded_input(builder: Builder, site: Site) -> tuple[ir.Value, ir.Value | None, ir.Value | None]:
    """The node's inputs X and sequence_lens, and the mask by which X was packed, if it was."""
    x, padding = builder.cast(site.x, _FLOAT), site.padding
    if padding is None:
        return x, None, None
    if site.recurrence.padding == "mask":
        packed = move(builder, PACK, x, padding, size=site.recurrence.cell.input_size)
        return packed, move(builder, LENGTHS, padding), padding
    # TensorFlow allows a length beyond the last step, and ONNX does not.
    steps = builder.op("Cast", builder.size(x, 0), to=ir.DataType.INT32)
    return x, builder.op("Min", builder.cast(padding, ir.DataType.INT32), steps), None


def _initial_state(builder: Builder, site: Site) -> list[ir.Value | None]:
    """h and c in float32. Zeros become None: the node starts from zeros anyway, so the ops that make them can go."""
    return [
        None if state is None or is_filled_with(state, 0) else builder.cast(state, _FLOAT) for state in site.initial
    ]


def node_weights(builder: Builder, recurrences: Sequence[Recurrence]) -> list[ir.Value | None]:
    weights = layouts.to_onnx([recurrence.cell for recurrence in recurrences])
    return [
        None if array is None else builder.constant(array.astype(np.float32, copy=False), label)
        for label, array in zip("WRBP", (weights.w, weights.r, weights.b, weights.p), strict=True)
    ]


def _unpacked(builder: Builder, recurrence: Recurrence, y: ir.Value, mask: ir.Value, h: ir.Value | None) -> ir.Value:
    """Move the outputs back to their own steps, and fill the padded steps. `h` is the initial state."""
    before = h if recurrence.outputs_initial_state else None
    repeat, reverse = int(recurrence.repeats_output), int(recurrence.reverse)
    return move(builder, UNPACK, y, mask, before, size=recurrence.cell.width, repeat=repeat, reverse=reverse)


def kept_in_empty_rows(builder: Builder, lengths: ir.Value | None, start: ir.Value | None, final: ir.Value) -> ir.Value:
    """The final state, except that a row of length 0 keeps `start`. ONNX Runtime would give it zeros."""
    if lengths is None or start is None:
        return final
    is_empty = builder.op("Unsqueeze", builder.op("Equal", lengths, np.asarray(0, np.int32)), [1])
    return builder.op("Where", is_empty, start, final)


def _node_name(recurrences: Sequence[Recurrence]) -> str:
    """A pair is named after its bidirectional layer, or else after the scope that both directions share."""
    if len(recurrences) == 1:
        return recurrences[0].name
    parts = zip(*(recurrence.name.split("/") for recurrence in recurrences), strict=False)
    shared = [forward for forward, _ in takewhile(lambda pair: pair[0] == pair[1], parts)]
    return recurrences[0].layer or "/".join(shared) or recurrences[0].name


def _stack_directions(builder: Builder, states: Sequence[ir.Value | None]) -> ir.Value | None:
    """One state of each direction as [directions, batch, size], with zeros for a direction that has none."""
    given = next((state for state in states if state is not None), None)
    if given is None:
        return None
    rows = [
        builder.op("Unsqueeze", state or builder.op("ConstantOfShape", builder.op("Shape", given)), [0])
        for state in states
    ]
    return rows[0] if len(rows) == 1 else builder.op("Concat", *rows, axis=0)


def node_attributes(recurrences: Sequence[Recurrence]) -> dict[str, object]:
    cell = recurrences[0].cell
    attributes: dict[str, object] = {"hidden_size": cell.width}
    if len(recurrences) == 2 or recurrences[0].reverse:
        attributes["direction"] = "bidirectional" if len(recurrences) == 2 else "reverse"
    if cell.kind == "GRU":
        attributes["linear_before_reset"] = int(cell.reset_after)
    activations = [activation for recurrence in recurrences for activation in recurrence.cell.activations]
    if activations != list(DEFAULT_ACTIVATIONS[cell.kind]) * len(recurrences):
        attributes["activations"] = [activation.name for activation in activations]
        for key, values in (("alpha", [a.alpha for a in activations]), ("beta", [a.beta for a in activations])):
            # ONNX Runtime hands the entries to the activations that take a parameter. Other runtimes go by position.
            # Repeating a single value for every position is right under both rules.
            if given := [value for value in values if value is not None]:
                attributes[f"activation_{key}"] = given[:1] * len(values) if len(set(given)) == 1 else given
    return attributes
