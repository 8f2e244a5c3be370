"""Take the slices that tf2onnx gets wrong as a gather of the positions that Python would take.

ONNX clamps the bounds of a backward slice differently: `x[-7::-1]` is empty for five elements, and ONNX gives one.
tf2onnx also reads an end of 0 as no end, and uses a start that the op is told to ignore.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from onnx_rnn.from_tensorflow.graph.graph import Graph, Node
from onnx_rnn.from_tensorflow.to_onnx.rules.rule import Again, Rule, Unconvertible, setting, size_of

_Entries = list[int | None]
"""The elements of a vector, with None for those that are not constant."""


def _entries(graph: Graph, tensor: str, count: int) -> _Entries:
    if (value := setting(graph, tensor)) is not None:
        return list(value.tolist())
    if (node := graph.maker(graph.origin(tensor))).op != "Pack":
        return [None] * count
    return [None if (part := setting(graph, item)) is None else int(part) for item in node.inputs]


def _is_set(mask: int, entry: int) -> bool:
    return bool(mask >> entry & 1)


def _doubtful(graph: Graph, node: Node) -> list[int]:
    """The entries of a StridedSlice that tf2onnx may get wrong."""
    masks: Mapping[str, Any] = node.attrs
    count = max(len(_entries(graph, tensor, 1)) for tensor in node.inputs[1:])
    found = []
    for entry, (begin, end, step) in enumerate(zip(*(_entries(graph, x, count) for x in node.inputs[1:]), strict=True)):
        if _is_set(masks["ellipsis_mask"] | masks["new_axis_mask"] | masks["shrink_axis_mask"], entry):
            continue
        has_begin, has_end = (not _is_set(masks[name], entry) for name in ("begin_mask", "end_mask"))
        may_go_back = (step is None or step < 0) and (has_begin or has_end)
        if may_go_back or (has_end and end == 0) or (not has_begin and begin != 0):
            found.append(entry)
    return found


def _positions(size: tf.Tensor, begin: tf.Tensor | None, end: tf.Tensor | None, step: Any) -> tf.Tensor:
    """`step` is a number, or a tensor if it is not constant."""

    def by_direction(forwards: Any, backwards: Any) -> Any:
        return tf.where(step < 0, backwards, forwards) if tf.is_tensor(step) else backwards if step < 0 else forwards

    def bound(given: tf.Tensor) -> tf.Tensor:
        return tf.minimum(tf.maximum(tf.where(given < 0, given + size, given), low), high)

    low, high = tf.cast(by_direction(0, -1), size.dtype), by_direction(size, size - 1)
    first = by_direction(low, high) if begin is None else bound(begin)
    last = by_direction(high, low) if end is None else bound(end)
    return tf.range(first, by_direction(tf.maximum(first, last), tf.minimum(first, last)), step, size.dtype)


def _slice(
    x: tf.Tensor, begin: tf.Tensor, end: tf.Tensor, steps: tf.Tensor, *,
    begin_mask: int, end_mask: int, ellipsis_mask: int, new_axis_mask: int, shrink_axis_mask: int, again: Again,
) -> tf.Tensor:  # fmt: skip
    """Gather along each axis that has a range, and leave single positions and new axes to the op."""
    if (count := steps.shape.num_elements()) is None:
        raise Unconvertible("needs a fixed number of bounds")
    old = [entry for entry in range(count) if not _is_set(new_axis_mask, entry)]
    ranges = [entry for entry in old if not _is_set(ellipsis_mask | shrink_axis_mask, entry)]
    for entry in ranges:
        is_after_ellipsis = 0 < ellipsis_mask < 1 << entry
        axis = old.index(entry) - len(old) * is_after_ellipsis
        first, last = (None if _is_set(m, entry) else v[entry] for m, v in ((begin_mask, begin), (end_mask, end)))
        step = steps[entry] if (known := tf.get_static_value(steps)) is None else int(known[entry])
        if first is not None or last is not None or tf.is_tensor(step) or step != 1:
            x = tf.gather(x, _positions(tf.cast(size_of(x, axis), steps.dtype), first, last, step), axis=axis)
    whole, others = sum(1 << entry for entry in ranges), [int(entry not in ranges) for entry in range(count)]
    return again(x, begin * others, end * others, tf.ones_like(steps), begin_mask=whole, end_mask=whole)


def _without_empty_ellipsis(
    x: tf.Tensor, *bounds: tf.Tensor,
    begin_mask: int, end_mask: int, ellipsis_mask: int, new_axis_mask: int, shrink_axis_mask: int, again: Again,
) -> tf.Tensor | None:  # fmt: skip
    """tf2onnx gives an ellipsis an axis even if it stands for none, as in `vector[..., :n]`."""
    count, below = bounds[2].shape.num_elements(), ellipsis_mask - 1
    if count is None or count == 1 or x.shape.rank != count - 1 - (new_axis_mask & ~ellipsis_mask).bit_count():
        return None
    kept = [entry for entry in range(count) if not _is_set(ellipsis_mask, entry)]
    masks = {"begin": begin_mask, "end": end_mask, "new_axis": new_axis_mask, "shrink_axis": shrink_axis_mask}
    closed_up = {f"{name}_mask": mask & below | mask >> 1 & ~below for name, mask in masks.items()}

    def shortened(bound: tf.Tensor) -> tf.Tensor:
        known = tf.get_static_value(bound)
        return tf.gather(bound, kept) if known is None else tf.constant(known[kept])

    return again(x, *map(shortened, bounds), ellipsis_mask=0, **closed_up)


def gather_computed_positions(graph: Graph) -> None:
    """Write `x[:, t]`, for a computed t, as a gather. A loop that reads its steps so can then be a Scan, and stream."""
    for node in graph.with_op("StridedSlice"):
        masks, begin, steps = node.attrs, graph.maker(node.inputs[1]), setting(graph, node.inputs[3])
        picked, ellipsis = masks["shrink_axis_mask"], masks["ellipsis_mask"]
        if begin.op != "Pack" or picked.bit_count() != 1 or masks["new_axis_mask"] or 0 < ellipsis <= picked:
            continue
        axis, whole = picked.bit_length() - 1, masks["begin_mask"] & masks["end_mask"] | ellipsis | picked
        takes_all_else = whole == (1 << len(begin.inputs)) - 1 and steps is not None and (steps == 1).all()
        if takes_all_else and setting(graph, begin.inputs[axis]) is None:
            node.op = "GatherV2"
            node.inputs[1:] = [begin.inputs[axis], graph.add_constant(f"{node.name}/axis", np.int32(axis))]
            node.attrs = {"Tparams": masks["T"], "Tindices": masks["Index"], "Taxis": tf.int32, "batch_dims": 0}


EARLY_RULES = {"StridedSlice": Rule(_without_empty_ellipsis, lambda graph, node: node.attrs["ellipsis_mask"])}
RULES = {"StridedSlice": Rule(_slice, _doubtful)}
