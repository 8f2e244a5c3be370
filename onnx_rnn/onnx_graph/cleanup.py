"""Run the passes of `passes/` in order."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common

from onnx_rnn.onnx_graph.builder import remove_unused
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
    sharing,
    slices,
    tables,
    transposes,
)
from onnx_rnn.onnx_graph.passes.rules import Pass, sweep
from onnx_rnn.onnx_graph.sizes import Sizes
from onnx_rnn.onnx_graph.views import simplify_views

_FOLDING = (constants.fold_sizes, idle.drop_idle, constants.fold_constants)
_SCALING = (scaling.fold_forwards, scaling.fold_backwards)


# In a sweep, the first rule that applies to a node wins. A rule that needs another's result goes in a later sweep.
_EARLY_PASSES: Sequence[Pass] = (
    sweep(slices.trim_slice, convolutions.drop_unit_height, convolutions.cancel_unit_axis),
    sweep(convolutions.absorb_padding, dense.split_gemm, slices.slice_as_index),
    sweep(restacking.skip_restacking),
)
_MAIN_PASSES: Sequence[Pass] = (
    sweep(*_FOLDING, dense.skip_flattening, embeddings.skip_wrapping, slices.slice_as_index),
    sweep(slices.index_from_end, normalizing.pool_as_reduction, normalizing.unfuse_layer_norm),
    sweep(reshapes.swap_as_transpose, *_SCALING),
    sharing.share_duplicates,
    transposes.move_transposes,
    sweep(constants.fold_constants, *_SCALING),  # a Transpose may have stood in their way
    sharing.share_duplicates,
    sweep(last_step.read_final_state, transposes.drop_axes_first, packing.stay_packed),
    sweep(packing.unpack_together),
    sweep(joining.join_batch_first),
    sweep(joining.join_directions),
)
_FINAL_PASSES: Sequence[Pass] = (
    sweep(*_FOLDING, reshapes.transpose_as_reshape),
    sweep(reshapes.merge_reshapes, constants.measure_input),
    sharing.share_duplicates,
)


def simplify(model: ir.Model) -> None:
    """Run the early and the main passes.

    The result is the form that streaming analyses: it still has the temporary ops of `masks.py`, and each swap of
    batch and time is a Transpose.
    """
    graph = model.graph
    common.IdentityEliminationPass()(model)
    for inner in graph.subgraphs():
        write_moves(inner)
    for inner in (*graph.subgraphs(), graph):
        simplify_views(inner)
        remove_unused(inner)
    tables.tabulate_transforms(graph)
    order_nodes(graph)
    _run(graph, _EARLY_PASSES)
    _run(graph, _MAIN_PASSES)  # with fresh sizes, which see that a Conv with its own padding keeps the length


def finish(graph: ir.Graph) -> None:
    """Replace the temporary ops by standard ones, and run the final passes."""
    write_moves(graph)
    remove_unused(graph)
    _run(graph, _FINAL_PASSES)
    tables.tabulate_filters(graph)
    for node in graph.all_nodes():
        if node.op_type == "ConstantOfShape" and "value" not in node.attributes:  # tract takes the default for float64
            node.attributes["value"] = ir.AttrTensor("value", ir.tensor(np.zeros(1, np.float32)))


def _run(graph: ir.Graph, passes: Sequence[Pass]) -> None:
    sizes = Sizes(graph)
    for run_pass in passes:
        run_pass(graph, sizes)
