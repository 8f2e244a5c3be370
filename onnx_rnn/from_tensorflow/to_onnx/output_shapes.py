"""Declare the shapes of a model's outputs, using the inputs' names for free sizes."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir
from onnx_ir.passes import common

from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.inputs import InputSpec
from onnx_rnn.core.options import Dimension
from onnx_rnn.from_tensorflow.graph.constants import static_shapes
from onnx_rnn.from_tensorflow.graph.graph import Graph
from onnx_rnn.onnx_graph.builder import forget_inner_shapes
from onnx_rnn.onnx_graph.sizes import Shape

_Dimensions = Sequence[Dimension | None]


def declare_shapes(model: ir.Model, graph: Graph, specs: Sequence[InputSpec], followed: Sequence[Shape | None]) -> None:
    """Combine what TensorFlow, ONNX and `Sizes` (`followed`) know of each output. Inner values lose their shapes."""
    onnx_graph = model.graph
    forget_inner_shapes(onnx_graph)
    common.ShapeInferencePass(check_type=False, strict_mode=False)(model)
    inferred = [value.shape for value in onnx_graph.outputs]
    forget_inner_shapes(onnx_graph)
    known = {size for spec in specs for size in spec.shape}
    static = static_shapes(graph, graph.outputs.values())
    states = zip(onnx_graph.inputs[len(specs) :], onnx_graph.outputs[len(graph.outputs) :], strict=True)
    for state_in, state_out in states:
        state_out.type, state_out.shape = state_in.type, state_in.shape
    for value, found, shape, tensor in zip(
        onnx_graph.outputs, inferred, followed, graph.outputs.values(), strict=False
    ):
        value.shape = _merged(value.name, static[tensor], _symbolic_shape(found, shape, known), known)


def _symbolic_shape(inferred: ir.Shape | None, followed: Shape | None, known: set[Dimension]) -> _Dimensions | None:
    """Each size from `Sizes` if it is fixed or is one of the inputs' (`known`), and otherwise from ONNX."""
    sizes = None if inferred is None else [size if isinstance(size, int) else size.value for size in inferred]
    if followed is None:
        return sizes
    pairs = zip(followed, sizes or [None] * len(followed), strict=True)
    return [size.declared if size.declared in known or size.fixed else other for size, other in pairs]


def _merged(
    name: str | None, static: _Dimensions | None, symbolic: _Dimensions | None, known: set[Dimension]
) -> ir.Shape:
    """TensorFlow's fixed sizes, then the symbolic ones. A size that neither knows gets a name of its own."""
    if static is None and symbolic is None:
        raise RefusedError(
            f"The rank of the output '{name}' cannot be worked out. State the inputs' sizes with --shape."
        )
    pairs = zip(static or [None] * len(symbolic or ()), symbolic or [None] * len(static or ()), strict=True)
    merged = [a if a is not None else b if isinstance(b, int) or b in known else None for a, b in pairs]
    return ir.Shape([f"{name}_axis{axis}" if size is None else size for axis, size in enumerate(merged)])
