"""Bring any exporter's model into the form that our passes expect, and give it its interface back afterwards."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import onnx
import onnx.inliner
import onnx_ir as ir
from onnx_ir.passes import common

from onnx_rnn.core.errors import RefusedError, brief
from onnx_rnn.core.option_table import FIRST_OPSET
from onnx_rnn.onnx_file.file import OnnxFile
from onnx_rnn.onnx_file.nodes import all_graphs, opset_of
from onnx_rnn.onnx_graph.builder import Builder, forget_inner_shapes, inner_nodes, remove_unused, subgraphs
from onnx_rnn.onnx_graph.sizes import Shape, Sizes


@dataclass(frozen=True)
class Port:
    """An input or an output, as the file declares it."""

    name: str
    type: ir.TypeProtocol | None
    shape: ir.Shape | None
    doc_string: str | None
    metadata: dict[str, str]

    @classmethod
    def of(cls, value: ir.Value) -> Port:
        return cls(value.name or "", value.type, value.shape, value.doc_string, dict(value.metadata_props))

    def declare(self, value: ir.Value, shape: ir.Shape | None) -> None:
        value.type, value.shape, value.doc_string = self.type, shape, self.doc_string
        value.metadata_props.update(self.metadata)


def editable_model(file: OnnxFile, opset: int) -> ir.Model:
    """The model at `opset` or its own if that is later, with no functions, and with every constant an initializer."""
    if sparse := [item.values.name for graph in all_graphs(file.proto.graph) for item in graph.sparse_initializer]:
        raise RefusedError(f"The weight '{sparse[0]}' is stored as a sparse tensor. Export it again with dense ones.")
    model = ir.from_proto(_at_opset(_with_plain_domain(file.copy().proto), opset))  # renaming changes the proto
    ir.external_data.set_base_dir(model.graph, file.path.parent)
    ir.external_data.load_to_model(model)
    graph = model.graph
    for value in [value for value in graph.inputs if value.is_initializer()]:
        graph.inputs.remove(value)
    least = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", max(opset, opset_of(file.proto)))])
    model.ir_version = max(model.ir_version, least)
    common.InlinePass()(model)
    common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    remove_unused(graph)
    return model


def _with_plain_domain(model: onnx.ModelProto) -> onnx.ModelProto:
    """The standard ops have two names for their domain, and ONNX's libraries know only the empty one."""
    nodes = (node for graph in all_graphs(model.graph) for node in graph.node)
    for item in (item for item in (*model.opset_import, *nodes) if item.domain == "ai.onnx"):
        item.domain = ""
    if not opset_of(model):  # it has only the ops of another domain
        model.opset_import.append(onnx.helper.make_opsetid("", FIRST_OPSET))
    return model


def _at_opset(model: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    if (own := opset_of(model)) >= opset:
        return model
    try:
        return onnx.version_converter.convert_version(onnx.inliner.inline_local_functions(model), opset)
    except (RuntimeError, onnx.version_converter.ConvertError, onnx.shape_inference.InferenceError) as error:
        raise RefusedError(
            f"The file has opset {own}, and ONNX cannot raise it to {opset}: {brief(error)} "
            "Try --opset 14, or export it again with a later opset."
        ) from error


def trust_only_inputs(model: ir.Model) -> None:
    """Forget the sizes that the file states inside, and give each free size of an input a name of its own.

    Exporters often give one name to sizes that may differ, and tools that free a batch leave the inner sizes stale.
    """
    graph = model.graph
    for choice in (node for node in graph.all_nodes() if node.op_type == "If"):
        # PyTorch states the shapes of the branch that it traced. Inference keeps only what holds in both.
        for value in (value for node in (choice, *inner_nodes(choice)) for value in node.outputs):
            value.shape = None
    common.ShapeInferencePass(check_type=False, strict_mode=False)(model)
    results = {
        value: (value.type or result.type, value.shape or (result.shape if is_carried else None))
        for node in graph
        for body in subgraphs(node)
        for value, result, is_carried in _results(node, body)
    }
    forget_inner_shapes(graph)
    for value, (kind, shape) in results.items():  # `Sizes` cannot look into a body, so a rank and a width are kept
        width = [size if isinstance(size, int) else None for size in shape[-1:]] if shape and len(shape) > 1 else []
        value.type, value.shape = kind, shape and ir.Shape([None] * (len(shape) - len(width)) + width)
    for number, value in enumerate(graph.inputs):
        sizes = enumerate(value.shape or ())
        value.shape = ir.Shape([s if isinstance(s, int) and s > 0 else f"axis{axis}_of_{number}" for axis, s in sizes])


def _results(node: ir.Node, body: ir.Graph) -> list[tuple[ir.Value, ir.Value, bool]]:
    """Each output of the node, with the body's, and whether it is a loop's carried value."""
    is_loop = node.op_type == "Loop"
    carried = len(body.inputs) - (2 if is_loop else node.attributes.get_int("num_scan_inputs", 0))
    pairs = enumerate(zip(node.outputs, body.outputs[is_loop:], strict=False))
    return [(value, result, node.op_type != "If" and place < carried) for place, (value, result) in pairs]


def declare_outputs(
    graph: ir.Graph, inputs: Sequence[str], ports: Sequence[Port], shapes: Sequence[ir.Shape | None]
) -> None:
    """Give each output's name a value, and declare it. Those beyond `ports` are states, and like their inputs."""
    for inner in (graph, *graph.subgraphs()):
        _separate_outputs(inner)
    named = dict(zip(inputs, graph.inputs, strict=False))  # a file may list a name twice, or an input as an output
    for position, port in enumerate(ports):
        graph.outputs[position] = named.setdefault(port.name, graph.outputs[position])
    remove_unused(graph)
    forget_inner_shapes(graph)
    for value, port, shape in zip(graph.outputs, ports, shapes, strict=False):
        port.declare(value, shape)
    for state_in, state_out in zip(reversed(graph.inputs), reversed(graph.outputs[len(ports) :]), strict=False):
        state_out.type, state_out.shape = state_in.type, state_in.shape


def _separate_outputs(graph: ir.Graph) -> None:
    """Have a node of its own make each output. Folding leaves constants there, such as a loop's condition."""
    for position, value in enumerate(graph.outputs):
        if value.producer() is None or value in graph.outputs[:position]:
            graph.outputs[position] = Builder(graph).op("Identity", value)
            graph.outputs[position].type = value.type


def output_shape(value: ir.Value, port: Port, sizes: Sizes, is_streamed: bool) -> ir.Shape | None:
    """The declared shape, unless that is missing or wrong. Otherwise one in terms of the inputs' sizes."""
    if (shape := sizes.shape(value)) is None and port.shape is None:
        raise RefusedError(
            f"The output '{port.name}' has no shape, which ONNX requires, and the graph does not settle its rank. "
            "Declare one in the file, or choose an earlier tensor with --outputs."
        )
    if shape is None or (not is_streamed and _may_be(port.shape, shape)):
        return port.shape
    known = [
        size.declared if is_streamed and set(size.symbols) <= sizes.input_symbols else size.fixed for size in shape
    ]
    return ir.Shape([f"{port.name}_axis{axis}" if size is None else size for axis, size in enumerate(known)])


def _may_be(declared: ir.Shape | None, found: Shape) -> bool:
    if declared is None or len(declared) != len(found):
        return False
    return all(not isinstance(a, int) or b.fixed in (a, None) for a, b in zip(declared, found, strict=True))
