"""Build the finished ONNX model from a lifted graph."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import onnx
import onnx_ir as ir

from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.inputs import InputSpec
from onnx_rnn.core.version import __version__
from onnx_rnn.from_tensorflow.graph.graph import Graph
from onnx_rnn.from_tensorflow.to_onnx.dilations import with_dilations
from onnx_rnn.from_tensorflow.to_onnx.graphs import convert_graph
from onnx_rnn.from_tensorflow.to_onnx.output_shapes import declare_shapes
from onnx_rnn.from_tensorflow.to_onnx.plain_ops import LAST_OPSET_OF_TF2ONNX, onnx_dtype
from onnx_rnn.onnx_graph.builder import Builder, remove_unused
from onnx_rnn.onnx_graph.cleanup import finish, simplify
from onnx_rnn.onnx_graph.doubles import narrow_doubles
from onnx_rnn.onnx_graph.naming import order_nodes, rename
from onnx_rnn.onnx_graph.sizes import Sizes


def build_model(
    graph: Graph,
    specs: Sequence[InputSpec],
    output_dtypes: Mapping[str, str],
    opset: int,
    add_states: Callable[[ir.Graph], list[str]] | None = None,
    on_simplified: Callable[[ir.Graph], None] | None = None,
) -> ir.Model:
    """Convert the graph, run the passes, and name and declare the inputs and outputs.

    For streaming, `add_states` appends an input and an output for each name that it returns. The model's
    `meta["states"]` lists those names.
    """
    onnx_graph = convert_graph(with_dilations(graph), min(opset, LAST_OPSET_OF_TF2ONNX))
    onnx_graph.name, onnx_graph.doc_string = "model", None
    onnx_graph.opset_imports.clear()
    onnx_graph.opset_imports[""] = opset
    ir_version = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", opset)])
    model = ir.Model(onnx_graph, ir_version=ir_version, producer_name="onnx-rnn", producer_version=__version__)
    for value, spec in zip(onnx_graph.inputs, specs, strict=True):
        value.shape = ir.Shape(spec.shape)
    narrow_doubles(onnx_graph)
    remove_unused(onnx_graph)
    simplify(model)
    if on_simplified:
        on_simplified(onnx_graph)
    followed = list(map(Sizes(onnx_graph).shape, onnx_graph.outputs))
    states = model.meta["states"] = add_states(onnx_graph) if add_states else []
    finish(onnx_graph)
    _finish_outputs(onnx_graph, graph, output_dtypes)
    order_nodes(onnx_graph)
    rename(onnx_graph, [*graph.inputs, *(f"{s}_in" for s in states)], [*graph.outputs, *(f"{s}_out" for s in states)])
    declare_shapes(model, graph, specs, followed)
    _refuse_foreign_ops(onnx_graph)
    return model


def _refuse_foreign_ops(graph: ir.Graph) -> None:
    if foreign := {node.op_type for node in graph.all_nodes() if node.domain or not onnx.defs.has(node.op_type)}:
        raise RefusedError(
            f"The model needs {', '.join(sorted(foreign))}, which standard ONNX lacks. "
            "Cut that out with --inputs or --outputs."
        )


def _finish_outputs(onnx_graph: ir.Graph, graph: Graph, output_dtypes: Mapping[str, str]) -> None:
    """Give each output its type, and a value of its own to carry its name."""
    builder = Builder(onnx_graph)
    for position, (name, tensor) in enumerate(graph.outputs.items()):
        value = onnx_graph.outputs[position]
        value.dtype = onnx_dtype(graph.dtype(tensor))
        if name in output_dtypes:
            value = builder.cast(value, ir.DataType.from_numpy(np.dtype(output_dtypes[name])))
        elif value.producer() is None or value in onnx_graph.outputs[:position]:
            value = builder.op("Identity", value)
            value.dtype = onnx_dtype(graph.dtype(tensor))
        onnx_graph.outputs[position] = value
    for position in range(len(graph.outputs), len(onnx_graph.outputs)):  # states that were added
        if onnx_graph.outputs[position] in onnx_graph.outputs[:position]:
            onnx_graph.outputs[position] = builder.op("Identity", onnx_graph.outputs[position])
