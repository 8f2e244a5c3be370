"""Compute now what does not depend on the inputs' values, sizes fixed by `--shape` included."""

from __future__ import annotations

import numpy as np
import onnx
import onnx_ir as ir

from onnx_rnn.onnx_graph.builder import Builder, constant_of, subgraphs
from onnx_rnn.onnx_graph.passes.rules import RECURRENT, index_of, made_by
from onnx_rnn.onnx_graph.sizes import Sizes, product

_FREE_ELEMENTS = 1024
"""A result may be this much larger than what it is made from. Beyond that, the file would grow."""
_NEVER = ("Random", "Multinomial", "Bernoulli", "Dropout", "DequantizeLinear", *RECURRENT)


def fold_sizes(node: ir.Node, builder: Builder, sizes: Sizes) -> ir.Value | None:
    facts = sizes.facts(node.outputs[0])
    if facts.content is None or facts.dtype is None or any(size.symbols for size in facts.content.flat):
        return None
    numbers = np.array([size.factor for size in facts.content.flat], facts.dtype.numpy())
    return builder.constant(numbers.reshape(facts.content.shape))


def measure_input(node: ir.Node, builder: Builder, sizes: Sizes) -> ir.Value | None:
    """Read a free size from the one input that has it, so that a stack of layers shares one reading."""
    measuring = made_by(node.inputs[0], "Shape") if index_of(node, sizes) else None
    if measuring is None or (content := sizes.facts(node.outputs[0]).content) is None:
        return None
    places = [
        (value, axis)
        for value in builder.graph.inputs
        for axis, size in enumerate(sizes.shape(value) or ())
        if size.symbols and size == content.item()
    ]
    return builder.size(*places[0]) if len(places) == 1 and places[0][0] is not measuring.inputs[0] else None


def fold_constants(node: ir.Node, builder: Builder, sizes: Sizes) -> ir.Value | None:
    given = {f"in{position}": value for position, value in enumerate(node.inputs) if value}
    if node.domain or len(node.outputs) > 1 or node.op_type.startswith(_NEVER) or subgraphs(node):
        return None
    if not all(value.is_initializer() for value in given.values()) or (shape := sizes.shape(node.outputs[0])) is None:
        return None
    arrays = {name: array for name, value in given.items() if (array := constant_of(value)) is not None}
    count = product(shape).fixed
    if count is None or count > sum(array.size for array in arrays.values()) + _FREE_ELEMENTS:
        return None
    proto = onnx.helper.make_node(node.op_type, [f"in{i}" if v else "" for i, v in enumerate(node.inputs)], ["out"])
    proto.attribute.extend(ir.serde.serialize_attribute(attribute) for attribute in node.attributes.values())
    inputs = [onnx.helper.make_tensor_value_info(name, value.dtype or 0, None) for name, value in given.items()]
    graph = onnx.helper.make_graph([proto], "fold", inputs, [onnx.ValueInfoProto(name="out")])
    model = onnx.helper.make_model_gen_version(graph, opset_imports=[onnx.helper.make_opsetid("", sizes.opset)])
    import onnxruntime  # only here, since most conversions get by without it in this process

    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        (result,) = session.run(None, arrays)
    except Exception:  # its error classes share no base; the node stays, and verification reports it if it matters
        return None
    return builder.constant(result) if result.dtype.kind in "biuf" else None
