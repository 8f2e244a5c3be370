"""Translate between TensorFlow's protos and our nodes. Nothing here runs an op."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.attr_value_pb2 import AttrValue
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.core.framework.tensor_pb2 import TensorProto
from tensorflow.python.framework import op_def_registry

from onnx_rnn.core import limits
from onnx_rnn.core.array import Array
from onnx_rnn.core.errors import brief
from onnx_rnn.core.refusals import DamagedError
from onnx_rnn.from_tensorflow.graph.graph import (
    CHOICE,
    GATHER_TREE,
    LOOKUP,
    Node,
    TensorType,
    as_tensor,
    index_of,
    node_of,
)

_BULKY_BYTES = 1 << 20


def read_node(proto: NodeDef, tensor_name: Callable[[str], str] = as_tensor) -> Node:
    """Read a node, with defaults for the attributes that it leaves out. Its device and private attributes go."""
    node = Node(proto.name, proto.op)
    for name in proto.input:
        if name.startswith("^"):
            node.controls.append(name[1:])
        else:
            node.inputs.append(tensor_name(name))
    if proto.op == "Const":
        node.attrs["dtype"] = tf.as_dtype(proto.attr["dtype"].type)
        node.value = _read_array(proto.name, proto.attr["value"].tensor)
        if proto.attr["value"].tensor.dtype != proto.attr["dtype"].type:
            raise DamagedError(f"The constant '{proto.name}' is damaged: it states two types. Copy the file again.")
        return node
    # The first version of this op had three inputs, and filled its beams in another way.
    if proto.op in ("GatherTree", "Addons>GatherTree") and len(node.inputs) == 4:
        node.op, node.output_types = GATHER_TREE, (TensorType(tf.int32, (None, None, None)),)
    if definition := op_def_registry.get(proto.op):
        for attribute in definition.attr:
            if attribute.name in proto.attr:
                node.attrs[attribute.name] = _read_attribute(attribute.type, proto.attr[attribute.name])
            elif attribute.HasField("default_value"):
                node.attrs[attribute.name] = _read_attribute(attribute.type, attribute.default_value)
    return node


def recorded_shape(proto: NodeDef) -> tf.TensorShape:
    """The shape of the node's first output, as TensorFlow noted it when it wrote the graph. It may be unknown."""
    shapes = proto.attr["_output_shapes"].list.shape if "_output_shapes" in proto.attr else ()
    return tf.TensorShape(shapes[0] if shapes else None)


def _read_array(name: str, tensor: TensorProto) -> Array:
    # A proto can repeat one value over any shape, so look at the shape before filling it.
    shape = [dimension.size for dimension in tensor.tensor_shape.dim]
    limits.check_array(f"The constant '{name}'", math.prod(shape) * tf.as_dtype(tensor.dtype).size, tensor.ByteSize())
    try:
        if tensor.ByteSize() < 100 and math.prod(shape) > _BULKY_BYTES and not tensor.tensor_content:
            listed = [len(values) for field, values in tensor.ListFields() if field.name.endswith("_val")]
            if sum(listed) <= 1:  # a view takes no memory, however many such constants there are
                single = type(tensor).FromString(tensor.SerializeToString())
                single.ClearField("tensor_shape")
                return np.broadcast_to(tf.make_ndarray(single), shape)
        array: Array = tf.make_ndarray(tensor)
    except (TypeError, ValueError) as error:
        raise DamagedError(f"The constant '{name}' is damaged ({brief(error)}). Copy the file again.") from error
    return array


_READERS: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "string": ("s", lambda text: text.decode(errors="surrogateescape")),
    "int": ("i", int),
    "float": ("f", float),
    "bool": ("b", bool),
    "type": ("type", tf.as_dtype),
    "shape": ("shape", tf.TensorShape),
    "func": ("func", lambda function: function.name),
}


def _read_attribute(kind: str, value: AttrValue) -> object:
    element = kind.removeprefix("list(").removesuffix(")")
    if element not in _READERS:
        return value
    field, read = _READERS[element]
    return read(getattr(value, field)) if element == kind else [read(item) for item in getattr(value.list, field)]


def _write_attribute(kind: str, value: Any) -> AttrValue:
    element = kind.removeprefix("list(").removesuffix(")")
    if element not in _READERS:
        return value

    def write(item: Any) -> Any:
        if element == "string":
            return item.encode(errors="surrogateescape")
        if element == "type":
            return item.as_datatype_enum
        return item.as_proto() if element == "shape" else item

    field = _READERS[element][0]
    if element == kind:
        return AttrValue(**{field: write(value)})
    return AttrValue(list={field: [write(item) for item in value]})


def is_bulky(node: Node, limit: int = _BULKY_BYTES) -> bool:
    """Whether a constant is better kept out of protos, which copy it and cannot exceed 2 GB."""
    return node.op == "Const" and node.value.nbytes > limit and not node.controls


def placeholder_name(tensor: str) -> str:
    """What `write_graph` calls the placeholder that replaces an output of a stand-in."""
    return f"{node_of(tensor)}/__output_{index_of(tensor)}"


def write_graph(nodes: Iterable[Node], producer: int, fed: Collection[str] = ()) -> GraphDef:
    """A GraphDef in which the constants named in `fed`, and the outputs of stand-ins, are placeholders."""
    graph_def = tf.compat.v1.GraphDef(versions={"producer": producer})
    nodes = [part for node in nodes for part in (_with_own_table(node) if node.op == LOOKUP and node.value else [node])]
    stand_ins = {node.name for node in nodes if node.output_types is not None}

    def add(name: str, op: str, attrs: dict[str, object]) -> NodeDef:
        proto = graph_def.node.add(name=name, op=op)
        for attribute in op_def_registry.get(op).attr:
            if attribute.name in attrs:
                proto.attr[attribute.name].CopyFrom(_write_attribute(attribute.type, attrs[attribute.name]))
        return proto

    for node in nodes:
        if node.output_types is not None:
            for index, output in enumerate(node.output_types):
                attrs = {"dtype": output.dtype, "shape": tf.TensorShape(output.shape)}
                add(placeholder_name(node.output(index)), "Placeholder", attrs)
        elif node.name in fed:
            add(node.name, "Placeholder", {"dtype": node.attrs["dtype"], "shape": tf.TensorShape(node.value.shape)})
        else:
            if node.op == CHOICE:  # for its shape only
                node = Node(node.name, "Merge", node.inputs[1:], {"T": node.attrs["T"], "N": 2})
            proto = add(node.name, node.op, node.attrs)
            proto.input.extend(placeholder_name(name) if node_of(name) in stand_ins else name for name in node.inputs)
            proto.input.extend(f"^{name}" for name in dict.fromkeys(node.controls))
            if node.op == "Const":
                proto.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(node.value, node.attrs["dtype"]))
    return graph_def


def _with_own_table(lookup: Node) -> list[Node]:
    """TensorFlow's own ops for a lookup, with a table that is filled each time. So no session needs initializing."""
    name, types = lookup.name, lookup.attrs
    queries, keys, values, default, table, found, shape = (
        f"{name}/{part}" for part in ("queries", "keys", "values", "default", "table", "found", "shape")
    )
    constants = [Node(f"{name}/{part}", "Const", controls=[queries]) for part in vars(lookup.value)]
    for node, array in zip(constants, vars(lookup.value).values(), strict=True):
        node.become_constant(array)
    return [
        Node(queries, "Identity", lookup.inputs, {"T": types["Tin"]}, lookup.controls),
        *constants,
        Node(table, "AnonymousHashTable", [], {"key_dtype": types["Tin"], "value_dtype": types["Tout"]}, [queries]),
        Node(f"{name}/fill", "LookupTableImportV2", [table, keys, values], types),
        Node(found, LOOKUP, [table, queries, default], types, [f"{name}/fill"]),
        Node(shape, "Shape", [queries], {"T": types["Tin"], "out_type": tf.int32}),
        Node(name, "Reshape", [found, shape], {"T": types["Tout"], "Tshape": tf.int32}),  # for static shapes
    ]


def import_graph(graph_def: GraphDef) -> tf.Graph:
    """A tf.Graph of the nodes, with TensorFlow's static shapes."""
    with tf.Graph().as_default() as graph:
        tf.graph_util.import_graph_def(graph_def, name="")
    return graph
