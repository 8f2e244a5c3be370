"""Turn variables into constants. A variable that the graph assigns is a state, and becomes an input and an output."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np
import tensorflow as tf

from onnx_rnn.core.array import Array
from onnx_rnn.core.errors import RefusedError
from onnx_rnn.from_tensorflow.graph.graph import Graph, Node, node_of
from onnx_rnn.from_tensorflow.graph.raw import States

VARIABLE_OPS = ("Variable", "VariableV2", "VarHandleOp")
_UPDATES = {
    **dict.fromkeys(("Assign", "AssignVariableOp")),
    **dict.fromkeys(("AssignAdd", "AssignAddVariableOp"), "Add"),
    **dict.fromkeys(("AssignSub", "AssignSubVariableOp"), "Sub"),
}


def freeze(graph: Graph, value_of: Callable[[Node], Array]) -> dict[str, Node]:
    """Make each variable a constant, or a placeholder if something assigns it.

    Returns the original nodes of the assigned ones. Pass them to `expose_state` once the training branches are gone.
    """
    for node in graph.with_op("RefEnter", "RefSwitch", "RefIdentity", "RefMerge", "RefExit", "RefNextIteration"):
        node.op = node.op.removeprefix("Ref")
    consumers = graph.consumers()
    assigned = {}
    for variable in graph.with_op(*VARIABLE_OPS):
        dtype = variable.attrs["dtype"].base_dtype
        readers = graph.retype_forwarding(variable.output(), dtype, consumers)
        for node, position in readers:
            if position == 0:
                _read_directly(graph, node, dtype)
        if any(node.op in _UPDATES and position == 0 for node, position in readers):
            if variable.op != "VarHandleOp":
                _bypass_aliases(graph, variable.output())
            assigned[variable.name] = replace(variable)
            variable.become("Placeholder", [], dtype=dtype, shape=variable.attrs["shape"])
        else:
            variable.become_constant(value_of(variable))
    return assigned


def assignments_by_variable(graph: Graph) -> dict[str, list[Node]]:
    found: dict[str, list[Node]] = {}
    for node in graph.with_op(*_UPDATES):
        target = graph.origin(node.inputs[0], ("Identity", "Enter", "RefEnter", "Switch", "RefSwitch", *_UPDATES))
        found.setdefault(node_of(target), []).append(node)
    return found


def _bypass_aliases(graph: Graph, variable: str) -> None:
    """Read an old-style variable directly. An Identity of it shares its memory, and so sees later assignments."""
    for node in graph:
        aliases = [
            tensor for tensor in node.inputs if tensor and tensor != variable and graph.origin(tensor) == variable
        ]
        if aliases and node.op != "Identity":
            node.inputs = [variable if tensor in aliases else tensor for tensor in node.inputs]
            node.controls += map(node_of, aliases)


def _read_directly(graph: Graph, node: Node, dtype: tf.DType) -> None:
    if node.op == "ReadVariableOp":
        node.become("Identity", node.inputs, T=dtype)
    elif node.op == "VariableShape":
        node.become("Shape", node.inputs, T=dtype, out_type=node.attrs["out_type"])
    elif node.op == "ResourceGatherNd":
        node.become("GatherNd", node.inputs, Tparams=dtype, Tindices=node.attrs["Tindices"])
    elif node.op == "ResourceGather":
        batch_dims, index_type = node.attrs["batch_dims"], node.attrs["Tindices"]
        axis = graph.add_constant(f"{node.name}/axis", np.int32(batch_dims))
        anchor = graph.add(f"{node.name}/anchor", "Identity", node.inputs[1:], T=index_type)
        graph.maker(axis).controls = [anchor.name]  # keeps the constant in the same loop or branch
        attrs = {"Tparams": dtype, "Tindices": index_type, "Taxis": tf.int32, "batch_dims": batch_dims}
        node.become("GatherV2", [*node.inputs, axis], **attrs)


def detached_state_updates(graph: Graph, outputs: Iterable[str]) -> list[Node]:
    """Assignments of a recurrence's final state to a variable that it starts from, which no output waits for.

    Stateful Keras layers make these in TensorFlow 1, and Keras runs them with every prediction.
    """
    needed, found = {node.name for node in graph.ancestors(outputs)}, []
    for node in graph.with_op("Assign", "AssignVariableOp"):
        maker = graph.maker(graph.origin(node.inputs[1], ("Identity", "StridedSlice", "Squeeze", "Cast")))
        if maker.op == "Exit":
            maker = graph.maker(graph.maker(maker.inputs[0]).inputs[-1])  # its loop's condition
        is_recurrent = maker.op.startswith(("LoopCond", "While", "StatelessWhile", "CudnnRNN", "BlockLSTM"))
        if is_recurrent and "Params" not in maker.op and {maker.name, node_of(node.inputs[0])} <= needed:
            found.append(node)
    return found


def expose_state(graph: Graph, assigned: dict[str, Node], value_of: Callable[[Node], Array]) -> States:
    """Turn assignments into data flow, and return the states. A variable that is no longer assigned is frozen."""
    updates: dict[str, list[Node]] = {name: [] for name in assigned if name in graph.nodes}
    for node in graph.with_op(*_UPDATES):
        target = node_of(graph.origin(node.inputs[0], ("Identity", *_UPDATES)))
        if target not in updates:
            raise RefusedError(
                f"'{node.name}' assigns a variable inside a loop or a branch, which ONNX cannot express. "
                "If that is for training, pin its switch with --set."
            )
        updates[target].append(node)
    states, influential = {}, _influential(graph, updates)
    for name, assignments in updates.items():
        if assignments and name not in influential:  # a step counter or a seed, which no output ever shows
            variable = graph.nodes[name]
            sizes = [size or 0 for size in variable.attrs["shape"].as_list()] if variable.attrs["shape"].rank else []
            variable.become_constant(np.zeros(sizes, variable.attrs["dtype"].as_numpy_dtype))
            for node in assignments:
                node.become("Identity", [variable.output()], T=variable.attrs["dtype"])
        elif assignments:
            public_name = assigned[name].attrs.get("shared_name") or name
            while public_name in states:
                public_name += "_"
            states[public_name] = (f"{name}:0", _thread_assignments(graph, f"{name}:0", assignments))
        else:
            graph.nodes[name].become_constant(value_of(assigned[name]))
    return states


def _influential(graph: Graph, updates: dict[str, list[Node]]) -> set[str]:
    """The nodes on which an output depends, in this call or in a later one."""
    wanted, count = list(graph.outputs.values()), -1
    while count != len(wanted):
        count, names = len(wanted), {node.name for node in graph.ancestors(wanted)}
        wanted = [
            *graph.outputs.values(),
            *(node.output() for name in updates if name in names for node in updates[name]),
        ]
    return names


def _thread_assignments(graph: Graph, variable: str, assignments: list[Node]) -> str:
    """Make each read see the last assignment that it waits for. Returns the variable's final value."""
    dtype = graph.dtype(variable)

    def latest_before(node: Node) -> str:
        before = set(graph.ancestors([node.output()], controls=True)) - {node}
        return next((done.output() for done in reversed(assignments) if done in before), variable)

    readers = [node for node, _ in graph.consumers()[variable] if node not in assignments]
    current = {node: latest_before(node) for node in (*readers, *assignments)}
    for node in readers:
        node.inputs = [current[node] if tensor == variable else tensor for tensor in node.inputs]
    for position, node in enumerate(assignments):
        if position and current[node] != assignments[position - 1].output():
            raise RefusedError(
                f"'{node.name}' and '{assignments[position - 1].name}' assign one variable in no fixed order, "
                "so the graph has no single result. Choose --outputs that need only one of them."
            )
        arithmetic = _UPDATES[node.op]
        node.become(arithmetic or "Identity", [current[node], node.inputs[1]][0 if arithmetic else 1 :], T=dtype)
    return assignments[-1].output()
