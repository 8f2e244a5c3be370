"""Find the stand-ins in an ONNX graph: temporary nodes that mark where each recurrence is to be written."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import onnx_ir as ir

from onnx_rnn.onnx_graph.builder import Builder, replace
from onnx_rnn.recurrence.value import Recurrence

RECURRENCE = "onnx_rnn.Recurrence"
"""The op of a stand-in, which holds a `Recurrence`.

Inputs: x [time, batch, features], the mask [time, batch] or the lengths, h, and c. All but x may be empty.
Outputs: y [time, batch, size], then the final state.
"""


@dataclass(frozen=True)
class Site:
    """One stand-in, with its inputs by name."""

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

    def replace_by(self, builder: Builder, results: Sequence[ir.Value]) -> None:
        """Remove the stand-in. Its readers get the float32 `results` instead, cast to the type of x."""
        for old, new in zip(self.node.outputs, results, strict=True):
            new.dtype = ir.DataType.FLOAT
            replace(old, builder.cast(new, self.x.dtype or ir.DataType.FLOAT))
        builder.graph.remove(self.node, safe=True)


def sites(graph: ir.Graph) -> list[Site]:
    return [Site(node) for node in graph if node.op_type == RECURRENCE]
