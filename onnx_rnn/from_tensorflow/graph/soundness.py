"""Refuse a damaged graph, so that later steps can rely on its structure."""

from __future__ import annotations

from collections.abc import Iterable
from graphlib import CycleError, TopologicalSorter

from tensorflow.core.framework.op_def_pb2 import OpDef
from tensorflow.python.framework import op_def_registry

from onnx_rnn.core import limits
from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.refusals import DamagedError
from onnx_rnn.from_tensorflow.graph.allowed import ALLOWED_OPS
from onnx_rnn.from_tensorflow.graph.graph import Graph, Node, index_of, node_of


def check_soundness(graph: Graph) -> None:
    """Check that all inputs exist, that there is no cycle, and that each allowed op fits its definition."""
    for node in graph:
        for name in (*map(node_of, filter(None, node.inputs)), *node.controls):
            if name not in graph.nodes:
                raise DamagedError(
                    f"The graph is incomplete: '{node.name}' reads '{name}', which is not in it. "
                    "The file is damaged or cut short; copy it again."
                )
    _check_for_cycles(graph)
    definitions = {node.name: op_def_registry.get(node.op) for node in graph if node.op in ALLOWED_OPS}
    output_counts = {name: _checked_output_count(graph.nodes[name], op) for name, op in definitions.items() if op}
    for node in graph:
        for tensor in filter(None, node.inputs):
            if (count := output_counts.get(node_of(tensor))) is not None and index_of(tensor) >= count:
                raise _damaged(node.name, f"reads '{tensor}', an output that does not exist")


def _damaged(name: str, problem: str) -> RefusedError:
    return DamagedError(f"The graph is damaged: '{name}' {problem}. Copy or export the model again.")


def _check_for_cycles(graph: Graph) -> None:
    """The only edge that may lead back is a loop's, from NextIteration to Merge."""

    def earlier(node: Node) -> list[str]:
        names = [*map(node_of, filter(None, node.inputs)), *node.controls]
        if node.op.endswith("Merge"):
            return names[:1] + [name for name in names[1:] if not graph.nodes[name].op.endswith("NextIteration")]
        return names

    try:
        TopologicalSorter({node.name: earlier(node) for node in graph}).prepare()
    except CycleError as error:
        raise _damaged(error.args[1][0], "depends on its own result") from None


def _checked_output_count(node: Node, definition: OpDef) -> int:
    for attribute in definition.attr:
        if attribute.name not in node.attrs and not attribute.HasField("default_value") and node.op != "Const":
            raise _damaged(node.name, f"lacks its attribute '{attribute.name}'")

    def count(arguments: Iterable[OpDef.ArgDef]) -> int:
        total = 0
        for argument in arguments:
            number = node.attrs[argument.number_attr] if argument.number_attr else 1
            if not 0 <= number <= limits.GRAPH_NODES:
                raise _damaged(node.name, f"claims {number:,} inputs or outputs")
            total += len(node.attrs[argument.type_list_attr]) if argument.type_list_attr else number
        return total

    if len(node.inputs) != (wanted := count(definition.input_arg)):
        raise _damaged(node.name, f"has {len(node.inputs)} inputs, and {node.op} takes {wanted}")
    return count(definition.output_arg)
