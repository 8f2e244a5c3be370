"""Infer each value's shape in terms of the inputs' free sizes, such as [batch * time, 40].

ONNX's own inference loses track of a free size once it passes through shape arithmetic. So this also follows the
contents of the small integer tensors that describe shapes.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import mul
from typing import NamedTuple

import numpy as np
import onnx
import onnx_ir as ir

from onnx_rnn.core.array import Array
from onnx_rnn.onnx_graph.builder import constant_of, standalone_proto, subgraphs
from onnx_rnn.onnx_graph.masks import LENGTHS, MOVES
from onnx_rnn.onnx_graph.scan import state_count
from onnx_rnn.onnx_graph.sites import RECURRENCE, Site
from onnx_rnn.onnx_graph.views import reversal_by

TRUSTED_SHAPE = "trusted shape"
"""In the `meta` of an input whose declared shape may give one name to sizes that differ: the shape to go by."""
TO_THE_END = 10**9
"""What tf2onnx writes as the end of a slice that has none."""
_INTEGERS = (ir.DataType.INT32, ir.DataType.INT64)
_LONGEST_SHAPE = 16


@dataclass(frozen=True)
class Size:
    """A number times some free sizes. Equal Sizes are equal on every input; unequal ones may still coincide."""

    factor: int
    symbols: tuple[str, ...] = ()

    @property
    def fixed(self) -> int | None:
        return None if self.symbols else self.factor

    @property
    def declared(self) -> int | str | None:
        """The size as a dimension of an ONNX shape: a number, or the name of one free size. Otherwise None."""
        return self.symbols[0] if self.factor == len(self.symbols) == 1 else self.fixed

    def __mul__(self, other: Size) -> Size:
        return Size(self.factor * other.factor, tuple(sorted(self.symbols + other.symbols)))

    def over(self, other: Size) -> Size | None:
        """This size divided by the other, or None if that is not known to be a whole number."""
        ours, theirs = Counter(self.symbols), Counter(other.symbols)
        if other.factor <= 0 or self.factor % other.factor or theirs - ours:
            return None
        return Size(self.factor // other.factor, tuple(sorted((ours - theirs).elements())))


ONE = Size(1)
Shape = tuple[Size, ...]


def product(sizes: Iterable[Size]) -> Size:
    return reduce(mul, sizes, ONE)


@dataclass(frozen=True)
class Facts:
    dtype: ir.DataType | None = None
    shape: Shape | None = None
    content: Array | None = None
    """For a small integer tensor whose elements are known, an array of their Sizes."""


class Sizes:
    """Infers facts about a graph's values on demand.

    Answers are cached, so a value must keep its meaning: replace nodes, and do not change them.
    """

    def __init__(self, graph: ir.Graph) -> None:
        self.opset = graph.opset_imports[""]
        self._facts: dict[ir.Value, Facts] = {}
        self._named: dict[str, Size] = {}
        self._unknowns = 0
        self.input_symbols: set[str] = set()
        for value in graph.inputs:
            assert value.shape is not None
            shape = tuple(map(self._of_input, value.meta.get(TRUSTED_SHAPE, value.shape)))
            self._facts[value] = Facts(value.dtype, shape)
            self.input_symbols |= set(product(shape).symbols)

    def shape(self, value: ir.Value | None) -> Shape | None:
        return self.facts(value).shape

    def rank(self, value: ir.Value | None) -> int | None:
        shape = self.shape(value)
        return None if shape is None else len(shape)

    def facts(self, value: ir.Value | None) -> Facts:
        if value is None:
            return Facts()
        pending = [value]
        while pending:  # not by recursion, since a graph may be thousands of nodes deep
            current = pending.pop()
            if current in self._facts:
                continue
            if (node := current.producer()) is None:
                self._facts[current] = self._of_constant(current)
            elif missing := [item for item in node.inputs if item is not None and item not in self._facts]:
                pending += [current, *missing]
            else:
                self._facts.update(zip(node.outputs, self._of_node(node), strict=True))
        return self._facts[value]

    def inherit(self, new: ir.Value, old: ir.Value) -> None:
        """Record that `new` has the same type and shape as `old`."""
        self._facts[new] = self.facts(old)

    def assume(self, value: ir.Value, facts: Facts) -> None:
        """Record what cannot be inferred, such as the shape of a body's input. Its readers must not be known yet."""
        self._facts[value] = facts

    def _of_input(self, size: int | ir.SymbolicDim) -> Size:
        """Another converter may give a free size no name, or -1. Two such sizes need not be equal."""
        if isinstance(size, int):
            return Size(size) if size >= 0 else self._unknown()
        return Size(1, (str(size.value),)) if size.value else self._unknown()

    def _unknown(self) -> Size:
        self._unknowns += 1
        return Size(1, (f"?{self._unknowns}",))

    def _of_constant(self, value: ir.Value) -> Facts:
        if (tensor := value.const_value) is None:
            return self._declared(value)
        is_shape = tensor.dtype in _INTEGERS and len(tensor.shape) < 2 and tensor.size <= _LONGEST_SHAPE
        content = _array([Size(int(n)) for n in tensor.numpy().flat], tensor.shape.numpy()) if is_shape else None
        return Facts(tensor.dtype, tuple(map(Size, tensor.shape.numpy())), content)

    def _declared(self, value: ir.Value) -> Facts:
        if value.shape is None:
            return Facts(value.dtype)
        return Facts(
            value.dtype, tuple(Size(s) if isinstance(s, int) and s >= 0 else self._unknown() for s in value.shape)
        )

    def _of_node(self, node: ir.Node) -> list[Facts]:
        given = [self.facts(value) for value in node.inputs]
        if own := _of_own_node(node, given):
            return own
        if subgraphs(node):
            return [self._declared(value) for value in node.outputs]
        found = self._ask_onnx(node, given)
        if node.op_type == "Split" and (parts := _of_even_split(node, given)):
            return parts
        shape = self._known_shape(node, given, found[0].shape)
        shape = found[0].shape if shape is None else shape
        content = _content(node, given) if found[0].dtype in _INTEGERS else None
        if content is not None:
            shape = tuple(map(Size, content.shape))
        return [Facts(found[0].dtype, shape, content), *found[1:]]

    def _ask_onnx(self, node: ir.Node, given: Sequence[Facts]) -> list[Facts]:
        proto = standalone_proto(node)
        types, data = {}, {}
        for name, value, facts in zip(proto.input, node.inputs, given, strict=True):
            if name:
                sizes = None if facts.shape is None else [self._spelled(size) for size in facts.shape]
                types[name] = onnx.helper.make_tensor_type_proto(facts.dtype or 0, sizes)
                if value and (tensor := value.const_value) is not None and tensor.size <= _LONGEST_SHAPE:
                    data[name] = onnx.numpy_helper.from_array(tensor.numpy())
        try:
            schema = onnx.defs.get_schema(node.op_type, self.opset)
            opsets = [onnx.helper.make_opsetid("", self.opset)]
            found = onnx.shape_inference.infer_node_outputs(schema, proto, types, data, opset_imports=opsets)
        except (onnx.defs.SchemaError, onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError):
            found = {}  # the check of the finished model reports a node that is really wrong
        return [
            self._read(found[name].tensor_type) if name in found else Facts(value.dtype)
            for name, value in zip(proto.output, node.outputs, strict=True)
        ]

    def _spelled(self, size: Size) -> int | str:
        if size.fixed is not None:
            return size.fixed
        self._named[repr(size)] = size
        return repr(size)

    def _read(self, tensor: onnx.TypeProto.Tensor) -> Facts:
        shape = tuple(
            Size(size.dim_value) if size.HasField("dim_value") else self._named.get(size.dim_param) or self._unknown()
            for size in tensor.shape.dim
        )
        return Facts(ir.DataType(tensor.elem_type) or None, shape if tensor.HasField("shape") else None)

    def _known_shape(self, node: ir.Node, given: Sequence[Facts], found: Shape | None) -> Shape | None:
        """The output's shape, for the ops at which ONNX's inference (`found`) loses track of a free size."""
        op, first = node.op_type, given[0].shape if given else None
        if op == "Reshape" and not node.attributes.get_int("allowzero"):
            return self._reshaped(first, given[1])
        if op == "ConstantOfShape" and given[0].content is not None:
            return tuple(given[0].content)
        if op == "Range":
            return _range_shape(given)
        if first is None:
            return None
        if op == "Expand":
            return self._expanded(first, given[1].content)
        if op == "Tile" and given[1].content is not None and len(first) == len(given[1].content):
            return tuple(map(mul, first, given[1].content))
        if op == "Slice":
            return first if reversal_by(node) else _sliced_shape(node, first, found)
        return _windowed_shape(first, windows_of(node, given), found)

    def _expanded(self, before: Shape, target: Array | None) -> Shape | None:
        if target is None or len(before) > len(target):
            return None
        pairs = zip((ONE,) * (len(target) - len(before)) + before, target, strict=True)
        return tuple(b if a in (ONE, b) else a if b == ONE else self._unknown() for a, b in pairs)

    def _reshaped(self, before: Shape | None, target: Facts) -> Shape | None:
        if target.content is None:
            rank = target.shape[0].fixed if target.shape else None
            return None if rank is None else tuple(self._unknown() for _ in range(rank))
        sizes = [
            size if size != Size(0) else before[axis] if before and axis < len(before) else self._unknown()
            for axis, size in enumerate(target.content)
        ]
        if any(size.symbols and size.factor < 0 for size in sizes):
            return tuple(self._unknown() for _ in sizes)
        rest = None if before is None else product(before).over(product(s for s in sizes if s != Size(-1)))
        return tuple(rest or self._unknown() if size == Size(-1) else size for size in sizes)


def _of_own_node(node: ir.Node, given: Sequence[Facts]) -> list[Facts] | None:
    """The facts for a stand-in, a temporary op of `masks.py` or a Scan of `scan.py`. None for any other node."""
    if node.op_type == LENGTHS:
        return [Facts(ir.DataType.INT32, given[0].shape and given[0].shape[1:])]
    if node.op_type in MOVES:
        return [Facts(given[0].dtype, given[0].shape)]
    if node.op_type == RECURRENCE and (steps := given[0].shape):
        states = [(steps[1], Size(size)) for size in Site(node).recurrence.cell.state_sizes]
        return [Facts(given[0].dtype, shape) for shape in ((steps[0], *states[0]), *states)]
    if node.op_type == "Scan" and "recurrences" in node.meta and (steps := given[state_count(node)].shape):
        states = [(steps[1], Size(size)) for size in node.meta["recurrences"][0].cell.state_sizes]
        return [Facts(ir.DataType.FLOAT, shape) for shape in (*states, (steps[0], *states[0]))]
    return None


def _of_even_split(node: ir.Node, given: Sequence[Facts]) -> list[Facts] | None:
    whole, count = given[0], len(node.outputs)
    if len(given) > 1 or not whole.shape:
        return None
    axis = node.attributes.get_int("axis", 0) % len(whole.shape)
    if not (part := whole.shape[axis].over(Size(count))):
        return None
    contents = [None] * count if whole.content is None else np.split(whole.content, count, axis)
    return [Facts(whole.dtype, (*whole.shape[:axis], part, *whole.shape[axis + 1 :]), item) for item in contents]


def _sliced_shape(node: ir.Node, before: Shape, found: Shape | None) -> Shape | None:
    """ONNX's answer, with the input's size on each axis that the Slice names but takes whole."""
    bounds = [constant_of(value) for value in node.inputs[1:]]
    if not found or len(bounds) < 3 or any(array is None for array in bounds):
        return None
    listed = zip(*(np.ravel(array).tolist() for array in bounds if array is not None), strict=True)
    whole = {
        axis % len(before)
        for start, end, axis, *step in listed
        if not start and end >= TO_THE_END and step in ([], [1])
    }
    return tuple(before[axis] if axis in whole else size for axis, size in enumerate(found))


def _range_shape(given: Sequence[Facts]) -> Shape | None:
    if any(facts.content is None for facts in given):
        return None
    start, limit, step = (np.asarray(facts.content).item() for facts in given)
    return (limit,) if (start, step) == (Size(0), ONE) and limit.factor > 0 else None


class Window(NamedTuple):
    """How a convolution or a pooling moves along one axis. `before` and `after` are its padding."""

    before: int
    after: int
    reach: int
    """The distance from the first position in the window to the last."""
    stride: int


def _windowed_shape(before: Shape, windows: list[Window] | None, found: Shape | None) -> Shape | None:
    """ONNX's answer for a convolution or a pooling, with the input's size on each axis whose length is kept."""
    if not found or not windows:
        return None
    kept = [window.stride == 1 and window.before + window.after == window.reach for window in windows]
    return (*found[:2], *(a if same else b for a, b, same in zip(before[2:], found[2:], kept, strict=True)))


def convolution_windows(node: ir.Node, kernel: Shape | None) -> list[Window] | None:
    """The window along each spatial axis. None if the kernel's shape is not fixed."""
    if kernel is None or product(kernel).symbols:
        return None
    count, mode = len(kernel) - 2, node.attributes.get_string("auto_pad", "NOTSET")
    dilations, strides = (node.attributes.get_ints(name, [1] * count) for name in ("dilations", "strides"))
    reaches = [(size.factor - 1) * dilation for size, dilation in zip(kernel[2:], dilations, strict=True)]
    pads = list(node.attributes.get_ints("pads", [0] * 2 * count))
    if mode.startswith("SAME"):
        halves = [reach // 2 for reach in reaches], [reach - reach // 2 for reach in reaches]
        pads = [*halves[0], *halves[1]] if mode == "SAME_UPPER" else [*halves[1], *halves[0]]
    return [Window(*window) for window in zip(pads[:count], pads[count:], reaches, strides, strict=True)]


def windows_of(node: ir.Node, given: Sequence[Facts]) -> list[Window] | None:
    if node.op_type in ("MaxPool", "AveragePool"):
        return convolution_windows(node, (ONE, ONE, *map(Size, node.attributes["kernel_shape"].as_ints())))
    return convolution_windows(node, given[1].shape) if node.op_type == "Conv" else None


def _array(sizes: Sequence[Size], shape: Sequence[int]) -> Array:
    return np.array(sizes, object).reshape(shape)


def _content(node: ir.Node, given: Sequence[Facts]) -> Array | None:
    """The elements of the node's output as Sizes, if they follow from what is known of its inputs."""
    if node.op_type == "Shape" and (shape := given[0].shape) is not None:
        return np.array(shape[node.attributes.get_int("start", 0) : node.attributes.get_int("end")], object)
    contents = [facts.content for facts in given if facts.content is not None]
    if not contents or len(contents) < len(given):
        return None
    if node.op_type in ("Gather", "Slice"):
        return _selected_content(node, contents[0])
    if node.op_type in ("Max", "Mul", "ReduceProd"):
        return _computed_content(node, contents)
    return _moved_content(node.op_type, contents)


def _selected_content(node: ir.Node, vector: Array) -> Array | None:
    rest = [array for value in node.inputs[1:] if (array := constant_of(value)) is not None]
    if len(rest) < len(node.inputs) - 1 or vector.ndim != 1:
        return None
    if node.op_type == "Gather":
        is_in_range = ((-len(vector) <= rest[0]) & (rest[0] < len(vector))).all()
        return np.asarray(vector[rest[0]], object) if is_in_range else None
    is_plain = rest[0].size == 1 and (len(rest) < 4 or rest[3].item() == 1)
    return vector[rest[0].item() : rest[1].item()] if is_plain else None


def _computed_content(node: ir.Node, contents: Sequence[Array]) -> Array | None:
    op, first = node.op_type, contents[0]
    if op == "Max" and all(np.array_equal(first, other) for other in contents):
        return first
    if op == "Mul" and (first.shape == contents[1].shape or 1 in (first.size, contents[1].size)):
        return np.asarray(first * contents[1], object)
    if op == "ReduceProd" and first.ndim == 1 and not node.attributes.get_int("noop_with_empty_axes"):
        return _array([product(first)], [1] * node.attributes.get_int("keepdims", 1))
    return None


def _moved_content(op: str, contents: Sequence[Array]) -> Array | None:
    first = contents[0]
    if op == "Identity" or (op == "Cast" and all(abs(size.factor) < 2**31 for size in first.flat)):
        return first
    if op == "Concat":
        return np.concatenate(contents)
    if op == "Unsqueeze" and first.ndim == 0 and contents[1].size == 1:
        return first.reshape(1)
    if op == "Squeeze" and first.shape == (1,):
        return first.reshape(())
    return None
