"""Run the steps of this folder on each loop of a finished model, and keep its metadata true."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from onnx_rnn.onnx_file.metadata import KEY, REWRITTEN_VERSION, Metadata, Rewrite, as_text, parse_entry
from onnx_rnn.onnx_file.nodes import SEARCH_STEP
from onnx_rnn.onnx_file.targets import TARGETS
from onnx_rnn.onnx_graph.builder import Builder, remove_unused
from onnx_rnn.onnx_graph.cleanup import finish
from onnx_rnn.onnx_graph.description import describe_layers
from onnx_rnn.onnx_graph.forms.outputs import DeclaredOutputs
from onnx_rnn.onnx_graph.naming import order_nodes, rename
from onnx_rnn.onnx_graph.passes import constants, dense, idle, normalizing, slices
from onnx_rnn.onnx_graph.passes.rules import Pass, operand, sweep
from onnx_rnn.onnx_graph.sizes import Facts, Sizes
from onnx_rnn.onnx_graph.steps import fusing
from onnx_rnn.onnx_graph.steps.hoisting import Hoister
from onnx_rnn.onnx_graph.steps.layer_norm import fuse_layer_norms
from onnx_rnn.onnx_graph.steps.scanning import loop_as_scan

_BEFORE_HOISTING: Sequence[Pass] = (
    sweep(constants.fold_sizes, idle.drop_idle, constants.fold_constants),
    sweep(dense.split_gemm, slices.trim_slice, normalizing.unfuse_layer_norm),
    fusing.join_slices,
    fusing.add_before_splitting,
    fuse_layer_norms,
)


def tune_loops(model: ir.Model, targets: Sequence[str]) -> None:
    """It leaves alone a model that has no Scan of a cell, and no Loop that can be one."""
    metadata = parse_entry(model.metadata_props[KEY], Metadata)
    # With a timing, a chunk may give a loop no steps, on which a Scan fails.
    if metadata.timing or not (tuned := tune_graph(model.graph, targets)):
        return
    loops = {scan.name or "": Rewrite(is_loop=True) for scan in tuned if "loop" in scan.meta}
    changes = {"version": max(metadata.version, REWRITTEN_VERSION), "rewritten": loops} if loops else {}
    layers = describe_layers(model.graph)
    model.metadata_props[KEY] = as_text(metadata.model_copy(update={"layers": layers, **changes}))


def tune_graph(graph: ir.Graph, targets: Sequence[str]) -> list[ir.Node]:
    """Returns the tuned Scans."""
    if any(TARGETS[target].limits for target in targets):  # the forms for those are made from plain loops
        return []
    sizes, inputs, outputs = Sizes(graph), [value.name or "" for value in graph.inputs], DeclaredOutputs(graph)
    tuned = [scan for node in list(graph) if (scan := _tuned(node, Builder(graph, node.name or ""), sizes))]
    remove_unused(graph)
    if tuned:
        finish(graph)
        outputs.restore()
        for scan in tuned:
            _declare_results(scan, sizes)
        order_nodes(graph)
        rename(graph, inputs, outputs.names)
    return tuned


def _tuned(node: ir.Node, builder: Builder, sizes: Sizes) -> ir.Node | None:
    if node.op_type == "Scan" and "recurrences" in node.meta:  # it was written with its input's product outside
        _assume_inputs(node, sizes)
    elif node.op_type == "Loop" and _body(node).name != SEARCH_STEP and (scan := loop_as_scan(node, builder, sizes)):
        node = scan
        for run_pass in _BEFORE_HOISTING:
            run_pass(_body(node), sizes)
        Hoister(node, builder, sizes).run()
    else:
        return None
    fusing.fuse_gates(_body(node), sizes)
    sweep(fusing.as_gemm)(_body(node), sizes)
    return node


def _body(node: ir.Node) -> ir.Graph:
    return node.attributes["body"].as_graph()


def _assume_inputs(scan: ir.Node, sizes: Sizes) -> None:
    """All the inputs of such a body have one batch."""
    batch = (sizes.shape(operand(scan, -1)) or ())[1:2]
    for value in _body(scan).inputs if batch else ():
        sizes.assume(value, Facts(value.dtype, (*batch, *(sizes.shape(value) or ())[1:])))


def _declare_results(scan: ir.Node, sizes: Sizes) -> None:
    """A Scan needs the type of each result, and fixed sizes let the runtime plan its memory."""
    for value in _body(scan).outputs:
        facts = sizes.facts(value)
        value.dtype = facts.dtype or value.dtype or ir.DataType.FLOAT
        value.shape = None if facts.shape is None else ir.Shape([size.fixed for size in facts.shape])
