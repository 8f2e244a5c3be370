"""Bring any exporter's model into the form that our passes expect, and give it its interface back afterwards."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import onnx
import onnx.inliner
import onnx_ir as ir
from onnx_ir.passes import common

from onnx_rnn.core.errors import RefusedError, brief
from onnx_rnn.core.notes import Notes
from onnx_rnn.onnx_file.file import OnnxFile
from onnx_rnn.onnx_file.nodes import opset_of
from onnx_rnn.onnx_graph.builder import Builder, forget_inner_shapes, remove_unused, subgraphs
from onnx_rnn.onnx_graph.sizes import Shape, Sizes

_FIRST_IR_WITH_DEFAULTS = 4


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


def editable_model(file: OnnxFile, opset: int, notes: Notes) -> ir.Model:
    """The model at `opset` or its own if that is later, with no functions, and with every constant an initializer."""
    model = ir.from_proto(_at_opset(file.copy().proto, opset))  # renaming a weight changes the proto
    ir.external_data.set_base_dir(model.graph, file.path.parent)
    ir.external_data.load_to_model(model)
    graph = model.graph
    defaults = [value for value in graph.inputs if value.is_initializer()]
    if defaults and file.proto.ir_version >= _FIRST_IR_WITH_DEFAULTS:
        notes.add(
            "info",
            f"{len(defaults)} of the file's inputs have stored values, such as '{defaults[0].name}'. In the result "
            "they are constants, and cannot be fed.",
        )
    for value in defaults:
        graph.inputs.remove(value)
    least = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", max(opset, opset_of(file.proto)))])
    model.ir_version = max(model.ir_version, least)
    common.InlinePass()(model)
    common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    remove_unused(graph)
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
    """Each output of the node, with the body's, and whether the two have the same rank."""
    is_loop = node.op_type == "Loop"
    carried = len(body.inputs) - (2 if is_loop else node.attributes.get_int("num_scan_inputs", 0))
    pairs = enumerate(zip(node.outputs, body.outputs[is_loop:], strict=False))
    return [(value, result, node.op_type == "If" or place < carried) for place, (value, result) in pairs]


def declare_outputs(graph: ir.Graph, ports: Sequence[Port], shapes: Sequence[ir.Shape | None]) -> None:
    """Give each output a value of its own, and declare it. Those beyond `ports` are states, and like their inputs."""
    for position, value in enumerate(graph.outputs):
        if value.producer() is None or value in graph.outputs[:position]:
            graph.outputs[position] = Builder(graph).op("Identity", value)
    forget_inner_shapes(graph)
    for value, port, shape in zip(graph.outputs, ports, shapes, strict=False):
        port.declare(value, shape)
    for state_in, state_out in zip(reversed(graph.inputs), reversed(graph.outputs[len(ports) :]), strict=False):
        state_out.type, state_out.shape = state_in.type, state_in.shape


def output_shape(value: ir.Value, port: Port, sizes: Sizes, is_streamed: bool) -> ir.Shape | None:
    """The declared shape, unless that is missing or wrong. Otherwise one in terms of the inputs' sizes."""
    if (shape := sizes.shape(value)) is None or (not is_streamed and _may_be(port.shape, shape)):
        return port.shape
    known = [
        size.declared if is_streamed and set(size.symbols) <= sizes.input_symbols else size.fixed for size in shape
    ]
    return ir.Shape([f"{port.name}_axis{axis}" if size is None else size for axis, size in enumerate(known)])


def _may_be(declared: ir.Shape | None, found: Shape) -> bool:
    if declared is None or len(declared) != len(found):
        return False
    return all(not isinstance(a, int) or b.fixed in (a, None) for a, b in zip(declared, found, strict=True))
