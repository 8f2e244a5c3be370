"""The places in an ONNX graph where a recurrence is still a stand-in, waiting to be written as a node."""

from __future__ import annotations

from dataclasses import dataclass

import onnx_ir as ir

from onnx_rnn.recurrence.value import Recurrence


@dataclass(frozen=True)
class Site:
    """A recurrence's stand-in in an ONNX graph."""

    node: ir.Node

    @property
    def recurrence(self) -> Recurrence:
        recurrence: Recurrence = self.node.meta.get("recurrence") or self.node.meta["source"].value
        return recurrence

    @property
    def x(self) -> ir.Value:
        assert self.node.inputs[0] is not None
        return self.node.inputs[0]

    @property
    def padding(self) -> ir.Value | None:
        return self.node.inputs[1]

    @property
    def initial(self) -> list[ir.Value | None]:
        return list(self.node.inputs[2:])


def sites(graph: ir.Graph) -> list[Site]:
    return [Site(node) for node in graph if node.op_type == RECURRENCE]


RECURRENCE = "onnx_rnn.Recurrence"
"""Holds a Recurrence. Reads x [time, batch, features], the mask [time, batch] or the lengths, h and c, of which
all but x may be empty. Gives y [time, batch, size], then the final state."""
