"""Read a GraphDef as one flat graph: calls are inlined, and `While` and `If` become TensorFlow 1 control flow.

TensorFlow does the same before it runs them. Later steps then meet only one form of loop and one form of branch.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import tensorflow as tf
from tensorflow.core.framework.function_pb2 import FunctionDef, FunctionDefLibrary
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.python.framework import op_def_registry

from onnx_rnn.core import limits
from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.malformed import refusing_malformed
from onnx_rnn.core.refusals import DamagedError
from onnx_rnn.from_tensorflow.graph.graph import Graph, Node, index_of, node_of
from onnx_rnn.from_tensorflow.graph.protos import read_node, recorded_shape
from onnx_rnn.from_tensorflow.graph.soundness import check_soundness

_CALLS = ("PartitionedCall", "StatefulPartitionedCall")
_LEGACY_PLACEHOLDERS = 21
"""The last GraphDef version that could not write a partly known shape."""
_LOOPS = ("While", "StatelessWhile")
_BRANCHES = ("If", "StatelessIf")


@refusing_malformed("The graph")
def read_graph(graph_def: GraphDef) -> Graph:
    """The top-level nodes, with calls not yet inlined."""
    graph = Graph()
    graph.nodes = {proto.name: read_node(proto) for proto in graph_def.node}
    if len(graph.nodes) != len(graph_def.node):
        raise DamagedError("The graph is damaged: two of its nodes have one name. Copy or export the model again.")
    shapes = [node.attrs["shape"] for node in graph.with_op("Placeholder")]
    # Freezing resets the version. A partly known shape proves that the graph is newer, whatever its version says.
    if graph_def.versions.producer <= _LEGACY_PLACEHOLDERS and all(shape.is_fully_defined() for shape in shapes):
        for node in graph.with_op("Placeholder"):
            if node.attrs["shape"].rank == 0:  # how those versions wrote an unknown shape
                node.attrs["shape"] = tf.TensorShape(None)
    for proto in graph_def.node:
        if proto.op == "Placeholder" and (attrs := graph.nodes[proto.name].attrs)["shape"].rank is None:
            attrs["shape"] = recorded_shape(proto)
    check_soundness(graph)
    return graph


@refusing_malformed("A function of the graph")
def inline_calls(graph: Graph, library: FunctionDefLibrary) -> None:
    """Expand every call in the graph, using the functions of a FunctionDefLibrary."""
    inliner = _Inliner(graph, {function.signature.name: function for function in library.function})
    for _ in range(limits.CALL_DEPTH):
        if not inliner.expand_one_level():
            check_soundness(graph)
            return
    raise RefusedError(f"The graph's functions nest more than {limits.CALL_DEPTH} deep. Export it without recursion.")


class _Inliner:
    def __init__(self, graph: Graph, functions: dict[str, FunctionDef]) -> None:
        self.graph = graph
        self.functions = functions

    def expand_one_level(self) -> bool:
        results: dict[str, str] = {}
        expanded = False
        for node in self.graph:
            if node.op in _CALLS or node.op in self.functions:
                outputs, done = self.call(node.attrs.get("f", node.op), node.name, node.inputs, node.controls)
            elif node.op in _LOOPS:
                outputs, done = self.loop(node)
            elif node.op in _BRANCHES:
                outputs, done = self.branch(node)
            elif node.op == "IdentityN":
                pairs = zip(node.inputs, node.attrs["T"], strict=True)
                outputs = [
                    self.identity(f"{node.name}/output", tensor, dtype, node.controls) for tensor, dtype in pairs
                ]
                done = [node_of(tensor) for tensor in outputs]
            else:
                continue
            results |= {node.output(index): tensor for index, tensor in enumerate(outputs)}
            node.become("NoOp", [])  # for whatever waited on the call
            node.controls = node.controls + done
            expanded = True
        self.graph.redirect(results)
        return expanded

    def identity(self, name: str, tensor: str, dtype: tf.DType, controls: Sequence[str] = ()) -> str:
        return self.graph.add(name, "Identity", [tensor], controls, T=dtype).output()

    def function(self, name: str) -> FunctionDef:
        if name not in self.functions:
            raise RefusedError(f"The graph calls the function '{name}', which is not in the file. Export it again.")
        return self.functions[name]

    def call(
        self, name: str, scope: str, arguments: Sequence[str], guards: Sequence[str]
    ) -> tuple[list[str], list[str]]:
        """Copy a function's body in. Returns its results, and the nodes that run for their side effects.

        Its first nodes wait for `guards`, which keeps them inside the loop or branch of the call.
        """
        function = self.function(name)
        if len(self.graph.nodes) + len(function.node_def) > limits.GRAPH_NODES:
            raise RefusedError(f"The graph expands past the limit of {limits.GRAPH_NODES:,} nodes. Export less of it.")
        bound = dict(zip((argument.name for argument in function.signature.input_arg), arguments, strict=True))
        protos = {proto.name: proto for proto in function.node_def}
        names = {local: self.graph.add(f"{scope}/{local}", "NoOp").name for local in protos}
        resolve = partial(self.resolve, bound, protos, names)
        for local, proto in protos.items():
            node = read_node(proto, resolve)
            node.name = names[local]
            node.controls = [names[before] if before in names else node_of(bound[before]) for before in node.controls]
            if all(name in bound or name.startswith("^") for name in proto.input):
                node.controls += guards
            self.graph.nodes[node.name] = node
        effects = [names[local] for local in sorted(function.control_ret.values())]
        results = [
            self.identity(
                f"{scope}/result", resolve(function.ret[out.name]), tf.as_dtype(out.type), [*guards, *effects]
            )
            for out in function.signature.output_arg
        ]
        return results, effects

    def resolve(self, bound: dict[str, str], protos: dict[str, NodeDef], names: dict[str, str], reference: str) -> str:
        """The flat name for a function's tensor, which it calls by an argument's name or "node:output_name:index"."""
        if reference in bound:
            return bound[reference]
        local, output_name, index = reference.split(":")
        proto, offset = protos[local], 0
        called = self.functions.get(proto.op)
        definition = called.signature if called else op_def_registry.get(proto.op)
        for output in definition.output_arg if definition else ():
            if output.name == output_name:
                break
            if output.number_attr:
                offset += proto.attr[output.number_attr].i
            else:
                offset += len(proto.attr[output.type_list_attr].list.type) if output.type_list_attr else 1
        return f"{names[local]}:{offset + int(index)}"

    def loop(self, node: Node) -> tuple[list[str], list[str]]:
        """Write a `While` as Enter, Merge, Switch, NextIteration and Exit nodes. Returns the same as `call`."""
        add, scope, dtypes = self.graph.add, node.name, node.attrs["T"]
        invariant = _passed_through(self.function(node.attrs["body"]))
        frame = {"frame_name": scope, "parallel_iterations": 1}
        entered = [
            add(
                f"{scope}/Enter", "Enter", [tensor], node.controls, T=dtype, is_constant=i in invariant, **frame
            ).output()
            for i, (tensor, dtype) in enumerate(zip(node.inputs, dtypes, strict=True))
        ]
        carried = [i for i in range(len(dtypes)) if i not in invariant]
        merges = {i: add(f"{scope}/Merge", "Merge", [entered[i]], T=dtypes[i], N=2) for i in carried}
        current = [merges[i].output() if i in merges else tensor for i, tensor in enumerate(entered)]
        (keep_going,), _ = self.call(node.attrs["cond"], f"{scope}/cond", current, [merges[carried[0]].name])
        condition = add(f"{scope}/LoopCond", "LoopCond", [keep_going]).output()
        outputs = [self.identity(f"{scope}/invariant", *pair) for pair in zip(node.inputs, dtypes, strict=True)]
        for i in carried:
            switch = add(f"{scope}/Switch", "Switch", [current[i], condition], T=dtypes[i])
            outputs[i] = add(f"{scope}/Exit", "Exit", [switch.output(0)], T=dtypes[i]).output()
            current[i] = self.identity(f"{scope}/Identity", switch.output(1), dtypes[i])
        results, _ = self.call(node.attrs["body"], f"{scope}/body", current, [node_of(current[carried[0]])])
        for i in carried:
            merges[i].inputs.append(add(f"{scope}/NextIteration", "NextIteration", [results[i]], T=dtypes[i]).output())
        return outputs, [node_of(outputs[carried[0]])]

    def branch(self, node: Node) -> tuple[list[str], list[str]]:
        """Write an `If` as Switch and Merge nodes. Returns the same as `call`."""
        add, scope = self.graph.add, node.name
        condition, *arguments = node.inputs
        if node.attrs["Tcond"] != tf.bool:
            condition = add(f"{scope}/Cast", "Cast", [condition], SrcT=node.attrs["Tcond"], DstT=tf.bool).output()
        pivot, *switches = (
            add(f"{scope}/Switch", "Switch", [tensor, condition], node.controls, T=dtype)
            for tensor, dtype in zip([condition, *arguments], [tf.bool, *node.attrs["Tin"]], strict=True)
        )
        sides = []
        for taken, side in enumerate(("else", "then")):
            guard = self.identity(f"{scope}/{side}/pivot", pivot.output(taken), tf.bool)
            inputs = [switch.output(taken) for switch in switches]
            results, effects = self.call(node.attrs[f"{side}_branch"], f"{scope}/{side}", inputs, [node_of(guard)])
            sides.append([*results, self.identity(f"{scope}/{side}/done", guard, tf.bool, effects)])
        *outputs, done = (
            add(f"{scope}/Merge", "Merge", pair, T=dtype, N=2).output()
            for *pair, dtype in zip(*sides, [*node.attrs["Tout"], tf.bool], strict=True)
        )
        return outputs, [node_of(done)]


def _passed_through(body: FunctionDef) -> set[int]:
    """The positions at which a loop's body returns its argument unchanged."""
    identities = {f"{proto.name}:output:0": proto.input[0] for proto in body.node_def if proto.op == "Identity"}
    found = set()
    for position, (argument, result) in enumerate(
        zip(body.signature.input_arg, body.signature.output_arg, strict=True)
    ):
        reference = body.ret[result.name]
        for _ in identities:  # bounded, in case a damaged file has a cycle
            if reference not in identities:
                break
            reference = identities[reference]
        if reference == argument.name:
            found.add(position)
    return found


def splice(
    graph: Graph, scope: str, build: Callable[..., object], inputs: Sequence[str], ranks: Sequence[int | None] = ()
) -> list[str]:
    """Call `build`, a function of TensorFlow tensors, on `inputs`, and add the ops that it makes to the graph.

    Returns the tensors that `build` returns. Give `ranks` if it needs to know how many axes each input has.
    """
    piece = _traced(build, [graph.dtype(tensor) for tensor in inputs], ranks)
    bound = dict(zip(piece.inputs.values(), inputs, strict=True))
    nodes = [node for node in piece.ancestors(piece.outputs.values(), controls=True) if node.output() not in bound]
    names = {node.name: graph.add(f"{scope}/{node.name}", "NoOp").name for node in nodes}

    def moved(tensor: str) -> str:
        return bound.get(tensor) or f"{names[node_of(tensor)]}:{index_of(tensor)}"

    # Inside a loop or a branch, an op with no inputs must be tied to one that is there.
    anchors = [graph.add(f"{scope}/anchor", "Identity", inputs[:1], T=graph.dtype(inputs[0])).name] if inputs else []
    for node in nodes:
        node.name, node.inputs = names[node.name], [moved(tensor) for tensor in node.inputs]
        node.controls = [names[name] for name in node.controls] or ([] if node.inputs else list(anchors))
        if node.op == "Enter":
            node.attrs["frame_name"] = f"{anchors[0]}/{node.attrs['frame_name']}"
        graph.nodes[node.name] = node
    return [moved(tensor) for tensor in piece.outputs.values()]


def _traced(build: Callable[..., object], dtypes: Sequence[tf.DType], ranks: Sequence[int | None]) -> Graph:
    shapes = [None if rank is None else [None] * rank for rank in ranks] or [None] * len(dtypes)
    with tf.Graph().as_default() as scratch:
        arguments = [tf.compat.v1.placeholder(dtype, shape) for dtype, shape in zip(dtypes, shapes, strict=True)]
        results = [tf.identity(result) for result in tf.nest.flatten(build(*arguments))]
    graph_def = scratch.as_graph_def()
    piece = read_graph(graph_def)
    piece.inputs = {argument.name: argument.name for argument in arguments}
    piece.outputs = {str(position): result.name for position, result in enumerate(results)}
    inline_calls(piece, graph_def.library)
    return piece
