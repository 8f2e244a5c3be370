"""Turn a recurrence over reversed time into one that runs backwards, and pair it with its forward twin."""

from __future__ import annotations

from dataclasses import replace as changed

import onnx_ir as ir

from onnx_rnn.onnx_graph.builder import Builder, replace
from onnx_rnn.onnx_graph.sites import Site
from onnx_rnn.onnx_graph.views import Reversal, reversal_of, unreversed, untransposed, without_casts


def absorb_reversal(builder: Builder, site: Site) -> bool:
    """Running over reversed steps is running the other way and reversing the outputs."""
    recurrence, reversal = site.recurrence, reversal_of(site.x)
    if reversal is None or reversal.time_axis != 0:
        return False
    if recurrence.padding == "lengths":
        if site.padding is None or reversal != Reversal(0, without_casts(site.padding), 1):
            return False
    elif reversal.lengths is not None:
        return False  # it would run on into the padding
    elif site.padding is not None:
        is_reversed = reversal_of(site.padding) == reversal
        site.node.replace_input_with(
            1, unreversed(builder, site.padding) if is_reversed else reversal.apply(builder, site.padding)
        )
    site.node.replace_input_with(0, unreversed(builder, site.x))
    site.node.meta["recurrence"] = changed(recurrence, reverse=not recurrence.reverse)
    y = site.node.outputs[0]
    result = reversal.apply(builder, y)
    replace(y, result)
    (result.producer() or site.node).replace_input_with(0, y)
    return True


def partner(site: Site, others: list[Site]) -> Site | None:
    """A recurrence in the other direction that can share a node with this one."""

    def signature(one: Site) -> tuple[object, ...]:
        recurrence, cell = one.recurrence, one.recurrence.cell
        padding = one.padding and untransposed(without_casts(one.padding))
        return (
            recurrence.layer,
            untransposed(one.x),
            recurrence.padding,
            padding,
            cell.kind,
            cell.width,
            cell.reset_after,
        )

    return next(
        (
            other
            for other in others
            if other.recurrence.reverse != site.recurrence.reverse
            and signature(other) == signature(site)
            and not (site.recurrence.cell.obstacle or other.recurrence.cell.obstacle)
            and not (_needs(other.node, site.node) or _needs(site.node, other.node))
        ),
        None,
    )


def _needs(node: ir.Node, earlier: ir.Node) -> bool:
    pending, seen = [node], {node}
    while pending:
        new = set(pending.pop().predecessors()) - seen
        seen |= new
        pending += new
    return earlier in seen
