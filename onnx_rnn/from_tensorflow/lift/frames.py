"""Take a loop out of a flat graph, as a step that maps the carried values to their next ones."""

from __future__ import annotations

from dataclasses import dataclass

import tensorflow as tf

from onnx_rnn.from_tensorflow.graph.allowed import unsupported
from onnx_rnn.from_tensorflow.graph.constants import constant_value, static_shapes
from onnx_rnn.from_tensorflow.graph.graph import Graph, Node, Shape
from onnx_rnn.from_tensorflow.lift.arrays import ARRAY_WRITE, EMPTY_ARRAY


@dataclass(frozen=True)
class Carried:
    initial: str
    """In the outer graph, like `final`, which is None if nothing reads it."""
    final: str | None
    current: str
    """A placeholder of the step."""
    next: str
    """The name of an output of the step."""


@dataclass(frozen=True)
class Written:
    """An array that gets one element in each iteration."""

    size: str
    final: str
    index: str
    """The name of an output of the step, like `value`."""
    value: str


@dataclass(frozen=True)
class Loop:
    name: str
    condition_node: str
    step: Graph
    """Its output "condition" says, from the current values, whether this iteration takes place."""
    carried: list[Carried]
    written: list[Written]
    captured: dict[str, str]
    """For each other placeholder of the step, the outer tensor that it stands for."""


def first_loop(graph: Graph) -> Loop | None:
    """A loop that needs no other, if any is left. The graph must have no control edges."""
    consumers = graph.consumers()
    for condition in graph.with_op("LoopCond"):
        switches = {switch.inputs[0]: switch for switch, _ in consumers[condition.output()]}
        frame = _enter(graph, graph.maker(next(iter(switches)))).attrs["frame_name"]
        enters = [node for node in graph.with_op("Enter") if node.attrs["frame_name"] == frame]
        if not any(node.op == "Enter" for node in graph.ancestors(enter.inputs[0] for enter in enters)):
            return _extract(graph, condition, enters, switches)
    return None


def _enter(graph: Graph, merge: Node) -> Node:
    return next(graph.maker(tensor) for tensor in merge.inputs if graph.maker(tensor).op == "Enter")


def _extract(graph: Graph, condition: Node, enters: list[Node], switches: dict[str, Node]) -> Loop:
    consumers = graph.consumers()
    shapes = static_shapes(graph, [enter.inputs[0] for enter in enters])
    step, bound, captured = Graph(producer=graph.producer), {}, {}
    carried, written, wanted = [], [], {"condition": condition.inputs[0]}

    def placeholder(name: str, outer: str) -> str:
        step.inputs[name] = step.add_placeholder(name, graph.dtype(outer), shapes[outer])
        return step.inputs[name]

    for enter in enters:
        outer = enter.inputs[0]
        merge = next((node for node, _ in consumers[enter.output()] if node.op == "Merge"), None)
        if merge is None:
            if (value := _weights(graph, outer)) is not None:
                bound[enter.output()] = step.add_constant(enter.name, value)
            else:
                bound[enter.output()] = placeholder(enter.name, outer)
                captured[bound[enter.output()]] = outer
            continue
        following = next(graph.maker(t).inputs[0] for t in merge.inputs if graph.maker(t).op == "NextIteration")
        switch = switches.get(merge.output())
        final = next((node.output() for node, _ in consumers[switch.output(0)]), None) if switch else None
        if (empty := graph.maker(graph.origin(outer))).op == EMPTY_ARRAY:
            write = graph.maker(graph.origin(following))
            if not switch or not final or write.op != ARRAY_WRITE or graph.origin(write.inputs[0]) != switch.output(1):
                raise unsupported(
                    graph, merge, "holds an array that its loop does not simply write once in each iteration"
                )
            wanted |= {f"{merge.name} index": write.inputs[1], f"{merge.name} value": write.inputs[2]}
            written.append(Written(empty.inputs[0], final, f"{merge.name} index", f"{merge.name} value"))
        else:
            bound[merge.output()] = current = placeholder(merge.name, outer)
            bound |= {switch.output(1): current} if switch else {}
            wanted[merge.name] = following
            carried.append(Carried(outer, final, current, merge.name))
    for node in graph.ancestors(wanted.values(), stop=bound.__contains__):
        if node in enters:
            raise unsupported(graph, node, "brings in an array that its loop both writes and reads")
    step.outputs = dict(zip(wanted, step.copy_from(graph, wanted.values(), bound), strict=True))
    name = condition.name.removesuffix("/LoopCond").removesuffix("/while")
    loop = Loop(name, condition.name, step, carried, written, captured)
    _settle_shapes(loop)
    return loop


def _weights(graph: Graph, tensor: str) -> object:
    return None if graph.dtype(tensor) == tf.string else constant_value(graph, tensor)


def _settle_shapes(loop: Loop) -> None:
    """A carried value has its initial shape only as far as the step keeps it."""
    step, changed = loop.step, True
    while changed:
        changed, shapes = False, static_shapes(step, [step.outputs[one.next] for one in loop.carried])
        for one in loop.carried:
            node = step.maker(one.current)
            before = node.attrs["shape"]
            node.attrs["shape"] = _common(before, shapes[step.outputs[one.next]])
            changed |= node.attrs["shape"] != before


def _common(before: tf.TensorShape, after: Shape) -> tf.TensorShape:
    """A size that TensorFlow cannot infer after a step is taken to be kept, as its loops demand by default."""
    if before.rank is None or after is None:
        return before
    if before.rank != len(after):
        return tf.TensorShape(None)
    return tf.TensorShape([old if new in (None, old) else None for old, new in zip(before, after, strict=True)])
