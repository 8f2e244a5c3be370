"""Compute on rare integer types in int64, between casts. ONNX Runtime has few kernels for them."""

from __future__ import annotations

import tensorflow as tf
from tensorflow.python.framework import op_def_registry

from onnx_rnn.from_tensorflow.graph.allowed import unsupported
from onnx_rnn.from_tensorflow.graph.graph import Graph, Node

_FOR_ANY_TYPE = """
    BroadcastTo Concat ConcatV2 DynamicPartition DynamicStitch EnsureShape ExpandDims Fill GatherNd Identity OnesLike
    Pack ParallelDynamicStitch Rank Reshape ReverseSequence ReverseV2 Shape Size Slice Split SplitV Squeeze
    StridedSlice TensorScatterUpdate Tile Transpose Unpack ZerosLike
""".split()  # noqa: SIM905
_FOR_FLOATS = """
    Conv2D Conv2DBackpropInput DepthToSpace MaxPool MaxPoolV2 ResizeNearestNeighbor SpaceToDepth
""".split()  # noqa: SIM905
_FOR_UNSIGNED = "Div FloorDiv FloorMod Greater GreaterEqual Less LessEqual Maximum Minimum Mod TruncateDiv"
_ORDERING = ("ArgMax", "ArgMin", "Max", "Mean", "Min", "TopKV2")
_NOT_FOR_BOOLEANS = ("ArgMax", "ArgMin", "PadV2")


def widen_integers(graph: Graph) -> None:
    replacements = {}
    for node in graph:
        if node.output_types is None and (wide := _type_to_compute_in(graph, node)):
            replacements.update(_between_casts(graph, node, wide))
    if replacements:
        graph.redirect(replacements)
        graph.prune()


def holds_small_numbers(graph: Graph, tensor: str, bits: int) -> bool:
    """Whether the tensor has at most that many bits, or is only a cast of one that has."""
    source = graph.origin(tensor)
    narrow = graph.maker(source).attrs["SrcT"] if graph.maker(source).op == "Cast" else graph.dtype(source)
    return bool(not narrow.is_floating and 8 * narrow.size <= bits)


def _type_to_compute_in(graph: Graph, node: Node) -> tf.DType | None:
    """None if the op's own type will do."""
    dtype = node.attrs.get("T")
    if not isinstance(dtype, tf.DType) or not (dtype.is_integer or dtype.is_bool) or node.op in _FOR_ANY_TYPE:
        return None
    if node.op in _FOR_FLOATS and (node.op, dtype) != ("ResizeNearestNeighbor", tf.int32):
        if node.op.startswith("Conv") or not holds_small_numbers(graph, node.inputs[0], 16):
            raise unsupported(graph, node, f"works on {dtype.name}, which ONNX Runtime could compute only as floats")
        return tf.float32
    if dtype == tf.uint64 and node.op in _ORDERING:
        raise unsupported(graph, node, "works on uint64, for which ONNX Runtime lacks it")
    if dtype.is_bool:
        return tf.int64 if node.op in _NOT_FOR_BOOLEANS else None
    # Where order plays no part, uint64 gives the same bits as int64.
    is_native = dtype in (tf.int32, tf.int64) or (dtype in (tf.uint32, tf.uint64) and node.op in _FOR_UNSIGNED.split())
    return None if is_native else tf.int64


def _between_casts(graph: Graph, node: Node, wide: tf.DType) -> dict[str, str]:
    """Add a copy of the op that works on `wide`. Returns the tensors that replace the op's outputs."""
    definition, narrow = op_def_registry.get(node.op), node.attrs["T"]

    def cast(tensor: str, source: tf.DType, target: tf.DType) -> str:
        return graph.add(f"{node.name}/Cast", "Cast", [tensor], SrcT=source, DstT=target).output()

    is_of_type = [a.type_attr == "T" for a in definition.input_arg for _ in range(node.attrs.get(a.number_attr, 1))]
    inputs = [cast(x, narrow, wide) if widens else x for x, widens in zip(node.inputs, is_of_type, strict=True)]
    copy = graph.maker(graph.add_like(node, inputs, T=wide))
    return {
        old: cast(new, wide, narrow) if argument.type_attr == "T" else new
        for old, new, argument in zip(node.outputs(), copy.outputs(), definition.output_arg, strict=True)
    }
