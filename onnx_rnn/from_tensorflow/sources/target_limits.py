"""Refuse an op that a target cannot do in any form, and say where to cut it off."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from onnx_rnn.core.errors import RefusedError
from onnx_rnn.from_tensorflow.graph.allowed import unsupported
from onnx_rnn.from_tensorflow.graph.graph import LOOKUP, Graph
from onnx_rnn.from_tensorflow.graph.text import text_inputs
from onnx_rnn.onnx_file.targets import Target

_COMPUTING_SIZES = ("Ragged", "SparseFillEmptyRows", "SparseReorder", "SparseSegment", "SparseSlice", "Unique")


def check_for_target(graph: Graph, target: Target) -> None:
    if not target.has_strings:
        _refuse_strings(graph, target.title)
    for node in () if target.has_computed_sizes else reversed(graph.ancestors(graph.outputs.values())):
        if node.op.startswith(_COMPUTING_SIZES):
            raise unsupported(graph, node, f"has a size that depends on values, which {target.title} cannot follow")
    limits = np.iinfo(f"int{target.integer_bits}")
    for node in graph.with_op(LOOKUP):
        whole = [array for array in (node.value.keys, node.value.values) if array.dtype.kind == "i"]
        if any(array.min() < limits.min or array.max() > limits.max for array in whole):
            raise unsupported(graph, node, f"holds numbers beyond the {limits.bits} bits that {target.title} has")


def _refuse_strings(graph: Graph, title: str) -> None:
    ends = [name for name, tensor in (graph.inputs | graph.outputs).items() if graph.dtype(tensor) == tf.string]
    if not ends:
        return
    texts = [graph.maker(found.ids) for found in text_inputs(graph)]
    lookups = [node for node in graph.with_op(LOOKUP) if any(dtype is tf.string for dtype in node.attrs.values())]
    if node := next(iter([*texts, *lookups]), None):
        raise unsupported(graph, node, f"works on strings, and {title} has none")
    raise RefusedError(f"'{ends[0]}' holds strings, and {title} has none. Leave it out with --inputs or --outputs.")
