"""Recognise a recurrence that runs backwards, and pair it with a forward one to make a bidirectional node."""

from __future__ import annotations

from dataclasses import replace as changed

from onnx_rnn.onnx_graph.builder import Builder, replace, upstream_nodes
from onnx_rnn.onnx_graph.sites import Site
from onnx_rnn.onnx_graph.views import Reversal, reversal_of, unreversed, untransposed, without_casts


def absorb_reversal(builder: Builder, site: Site) -> bool:
    """Rewrite `forward(reverse(x))` as `reverse(backward(x))`, or the other way round. Returns whether it did.

    The new reversal usually cancels against the one that the source puts after the layer.
    """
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
    """The first of `others` that runs the opposite way over the same input, and can share a node with `site`."""
    return next((other for other in others if _can_pair(site, other)), None)


def _can_pair(one: Site, other: Site) -> bool:
    return (
        one.recurrence.reverse != other.recurrence.reverse
        and _shared_by_directions(one) == _shared_by_directions(other)
        and not (one.recurrence.cell.obstacle or other.recurrence.cell.obstacle)
        and one.node not in upstream_nodes(other.node)
        and other.node not in upstream_nodes(one.node)
    )


def _shared_by_directions(site: Site) -> tuple[object, ...]:
    """What a bidirectional node has only one of."""
    recurrence, cell = site.recurrence, site.recurrence.cell
    inputs = untransposed(site.x), site.padding and untransposed(without_casts(site.padding))
    return (recurrence.layer, recurrence.padding, inputs, cell.kind, cell.width, cell.reset_after)
