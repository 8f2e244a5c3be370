"""Rewrite each node that a target cannot compute, and keep the model's metadata true."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import onnx
import onnx_ir as ir

from onnx_rnn.core.notes import Notes
from onnx_rnn.core.option_table import FIRST_OPSET
from onnx_rnn.onnx_file.file import OnnxFile
from onnx_rnn.onnx_file.nodes import RECURRENT_OPS
from onnx_rnn.onnx_file.targets import TARGETS, Form, Node, Obstacle, obstacles_of
from onnx_rnn.onnx_graph.builder import Builder, constant_of, is_used, outer_values, remove_unused, replace
from onnx_rnn.onnx_graph.cleanup import finish
from onnx_rnn.onnx_graph.forms import loops, plain_ops, recurrent, size_arithmetic
from onnx_rnn.onnx_graph.forms.changes import Changes
from onnx_rnn.onnx_graph.forms.outputs import DeclaredOutputs
from onnx_rnn.onnx_graph.forms.rewritten import Rewritten
from onnx_rnn.onnx_graph.naming import name_new_nodes
from onnx_rnn.onnx_graph.passes.constants import measure_input
from onnx_rnn.onnx_graph.passes.rules import operand, sweep
from onnx_rnn.onnx_graph.sizes import Sizes

_Writer = Callable[[ir.Node, Builder], Rewritten | None]
_OF_RECURRENT: Mapping[Form, _Writer] = {
    Form.ZERO_STATE: recurrent.with_zero_state,
    Form.OWN_INPUT: recurrent.with_own_input,
    Form.FORWARD: recurrent.as_forward_nodes,
    Form.SCAN: recurrent.as_scans,
}
_WRITERS: Mapping[str, Mapping[Form, _Writer]] = {
    **dict.fromkeys(RECURRENT_OPS, _OF_RECURRENT),
    "Scan": {Form.CARRIED: loops.with_carried_values, Form.FORWARD: loops.as_forward_scan},
    "Loop": {Form.SCAN: loops.as_scan},
    "Cast": {Form.OTHER_OPS: size_arithmetic.cast_from_sizes},
    "Range": {Form.OTHER_OPS: size_arithmetic.range_of_size},
    "Mul": {Form.OTHER_OPS: size_arithmetic.product_with_size},
    "Slice": {Form.OTHER_OPS: plain_ops.as_other_slice},
    "Expand": {Form.OTHER_OPS: size_arithmetic.fill_to_counts},
    "Tile": {Form.OTHER_OPS: plain_ops.repeat_as_gather},
    "Equal": {Form.OTHER_OPS: plain_ops.equal_booleans},
    "Sigmoid": {Form.OTHER_OPS: plain_ops.sigmoid_by_exp},
    "Softplus": {Form.OTHER_OPS: plain_ops.softplus_of_negatives},
    "Softsign": {Form.OTHER_OPS: plain_ops.softsign_as_quotient},
    "CumSum": {Form.OTHER_OPS: plain_ops.count_in_int32},
}
"""The forms of each op, from the mildest on. If one cannot be written, the next is tried."""


def adapt(model: ir.Model, targets: Sequence[str], notes: Notes, failed: Sequence[str] = ()) -> bool:
    """Make the model right on all the targets, as far as the table knows how. Returns whether that changed it.

    The notes say which layers changed, and why. If some targets have `failed` to verify it, every layer becomes a Scan.
    """
    graph, changes = model.graph, Changes(model)
    if not failed and not any(TARGETS[name].limits for name in targets):
        return False
    if graph.opset_imports.get("", 0) < FIRST_OPSET or any(value.shape is None for value in graph.inputs):
        needs = f"opset {FIRST_OPSET} or later, and inputs of known rank"  # which another converter's file may lack
        notes.add("warning", f"Nothing was rewritten for the targets. That takes {needs}.")
        return False
    has_free_sizes = not all(isinstance(size, int) and size > 0 for value in graph.inputs for size in value.shape or ())
    old, outputs = set(graph.all_nodes()), DeclaredOutputs(graph)
    graph.meta[plain_ops.IS_MAIN] = True
    seen: set[ir.Node] = set()
    # What a form adds may run into another limit, so it is looked at too.
    while waiting := [node for node in graph.all_nodes() if node.op_type in _WRITERS and node not in seen]:
        seen.update(waiting)
        for node in waiting:
            _rewrite(node, obstacles_of(_described(node, has_free_sizes), targets, failed), changes)
        for inner in (*reversed(list(graph.subgraphs())), graph) if changes else ():
            remove_unused(inner)  # some limits ask whether an output is read
    if changes:
        _tidy(graph)
        outputs.restore()
        name_new_nodes(graph, old, outputs.names)
        changes.add_notes(notes)
        changes.update_metadata()
    return bool(changes)


def adapted_copy(file: OnnxFile, targets: Sequence[str], notes: Notes) -> OnnxFile:
    """`adapt` for a file that has been read. If nothing changes, this is the file itself."""
    model = ir.from_proto((changed := file.copy()).proto)
    # Some converters list weights among the inputs. One that a form replaces would be left as an input to feed.
    for weight in [value for value in model.graph.inputs if value.is_initializer()]:
        model.graph.inputs.remove(weight)
    if not adapt(model, targets, notes):
        return file
    changed.proto = changed.whole = ir.to_proto(model)
    return changed


def _described(node: ir.Node, has_free_sizes: bool) -> Node:
    proto = onnx.helper.make_node(
        node.op_type,
        [str(id(value)) if value else "" for value in node.inputs],
        [str(id(value)) if is_used(value) else "" for value in node.outputs],
    )
    plain = (one for one in node.attributes.values() if one.type != ir.AttributeType.GRAPH)
    proto.attribute.extend(map(ir.serde.serialize_attribute, plain))
    if node.op_type not in RECURRENT_OPS:
        return Node(proto, has_free_sizes, reads_outer_values=bool(outer_values(node)))
    weights, readers = (
        constant_of(node.inputs[1]),
        [one.op_type for one in operand(node).consumers() if one is not node],
    )
    return Node(proto, has_free_sizes, None if weights is None else weights.shape[-1], readers)


def _tidy(graph: ir.Graph) -> None:
    """Leave no two ops that compute the same. tract merges those itself, and sometimes breaks the model by that."""
    for node in (node for node in graph if node.op_type in RECURRENT_OPS):
        node.meta.setdefault("recurrences", [])  # a layer is never merged
    sweep(partial(measure_input, may_choose=True))(graph, Sizes(graph))
    finish(graph)


def _rewrite(node: ir.Node, found: Sequence[Obstacle], changes: Changes) -> None:
    obstacles = [obstacle for obstacle in found if obstacle.limit.form]
    if not obstacles or not isinstance(graph := node.graph, ir.Graph):
        return
    needed = max(obstacle.limit.form or 0 for obstacle in obstacles)
    for form, write in _WRITERS[node.op_type].items():
        if form >= needed and (new := write(node, Builder(graph, node.name or ""))):
            for before, after in zip(node.outputs, new.outputs, strict=True):
                if after is not None and is_used(before):
                    replace(before, after)
            graph.remove(node, safe=True)
            changes.add(node, form, new, obstacles)
            return
