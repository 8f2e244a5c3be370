"""Faults to plant in an ONNX file. Each of FAULTS alters one recurrent node, and returns whether it could."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tests.helpers.onnx_files import edit_model

GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}
ACTIVATIONS = {"LSTM": [b"Sigmoid", b"Tanh", b"Tanh"], "GRU": [b"Sigmoid", b"Tanh"], "RNN": [b"Tanh"]}


def _attribute(node, name, default=None):
    return next((helper.get_attribute_value(item) for item in node.attribute if item.name == name), default)


def _set_attribute(node, name, value):
    kept = [item for item in node.attribute if item.name != name]
    del node.attribute[:]
    node.attribute.extend([*kept, helper.make_attribute(name, value)])
    return True


def change_weights(model, node, positions, change):
    """Let `change` edit the node's inputs at `positions`, each as an array of [directions, gates, ...].

    The node gets its own copy, because other nodes may share the weights. Returns whether anything changed.
    """
    changed = False
    for position in positions:
        tensor = next(tensor for tensor in model.graph.initializer if tensor.name == node.input[position])
        before = numpy_helper.to_array(tensor)
        after = before.copy()
        change(after.reshape(len(after), GATES[node.op_type] * (2 if position == 3 else 1), -1))
        node.input[position] += "/planted"
        model.graph.initializer.append(numpy_helper.from_array(after, node.input[position]))
        changed |= not np.array_equal(before, after)
    return changed


def gates_swapped(model, node):
    def swap(gates):
        gates[:, [0, 1]] = gates[:, [1, 0]]

    return node.op_type != "RNN" and change_weights(model, node, (1, 2, 3), swap)


def bias_dropped(model, node):
    return change_weights(model, node, (3,), lambda gates: gates.fill(0))


def direction_flipped(model, node):
    def swap(gates):
        gates[:] = gates[::-1].copy()

    direction = _attribute(node, "direction", b"forward")
    if direction == b"bidirectional":
        return change_weights(model, node, (1, 2, 3), swap)
    return _set_attribute(node, "direction", "reverse" if direction == b"forward" else "forward")


def reset_toggled(model, node):
    return node.op_type == "GRU" and _set_attribute(
        node, "linear_before_reset", 1 - _attribute(node, "linear_before_reset", 0)
    )


def activation_changed(model, node):
    names = _attribute(
        node, "activations", ACTIVATIONS[node.op_type] * (1 + (_attribute(node, "direction") == b"bidirectional"))
    )
    return _set_attribute(node, "activations", [*names[:-1], b"Softsign" if names[-1] != b"Softsign" else b"Tanh"])


def lengths_ignored(model, node):
    if len(node.input) < 5 or not node.input[4]:
        return False
    node.input[4] = ""
    return True


def gate_scaled(model, node):
    def scale(gates):
        gates[0, 0] *= 1.01

    return change_weights(model, node, (1, 2), scale)


FAULTS = (
    gates_swapped,
    bias_dropped,
    direction_flipped,
    reset_toggled,
    activation_changed,
    lengths_ignored,
    gate_scaled,
)


def plant(fault, source, node_name, target):
    """Write a copy of `source` to `target` with a fault in one node. Returns False if the fault does not apply."""
    model = onnx.load(source)
    node = next(node for node in model.graph.node if node.name == node_name)
    if planted := fault(model, node):
        onnx.save(model, target)
    return planted


def shift_output(path, amount):
    """Add a constant to the first output, after every layer."""

    def change(model):
        name = model.graph.output[0].name
        for node in model.graph.node:
            node.output[:] = [f"{name}/before" if output == name else output for output in node.output]
        model.graph.initializer.append(numpy_helper.from_array(np.float32(amount), f"{name}/shift"))
        model.graph.node.append(helper.make_node("Add", [f"{name}/before", f"{name}/shift"], [name]))

    edit_model(path, change)
