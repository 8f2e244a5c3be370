"""Remove transposes between recurrent layers, or move them to where the tensor is smallest.

ONNX's recurrent nodes are time-major and most sources are batch-major, so each layer starts with a Transpose on either
side.
"""

from __future__ import annotations

import math

import numpy as np
import onnx_ir as ir

from onnx_rnn.onnx_graph.builder import Builder, is_used, remove_unused, replace
from onnx_rnn.onnx_graph.passes.rules import (
    again,
    axes_of,
    index_of,
    is_embedding,
    mixed_axes,
    operand,
    sequence_inputs,
)
from onnx_rnn.onnx_graph.sizes import Sizes
from onnx_rnn.onnx_graph.views import simplify_views, transposed, untransposed

_SWAP = (1, 0, 2)
_FREE_SIZE, _NODE_COST = 16, 200
"""For estimating costs in elements copied: the value assumed for a free size, and the overhead of one node."""


def move_transposes(graph: ir.Graph, sizes: Sizes) -> None:
    """Swap batch and time throughout each group of connected ops that work in either order.

        LSTM -> Transpose -> MatMul -> Relu -> Transpose -> GRU   becomes   LSTM -> MatMul -> Relu -> GRU

    It applies to embeddings, and to ops on three axes that treat every step by itself. A group is left alone unless the
    swap is estimated to copy less data.
    """
    seen: set[ir.Node] = set()
    for node in list(graph):
        if node not in seen and node.graph is graph and _is_indifferent(node, sizes):
            group = _group(node, sizes)
            seen |= group
            if _saving(group, sizes) > 0:
                _swap(graph, group, sizes)


def drop_axes_first(node: ir.Node, builder: Builder, sizes: Sizes) -> ir.Value | None:
    """Drop a Transpose before an op that pools over time or takes one step: `Transpose(y)[:, -1]` becomes `y[-1]`.

    It does not apply if the axes that remain would be in another order.
    """
    taken = index_of(node, sizes)
    if not taken and not (node.op_type.startswith("Reduce") and node.attributes.get_int("keepdims", 1) == 0):
        return None
    root, order = untransposed(operand(node))
    if order is None or not (axes := [taken[0]] if taken else axes_of(node, len(order))):
        return None
    left, dropped = [a for i, a in enumerate(order) if i not in axes], sorted(order[axis] for axis in axes)
    if left != sorted(left):
        return None
    if taken:
        return again(builder, node, [root, node.inputs[1]], axis=dropped[0])
    if "axes" in node.attributes:
        return again(builder, node, [root], axes=dropped)
    return again(builder, node, [root, builder.constant(np.asarray(dropped, np.int64))])


def _is_indifferent(node: ir.Node, sizes: Sizes) -> bool:
    """Whether the op computes the same with batch and time swapped."""
    if is_embedding(node, sizes):
        return sizes.rank(node.outputs[0]) == 3
    mixed = mixed_axes(node, sizes)
    if mixed is None or not mixed <= {2} or sizes.rank(node.outputs[0]) != 3:
        return False
    return all(sizes.rank(value) == 3 for value in sequence_inputs(node, sizes).values())


def _group(start: ir.Node, sizes: Sizes) -> set[ir.Node]:
    group, pending = {start}, [start]
    while pending:
        node = pending.pop()
        for other in (*node.predecessors(), *node.successors()):
            if other not in group and other.graph is start.graph and _is_indifferent(other, sizes):
                group.add(other)
                pending.append(other)
    return group


def _is_swap(node: ir.Node | None) -> bool:
    return node is not None and node.op_type == "Transpose" and tuple(node.attributes.get_ints("perm", ())) == _SWAP


def _saving(group: set[ir.Node], sizes: Sizes) -> int:
    """How many fewer elements are copied once the group is swapped: transposes that cancel, less new ones."""

    def cost(value: ir.Value) -> int:
        return _NODE_COST + math.prod(
            size.factor * _FREE_SIZE ** len(size.symbols) for size in sizes.shape(value) or ()
        )

    def other_readers(value: ir.Value) -> list[ir.Node | None]:
        return [*(node for node in value.consumers() if node not in group), *[None] * value.is_graph_output()]

    saving = 0
    for value in {value for node in group for value in sequence_inputs(node, sizes).values()}:
        if _is_swap(value.producer()):
            saving += 0 if other_readers(value) else cost(value)
        elif value.producer() not in group and not value.is_initializer():
            saving -= cost(value)
    for node in group:
        readers = [_is_swap(reader) for reader in other_readers(node.outputs[0])]
        saving += cost(node.outputs[0]) * (any(readers) - (not all(readers)))
    return saving


def _swap(graph: ir.Graph, group: set[ir.Node], sizes: Sizes) -> None:
    swapped: dict[ir.Value, ir.Value] = {}
    nodes = [node for node in graph if node in group]
    for node in nodes:
        builder, inputs = Builder.beside(graph, node), list(node.inputs)
        for position, value in sequence_inputs(node, sizes).items():
            if value not in swapped:
                swapped[value] = transposed(builder, value, _SWAP[: sizes.rank(value)])
            inputs[position] = swapped[value]
        swapped[node.outputs[0]] = again(builder, node, inputs)
    for node in nodes:
        if is_used(old := node.outputs[0]):
            replace(old, transposed(Builder.beside(graph, node), swapped[old], _SWAP))
    simplify_views(graph)
    remove_unused(graph)
