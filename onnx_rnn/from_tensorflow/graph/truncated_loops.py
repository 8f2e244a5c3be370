"""Notice the loop that Keras 3.15 and 3.16 export for `TimeDistributed` over a free number of steps.

It counts the rows of the batch in place of the steps. The graph is converted as it is, so only a warning can tell.
"""

from __future__ import annotations

from onnx_rnn.core.notes import Notes
from onnx_rnn.from_tensorflow.graph.constants import constant_value, slice_index, static_shapes
from onnx_rnn.from_tensorflow.graph.graph import Graph, Node


def warn_of_truncated_loops(graph: Graph, notes: Notes) -> None:
    for layer in dict.fromkeys(name.partition("/loop_body/")[0] for name in graph.nodes if "/loop_body/" in name):
        counter, swap = (graph.nodes.get(f"{layer}/{name}") for name in ("range", "transpose"))
        if counter and swap and (counter.op, swap.op) == ("Range", "Transpose") and _counts_rows(graph, counter, swap):
            notes.add(
                "warning",
                f"'{layer.rpartition('/')[2]}' covers only as many steps as the batch has rows, in the source and so "
                "in the result. Keras 3.15 and 3.16 export TimeDistributed that way if the number of steps is free. "
                "Convert the .keras file instead, or export the model with a fixed number of steps.",
            )


def _counts_rows(graph: Graph, counter: Node, swap: Node) -> bool:
    """Whether `swap` moves time to the front of a sequence, and `counter` stops at that sequence's batch size."""
    order, sequence = constant_value(graph, swap.inputs[1]), graph.origin(swap.inputs[0])
    if order is None or order.tolist()[:2] != [1, 0]:
        return False
    limit = graph.maker(graph.origin(counter.inputs[1]))
    if limit.op == "Const":
        shape = static_shapes(graph, [sequence])[sequence]
        return bool(shape and shape[1] is None and shape[0] in (None, limit.value))
    if limit.op != "StridedSlice" or slice_index(graph, limit) != (0,):
        return False
    sizes = graph.maker(limit.inputs[0])
    return sizes.op == "Shape" and graph.origin(sizes.inputs[0]) == sequence
