"""Passes that make the graph smaller without changing what it computes."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common

from onnx_rnn.core.array import Array
from onnx_rnn.onnx_graph.builder import remove_unused, replace
from onnx_rnn.onnx_graph.masks import write_moves
from onnx_rnn.onnx_graph.naming import order_nodes
from onnx_rnn.onnx_graph.passes import (
    constants,
    convolutions,
    dense,
    embeddings,
    idle,
    joining,
    last_step,
    normalizing,
    packing,
    reshapes,
    restacking,
    scaling,
    transposes,
)
from onnx_rnn.onnx_graph.passes.rules import apply
from onnx_rnn.onnx_graph.sizes import Sizes
from onnx_rnn.onnx_graph.views import simplify_views

_FOLDING = (constants.fold_sizes, idle.drop_idle, constants.fold_constants)
_SCALING = (scaling.fold_forwards, scaling.fold_backwards)


def simplify(model: ir.Model) -> None:
    """Leaves the moves of masked steps as stand-ins, and each swap of batch and time as a Transpose."""
    graph = model.graph
    common.IdentityEliminationPass()(model)
    for inner in graph.subgraphs():
        write_moves(inner)
    for inner in (*graph.subgraphs(), graph):
        simplify_views(inner)
        remove_unused(inner)
    order_nodes(graph)
    sizes = Sizes(graph)
    apply(graph, sizes, idle.trim_slice, convolutions.drop_unit_height, convolutions.cancel_unit_axis)
    apply(graph, sizes, convolutions.absorb_padding, dense.split_gemm, idle.slice_as_index)
    apply(graph, sizes, restacking.skip_restacking)
    sizes = Sizes(graph)  # a convolution that holds its own padding is seen to keep the length
    apply(graph, sizes, *_FOLDING, dense.skip_flattening, embeddings.skip_wrapping, idle.slice_as_index)
    apply(graph, sizes, idle.index_from_end, normalizing.pool_as_reduction, normalizing.unfuse_layer_norm)
    apply(graph, sizes, reshapes.swap_as_transpose, *_SCALING)
    _share(graph)
    transposes.move_transposes(graph, sizes)
    apply(graph, sizes, constants.fold_constants, *_SCALING)  # a Transpose may have stood in their way
    _share(graph)
    apply(graph, sizes, last_step.read_final_state, transposes.drop_axes_first, packing.stay_packed)
    apply(graph, sizes, packing.unpack_together)
    apply(graph, sizes, joining.join_batch_first)
    apply(graph, sizes, joining.join_directions)


def finish(graph: ir.Graph) -> None:
    """Leaves standard ops only."""
    write_moves(graph)
    remove_unused(graph)
    sizes = Sizes(graph)
    apply(graph, sizes, *_FOLDING, reshapes.transpose_as_reshape)
    apply(graph, sizes, reshapes.merge_reshapes, constants.measure_input)
    _share(graph)
    for node in graph.all_nodes():
        if node.op_type == "ConstantOfShape" and "value" not in node.attributes:  # tract takes the default for float64
            node.attributes["value"] = ir.AttrTensor("value", ir.tensor(np.zeros(1, np.float32)))


def _share(graph: ir.Graph) -> None:
    simplify_views(graph)
    remove_unused(graph)
    order_nodes(graph)
    _share_equal_initializers(graph)
    _share_equal_nodes(graph)
    remove_unused(graph)


def _share_equal_initializers(graph: ir.Graph) -> None:
    alike: dict[object, list[ir.Value]] = {}
    for node in graph:
        for position, value in enumerate(node.inputs):
            if value is not None and value.is_initializer() and (tensor := value.const_value) is not None:
                data = _bytes_of(value)
                others = alike.setdefault(
                    (tensor.dtype, tuple(tensor.shape), data[:: len(data) // 64 + 1].tobytes()), []
                )
                twin = next(
                    (other for other in others if other is value or np.array_equal(_bytes_of(other), data)), None
                )
                if twin is None:
                    others.append(value)
                else:
                    node.replace_input_with(position, twin)


def _bytes_of(value: ir.Value) -> Array:
    assert value.const_value is not None
    return np.ascontiguousarray(value.const_value.numpy()).reshape(-1).view(np.uint8)


def _share_equal_nodes(graph: ir.Graph) -> None:
    """Layers keep their own nodes, so that each can be found by its name."""
    first: dict[object, ir.Node] = {}
    for node in list(graph):
        kinds = {attribute.type for attribute in node.attributes.values()}
        if (
            "recurrences" in node.meta
            or node.op_type.startswith("Random")
            or kinds & {ir.AttributeType.GRAPH, ir.AttributeType.TENSOR}
        ):
            continue
        attributes = sorted((name, repr(attribute.value)) for name, attribute in node.attributes.items())
        twin = first.setdefault((node.op_type, tuple(node.inputs), tuple(attributes), len(node.outputs)), node)
        if twin is not node:
            for old, new in zip(node.outputs, twin.outputs, strict=True):
                replace(old, new)
