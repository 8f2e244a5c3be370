"""Write one recurrence, or a forward and a backward one, as an LSTM, GRU or RNN node."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import takewhile
from typing import Any

import numpy as np
import onnx_ir as ir

from onnx_rnn.onnx_graph.builder import Builder, is_used, replace
from onnx_rnn.onnx_graph.masks import LENGTHS, PACK, UNPACK, move
from onnx_rnn.onnx_graph.passes.rules import is_filled_with
from onnx_rnn.onnx_graph.sites import Site
from onnx_rnn.recurrence import layouts
from onnx_rnn.recurrence.value import DEFAULT_ACTIVATIONS, Recurrence

_FLOAT = ir.DataType.FLOAT


def write_node(graph: ir.Graph, sites: Sequence[Site]) -> None:
    """Replace the stand-ins, of which a forward one comes first. `meta["recurrences"]` of the node lists them."""
    recurrences = [site.recurrence for site in sites]
    first, cell, name = sites[0], recurrences[0].cell, _node_name(recurrences)
    builder, dtype = Builder(graph, name), first.x.dtype or _FLOAT
    x, lengths = builder.cast(first.x, _FLOAT), None
    if mask := first.padding if first.recurrence.padding == "mask" else None:
        x, lengths = move(builder, PACK, x, mask, size=cell.input_size), move(builder, LENGTHS, mask)
    elif first.padding is not None:
        steps = builder.op("Cast", builder.size(x, 0), to=ir.DataType.INT32)
        lengths = builder.op("Min", builder.cast(first.padding, ir.DataType.INT32), steps)  # TensorFlow allows more
    # A node starts from zeros by itself, so the shape arithmetic that makes them can go.
    initial = [
        [None if state is None or is_filled_with(state, 0) else builder.cast(state, _FLOAT) for state in site.initial]
        for site in sites
    ]
    weights = layouts.to_onnx([recurrence.cell for recurrence in recurrences])
    w, r, b, p = (
        None if array is None else builder.constant(array.astype(np.float32, copy=False), label)
        for label, array in zip("WRBP", (weights.w, weights.r, weights.b, weights.p), strict=True)
    )
    states = [_stack_directions(builder, directions) for directions in zip(*initial, strict=True)]
    node = builder.node(cell.kind, [x, w, r, b, lengths, *states, p], 1 + len(states), **_attributes(recurrences))
    node.name, node.meta["recurrences"] = name, recurrences

    def direction_of(value: ir.Value, axis: int, index: int) -> ir.Value:
        if len(sites) == 1:
            return builder.op("Squeeze", value, [axis])
        return builder.op("Gather", value, np.asarray(index, np.int64), axis=axis)

    for index, (site, starts) in enumerate(zip(sites, initial, strict=True)):
        y = direction_of(node.outputs[0], 1, index)
        if mask:
            fill, reverse = site.recurrence.fill, int(site.recurrence.reverse)
            before = starts[0] if fill == "repeat_initial" else None
            y = move(builder, UNPACK, y, mask, before, size=cell.width, repeat=int(fill != "zeros"), reverse=reverse)
        results = [y]
        for final, start in zip(node.outputs[1:], starts, strict=True):
            results.append(direction_of(final, 0, index))
            if lengths is not None and start is not None:  # ONNX Runtime gives an empty row a zero state
                is_empty = builder.op("Unsqueeze", builder.op("Equal", lengths, np.asarray(0, np.int32)), [1])
                results[-1] = builder.op("Where", is_empty, start, results[-1])
        for old, new in zip(site.node.outputs, results, strict=True):
            if is_used(old):
                new.dtype = _FLOAT
                replace(old, builder.cast(new, dtype))
        graph.remove(site.node, safe=True)


def _node_name(recurrences: Sequence[Recurrence]) -> str:
    if len(recurrences) == 1:
        return recurrences[0].name
    parts = zip(*(recurrence.name.split("/") for recurrence in recurrences), strict=False)
    shared = [forward for forward, _ in takewhile(lambda pair: pair[0] == pair[1], parts)]
    return recurrences[0].layer or "/".join(shared) or recurrences[0].name


def _stack_directions(builder: Builder, states: Sequence[ir.Value | None]) -> ir.Value | None:
    given = next((state for state in states if state is not None), None)
    if given is None:
        return None
    rows = [
        builder.op("Unsqueeze", state or builder.op("ConstantOfShape", builder.op("Shape", given)), [0])
        for state in states
    ]
    return rows[0] if len(rows) == 1 else builder.op("Concat", *rows, axis=0)


def _attributes(recurrences: Sequence[Recurrence]) -> dict[str, Any]:
    cell = recurrences[0].cell
    attributes: dict[str, Any] = {"hidden_size": cell.width}
    if len(recurrences) == 2 or recurrences[0].reverse:
        attributes["direction"] = "bidirectional" if len(recurrences) == 2 else "reverse"
    if cell.kind == "GRU":
        attributes["linear_before_reset"] = int(cell.reset_after)
    activations = [activation for recurrence in recurrences for activation in recurrence.cell.activations]
    if activations != list(DEFAULT_ACTIVATIONS[cell.kind]) * len(recurrences):
        attributes["activations"] = [activation.name for activation in activations]
        for key, values in (("alpha", [a.alpha for a in activations]), ("beta", [a.beta for a in activations])):
            # ONNX Runtime takes an entry for each activation that has one, and other runtimes go by position.
            # One value, repeated, reads the same both ways.
            if given := [value for value in values if value is not None]:
                attributes[f"activation_{key}"] = given[:1] * len(values) if len(set(given)) == 1 else given
    return attributes
