"""Evaluate one node in float64, to tell a fault of the runtime from a difference between the file and the original."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from onnx_rnn.core.array import Array
from onnx_rnn.core.inputs import Feed
from onnx_rnn.gate.judgement.windows import TAKE_ALPHA, TAKE_BETA
from onnx_rnn.gate.layers.reading import expose, reorder
from onnx_rnn.onnx_file.file import OnnxFile
from onnx_rnn.onnx_file.nodes import attribute, is_reverse, optional
from onnx_rnn.onnx_file.runtimes.isolation import Runtime
from onnx_rnn.onnx_file.runtimes.session import Session
from onnx_rnn.recurrence import layouts
from onnx_rnn.recurrence.evaluate import evaluate
from onnx_rnn.recurrence.value import DEFAULT_ACTIVATIONS, Activation, Cell, Recurrence

_KNOWN_ACTIVATIONS = TAKE_ALPHA | {b"Sigmoid", b"Tanh", b"Relu", b"Softsign", b"Softplus"}


class ExactLayer:
    def __init__(self, file: OnnxFile, layer: str, runtime: Runtime) -> None:
        self._node, self._direction = file.layer_nodes()[layer]
        model = file.edited()
        expose(model, self._node.input)
        self._session = Session(file, model, runtime)

    def run(self, feed: Feed) -> Array | None:
        """The layer's output in a reference's form, or None if the node uses what the evaluator lacks."""
        node, direction = self._node, self._direction
        activations = _activations(node, direction)
        if activations is None or any(attribute(node, name) for name in ("clip", "input_forget", "layout")):
            return None
        values = self._session.run(feed, [name for name in dict.fromkeys(node.input) if name])
        x, lengths = values[node.input[0]], values.get(optional(node.input, 4))
        w, r, b, h, c, p = (
            values[name][direction].astype(np.float64) if (name := optional(node.input, position)) else None
            for position in (1, 2, 3, 5, 6, 7)
        )
        assert w is not None and r is not None  # the node loaded
        gates = layouts.split_gates(layouts.ONNX[node.op_type], w.T, r.T, *(() if b is None else np.split(b, 2)))
        if p is not None:
            for name, peephole in zip(layouts.ONNX_PEEPHOLES, np.split(p, 3), strict=True):
                gates[name] = replace(gates[name], peephole=peephole)
        cell = Cell(node.op_type, gates, activations, bool(attribute(node, "linear_before_reset")))
        steps, batch = x.shape[:2]
        lengths = np.full(batch, steps) if lengths is None else lengths
        initial = [np.zeros((batch, cell.width)) if state is None else state for state in (h, c)]
        return evaluate(
            Recurrence(node.name, cell, node.op_type),
            reorder(x, lengths, is_reverse(node, direction)),
            np.arange(steps)[:, None] < lengths,
            initial[: len(cell.state_sizes)],
        )[0]


def _activations(node: Any, direction: int) -> tuple[Activation, ...] | None:
    defaults, names = DEFAULT_ACTIVATIONS[node.op_type], attribute(node, "activations")
    if not names:
        return defaults
    alphas, betas = (iter(attribute(node, f"activation_{name}", [])) for name in ("alpha", "beta"))
    try:
        found = [
            Activation(
                name.decode(), next(alphas) if name in TAKE_ALPHA else None, next(betas) if name in TAKE_BETA else None
            )
            for name in names
        ]
    except StopIteration:  # runtimes disagree on the defaults
        return None
    return tuple(found[direction * len(defaults) :][: len(defaults)]) if set(names) <= _KNOWN_ACTIVATIONS else None
