"""Faults to plant around a model's recurrent nodes, and inside its loops.

Each of GRAPH_FAULTS takes a model and yields one edit for each place where the fault can go, as a description and a
function that makes the edit in another copy of that model.
"""

from functools import partial

import numpy as np
import onnx
from onnx import helper, numpy_helper

from onnx_rnn.onnx_file.nodes import RECURRENT_OPS, all_graphs

CUT = 256
OTHER_ACTIVATION = {"Tanh": "Softsign", "Sigmoid": "HardSigmoid", "Relu": "Softplus", "HardSigmoid": "Sigmoid"}


def _nodes(model):
    return [node for graph in all_graphs(model.graph) for node in graph.node]


def _tensors(model):
    return [tensor for graph in all_graphs(model.graph) for tensor in graph.initializer]


def _live(model):
    """The tensors whose values matter. Keras computes a cell's first step once more, only to learn its shape."""
    live = {value.name for graph in all_graphs(model.graph) for value in graph.output}
    for node in [*reversed(_nodes(model))] * 2:
        if node.op_type not in ("Shape", "Size") and live & set(node.output):
            live |= set(node.input)
    return live


def _weights(model):
    """The position, name and values of each array of floats that no recurrent node reads."""
    others = _live(model) - {name for node in _nodes(model) if node.op_type in RECURRENT_OPS for name in node.input}
    for position, tensor in enumerate(_tensors(model)):
        if tensor.data_type == onnx.TensorProto.FLOAT and tensor.dims and tensor.name in others:
            yield position, tensor.name, numpy_helper.to_array(tensor)


def _scale(position, rows, factor, model):
    tensor = _tensors(model)[position]
    array = numpy_helper.to_array(tensor).copy()
    array[rows] *= factor
    tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


def weights_zeroed(model):
    for position, name, array in _weights(model):
        if array.any():
            yield name, partial(_scale, position, ..., 0)


def matrix_scaled(model):
    """Every other column grows by 1%. A layer normalization would undo that for all columns at once."""
    for position, name, array in _weights(model):
        if array.ndim > 1 and array.any():
            yield name, partial(_scale, position, np.s_[..., ::2], 1.01)


def table_edge_zeroed(model):
    tables = {node.input[0] for node in _nodes(model) if node.op_type == "Gather"}
    is_masked = any(node.op_type in ("Equal", "Sign", "Greater") for node in _nodes(model))
    for position, name, array in _weights(model):
        for row in (int(is_masked), -1):  # a mask hides row 0
            if name in tables and array.ndim == 2 and array[row].any():
                yield f"row {row} of {name}", partial(_scale, position, row, 0)


def _set_op(position, op_type, model):
    node = _nodes(model)[position]
    node.op_type = op_type
    del node.attribute[:]


def activation_replaced(model):
    live = _live(model)
    for position, node in enumerate(_nodes(model)):
        if node.op_type in OTHER_ACTIVATION and node.output[0] in live:
            yield node.output[0], partial(_set_op, position, OTHER_ACTIVATION[node.op_type])


def _swap_inputs(position, first, second, model):
    inputs = _nodes(model)[position].input
    inputs[first], inputs[second] = inputs[second], inputs[first]


def branches_swapped(model):
    """A loop then keeps its old state at real steps, and takes the new one at padded steps."""
    in_main_graph = len(model.graph.node)
    for position, node in enumerate(_nodes(model)):
        if node.op_type == "Where" and position >= in_main_graph:
            yield node.output[0], partial(_swap_inputs, position, 1, 2)


def put_before(name, op_type, constants, model):
    """Pass an input through one more node."""
    for node in _nodes(model):
        node.input[:] = [f"{name}/planted" if tensor == name else tensor for tensor in node.input]
    names = [f"{name}/planted{number}" for number in range(len(constants))]
    model.graph.initializer.extend(map(numpy_helper.from_array, map(np.asarray, constants), names))
    model.graph.node.insert(0, helper.make_node(op_type, [name, *names], [f"{name}/planted"]))


def input_cut(model):
    for value in model.graph.input:
        for axis, size in enumerate(value.type.tensor_type.shape.dim):
            if size.dim_param.endswith("time"):
                yield value.name, partial(put_before, value.name, "Slice", ([0], [CUT], [axis]))


def input_clipped(model):
    is_table_index = any(node.op_type in ("Gather", "OneHot", "Equal") for node in model.graph.node)
    for value in model.graph.input:
        tensor = value.type.tensor_type
        if tensor.elem_type == onnx.TensorProto.FLOAT and len(tensor.shape.dim) > 1 + is_table_index:
            yield value.name, partial(put_before, value.name, "Clip", np.float32([-15, 15]))


GRAPH_FAULTS = (
    weights_zeroed,
    matrix_scaled,
    table_edge_zeroed,
    activation_replaced,
    branches_swapped,
    input_cut,
    input_clipped,
)


def plant_everywhere(fault, source, target):
    """Write to `target` a copy of `source` with the fault in each place in turn, and yield that place."""
    for place, edit in list(fault(onnx.load(source))):
        model = onnx.load(source)
        edit(model)
        onnx.save(model, target)
        yield place
