"""Find out from which column of an input each value of a later tensor comes, where the graph slices that input."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import tensorflow as tf

from onnx_rnn.core.array import Array
from onnx_rnn.from_tensorflow.graph.graph import Graph
from onnx_rnn.from_tensorflow.graph.session import Session

_SLICING_OPS = ("StridedSlice", "Slice", "Split", "SplitV", "Unpack", "GatherV2", "ConcatV2")
_FREE_SIZE = 4
_OFFSET = 2
"""Labels start here, so that neither padding nor a mask passes for a column."""


def column_count(graph: Graph, source: str) -> int | None:
    """The size of an input's last axis, if it has several columns."""
    sizes = graph.maker(source).attrs["shape"].as_list()
    return sizes[-1] if len(sizes) > 1 and sizes[-1] != 1 else None


def source_columns(graph: Graph, source: str, tensor: str) -> Array | None:
    """For each value of `tensor`, its column in the input `source`, or -1. The graph must only move those values.

    This runs the graph that far on an input that holds each column's number. The result is None if nothing on the way
    slices, or if that part cannot run alone.
    """
    nodes, count = graph.ancestors([tensor]), column_count(graph, source)
    ops = {node.op for node in nodes}
    if count is None or ops.isdisjoint(_SLICING_OPS) or "Enter" in ops:
        return None
    feed = {}
    for node in (node for node in nodes if node.op == "Placeholder"):
        shape = [_FREE_SIZE if size is None else size for size in node.attrs["shape"].as_list()]
        labels = np.arange(count) + _OFFSET if node.output() == source else 0
        feed[node.output()] = np.broadcast_to(labels, shape).astype(node.attrs["dtype"].as_numpy_dtype)
    try:
        with Session((replace(node, controls=[]) for node in nodes), graph.producer) as session:
            (found,) = session.run([tensor], feed)
    except (tf.errors.OpError, ValueError):
        return None
    return np.where((found >= _OFFSET) & (found < count + _OFFSET), found.astype(np.int64) - _OFFSET, -1)
