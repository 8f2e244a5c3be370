"""Finish a converted graph as an ONNX model, and save it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes import common

from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.inputs import InputSpec
from onnx_rnn.core.version import __version__
from onnx_rnn.from_tensorflow.graph.constants import static_shapes
from onnx_rnn.from_tensorflow.graph.graph import Graph
from onnx_rnn.from_tensorflow.to_onnx.dilations import with_dilations
from onnx_rnn.from_tensorflow.to_onnx.graphs import convert_graph
from onnx_rnn.from_tensorflow.to_onnx.plain_ops import onnx_dtype
from onnx_rnn.onnx_graph.builder import Builder, remove_unused
from onnx_rnn.onnx_graph.cleanup import finish, simplify
from onnx_rnn.onnx_graph.doubles import narrow_doubles
from onnx_rnn.onnx_graph.naming import order_nodes, rename
from onnx_rnn.onnx_graph.sizes import Shape, Sizes


def build_model(
    graph: Graph,
    specs: Sequence[InputSpec],
    output_dtypes: Mapping[str, str],
    opset: int,
    add_states: Callable[[ir.Graph], list[str]] | None = None,
) -> ir.Model:
    """`add_states` appends an input and an output for each name that it returns. `meta["states"]` lists them."""
    onnx_graph = convert_graph(with_dilations(graph), opset)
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
    followed = list(map(Sizes(onnx_graph).shape, onnx_graph.outputs))
    states = model.meta["states"] = add_states(onnx_graph) if add_states else []
    finish(onnx_graph)
    _finish_outputs(onnx_graph, graph, output_dtypes)
    order_nodes(onnx_graph)
    rename(onnx_graph, [*graph.inputs, *(f"{s}_in" for s in states)], [*graph.outputs, *(f"{s}_out" for s in states)])
    _declare_shapes(model, graph, specs, followed)
    if foreign := {
        node.op_type
        for node in onnx_graph.all_nodes()
        if not onnx.defs.has(node.op_type, node.domain or "") or node.domain
    }:
        raise RefusedError(
            f"The model needs {', '.join(sorted(foreign))}, which standard ONNX lacks. "
            "Cut that out with --inputs or --outputs."
        )
    return model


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


def _declare_shapes(
    model: ir.Model, graph: Graph, specs: Sequence[InputSpec], followed: Sequence[Shape | None]
) -> None:
    """Name the outputs' sizes after the inputs' where we or ONNX can tell that they are the same."""
    onnx_graph = model.graph

    def forget_inner_shapes() -> None:
        for node in onnx_graph.all_nodes():
            for value in node.outputs:
                value.shape = None
                if not value.is_graph_output():
                    value.type = None
        for inner in onnx_graph.subgraphs():
            for value in inner.inputs:  # tf2onnx's names for unknown sizes mean nothing outside its own graph
                value.shape = value.shape and ir.Shape(
                    [size if isinstance(size, int) else None for size in value.shape]
                )

    forget_inner_shapes()
    common.ShapeInferencePass(check_type=False, strict_mode=False)(model)
    inferred = [value.shape for value in onnx_graph.outputs]
    forget_inner_shapes()
    known = {size for spec in specs for size in spec.shape}
    static = static_shapes(graph, graph.outputs.values())
    for state_in, state_out in zip(
        onnx_graph.inputs[len(specs) :], onnx_graph.outputs[len(graph.outputs) :], strict=True
    ):
        state_out.type, state_out.shape = state_in.type, state_in.shape
    for value, found, shape, tensor in zip(
        onnx_graph.outputs, inferred, followed, graph.outputs.values(), strict=False
    ):
        theirs = None if found is None else [size if isinstance(size, int) else size.value for size in found]
        if shape is not None:
            theirs = [
                size.declared if size.declared in known or size.fixed else other
                for size, other in zip(shape, theirs or [None] * len(shape), strict=True)
            ]
        ours = static[tensor]
        if ours is None and theirs is None:
            raise RefusedError(
                f"The rank of the output '{value.name}' cannot be worked out. State the inputs' sizes with --shape."
            )
        pairs = zip(ours or [None] * len(theirs or ()), theirs or [None] * len(ours or ()), strict=True)
        merged = [a if a is not None else b if isinstance(b, int) or b in known else None for a, b in pairs]
        value.shape = ir.Shape(
            [f"{value.name}_axis{axis}" if size is None else size for axis, size in enumerate(merged)]
        )
