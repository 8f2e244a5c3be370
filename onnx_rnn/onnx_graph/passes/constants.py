"""Compute at conversion time what does not depend on the inputs' values. That includes sizes fixed by `--shape`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache

import numpy as np
import onnx
import onnx_ir as ir

from onnx_rnn.core.array import Array
from onnx_rnn.onnx_file.nodes import RECURRENT_OPS
from onnx_rnn.onnx_graph.builder import Builder, constant_of, standalone_proto, subgraphs
from onnx_rnn.onnx_graph.passes.rules import RANDOM_OPS, index_of, made_by
from onnx_rnn.onnx_graph.sizes import Sizes, product

_FREE_ELEMENTS = 1024
"""A folded constant may have this many more elements than those that it replaces."""
_NEVER = (*RANDOM_OPS, "DequantizeLinear", *RECURRENT_OPS)


def fold_sizes(node: ir.Node, builder: Builder, sizes: Sizes) -> ir.Value | None:
    """Replace shape arithmetic by its result: `Shape(x)[2]` becomes 40 if x is [batch, time, 40].

    It does not apply if any number in the result depends on a free size.
    """
    facts = sizes.facts(node.outputs[0])
    if facts.content is None or facts.dtype is None or any(size.symbols for size in facts.content.flat):
        return None
    numbers = np.array([size.factor for size in facts.content.flat], facts.dtype.numpy())
    return builder.constant(numbers.reshape(facts.content.shape))


def measure_input(node: ir.Node, builder: Builder, sizes: Sizes, may_choose: bool = False) -> ir.Value | None:
    """Read a free size from the model's input: `Shape(hidden)[1]` becomes `Shape(x)[0]` if both are the batch size.

    A stack of layers then shares one Shape node. If several axes of the inputs have that size, it applies only with
    `may_choose`, and takes the first.
    """
    measuring = made_by(node.inputs[0], "Shape") if index_of(node, sizes) else None
    if measuring is None or (content := sizes.facts(node.outputs[0]).content) is None:
        return None
    places = [
        (value, axis)
        for value in builder.graph.inputs
        for axis, size in enumerate(sizes.shape(value) or ())
        if size.symbols and size == content.item()
    ]
    is_clear = len(places) == 1 or (may_choose and places)
    return builder.size(*places[0]) if is_clear and places[0][0] is not measuring.inputs[0] else None


def fold_constants(node: ir.Node, builder: Builder, sizes: Sizes) -> ir.Value | None:
    """Replace a node whose inputs are all constant by its result.

    It does not apply if that would make the file much larger, to random or recurrent ops, to DequantizeLinear, or to
    a node with a subgraph or several outputs.
    """
    given = {f"in{position}": value for position, value in enumerate(node.inputs) if value}
    if node.domain or len(node.outputs) > 1 or node.op_type.startswith(_NEVER) or subgraphs(node):
        return None
    if not all(value.is_initializer() for value in given.values()) or (shape := sizes.shape(node.outputs[0])) is None:
        return None
    count = product(shape).fixed
    stored = sum(value.const_value.size for value in given.values() if value.const_value is not None)
    if count is None or count > stored + _FREE_ELEMENTS:
        return None
    result = _run_alone(node, given, sizes.opset)
    return builder.constant(result) if result is not None and result.dtype.kind in "biuf" else None


def _run_alone(node: ir.Node, constants: Mapping[str, ir.Value], opset: int) -> Array | None:
    """The node's output as ONNX Runtime computes it, or None if it cannot."""
    inputs = [onnx.helper.make_tensor_value_info(name, value.dtype or 0, None) for name, value in constants.items()]
    graph = onnx.helper.make_graph([standalone_proto(node)], "fold", inputs, [onnx.ValueInfoProto(name="out0")])
    return cpu_session(graph, opset)(list(map(constant_of, constants.values())))


def cpu_session(graph: onnx.GraphProto, opset: int) -> Callable[[Sequence[Array | None]], Array | None]:
    """A function from the graph's inputs to its first output, or to None if ONNX Runtime cannot compute that."""
    import onnxruntime  # only here, since most conversions get by without it in this process

    model = onnx.helper.make_model_gen_version(graph, opset_imports=[onnx.helper.make_opsetid("", opset)])
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    load = cache(lambda: onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"]))

    def run(inputs: Sequence[Array | None]) -> Array | None:
        feed = {value.name: array for value, array in zip(graph.input, inputs, strict=True)}
        try:
            return np.asarray(load().run(None, feed)[0])
        except Exception:  # its error classes share no base; verification reports it if it matters
            return None

    return run
