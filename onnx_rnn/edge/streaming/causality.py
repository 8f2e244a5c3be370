"""Show that a graph can be fed in chunks, by following time through it. An op that is not known to allow it refuses."""

from __future__ import annotations

import re
from collections.abc import Collection
from enum import Enum, auto

import onnx_ir as ir

from onnx_rnn.core.errors import RefusedError
from onnx_rnn.onnx_file.metadata import TIME
from onnx_rnn.onnx_graph.builder import constant_of, subgraphs
from onnx_rnn.onnx_graph.masks import LENGTHS, MOVES
from onnx_rnn.onnx_graph.passes.idle import position_of
from onnx_rnn.onnx_graph.passes.reshapes import VIEWS
from onnx_rnn.onnx_graph.passes.rules import RECURRENT, axes_of, index_of, made_by, mixed_axes, operand, optional
from onnx_rnn.onnx_graph.sizes import ONE, Size, Sizes, convolution_windows, product

_T = Size(1, (TIME,))
_WHOLE = "reads later steps, or the whole sequence at once"
_POSITION = "depends on the length of the sequence, or on the position in it"
_INNER_SCOPES = r"(/(Stateful)?PartitionedCall(_\d+)?|/separable_conv2d(?=/depthwise$))(?=/)"
"""What Keras puts between the name of a convolution layer and its op."""


class Kind(Enum):
    """How a value for a chunk relates to the same value for the whole sequence."""

    FIXED = auto()
    """It is the same."""
    STEPS = auto()
    """It is the chunk's share of it."""
    FINAL = auto()
    """It is that of the sequence so far."""
    COUNT = auto()
    """It holds the length of the chunk."""


class Causality:
    def __init__(self, graph: ir.Graph, sizes: Sizes) -> None:
        self.sizes = sizes
        self.kinds = {value: Kind.STEPS for value in graph.inputs if self.time_axis(value) is not None}
        self._outer: dict[ir.Value, Size] = {}  # where time shares its axis: the factor that varies more slowly
        graph.sort()
        for node in graph:
            try:
                kind = self._kind_of(node)
            except RefusedError as error:
                raise _refusal_of_layer_behind(node) or self._refusal_of_flattening(node) or error from None
            for value in node.outputs:
                is_sequence = kind is Kind.STEPS and self.time_axis(value) is not None
                if kind is Kind.STEPS and not is_sequence and not self.is_layer(node):
                    raise refusal(node, "changes the number of steps, or hides which axis is time")
                self.kinds[value] = Kind.FINAL if kind is Kind.STEPS and not is_sequence else kind
                if is_sequence and value not in self._outer:
                    self._outer[value] = next((self._outer[v] for v in node.inputs if v in self._outer), ONE)
        for value in graph.outputs:
            is_folded = self.kind(value) is Kind.STEPS and _T not in (sizes.shape(value) or ())
            if (last := value.producer()) and (is_folded or self.kind(value) is Kind.COUNT):
                raise refusal(self._folding(value) or last, "gives an output in which time has no axis of its own")

    def kind(self, value: ir.Value | None) -> Kind:
        return self.kinds.get(value, Kind.FIXED) if value else Kind.FIXED

    def time_axis(self, value: ir.Value | None) -> int | None:
        axes = [axis for axis, size in enumerate(self.sizes.shape(value) or ()) if TIME in size.symbols]
        return axes[0] if len(axes) == 1 else None

    def is_layer(self, node: ir.Node) -> bool:
        """A recurrence that runs along the stream. One inside TimeDistributed runs along another axis."""
        if "recurrences" not in node.meta:
            return False
        x = node.inputs[0 if node.op_type in RECURRENT else 2]
        return self.kind(x) is Kind.STEPS and self.time_axis(x) == 0

    def _refusal_of_flattening(self, node: ir.Node) -> RefusedError | None:
        """A Flatten harms nothing until a later layer reads the result, but it is the cause."""
        value = next(iter(node.inputs), None)
        cause = self._folding(value) if self.time_axis(value) else None
        return refusal(cause, "flattens the steps and another axis into one") if cause else None

    def _folding(self, value: ir.Value | None) -> ir.Node | None:
        """The op since which time has shared its axis."""
        node = None
        while value and self.kind(value) is Kind.STEPS and not self._is_alone(value) and (node := value.producer()):
            value = next((earlier for earlier in node.inputs if self.kind(earlier) is Kind.STEPS), None)
        return node

    def _kind_of(self, node: ir.Node) -> Kind:
        kinds = {self.kind(value) for value in _reads(node)} - {Kind.FIXED}
        if not kinds:
            return Kind.FIXED
        if contents := [found for value in node.outputs if (found := self.sizes.facts(value).content) is not None]:
            return Kind.COUNT if any(TIME in product(found.flat).symbols for found in contents) else Kind.FIXED
        if self.is_layer(node):
            self._check_layer(node)
            return Kind.STEPS
        if kinds == {Kind.FINAL}:
            return Kind.FINAL
        if "loop" in node.meta and (problem := _obstacle(node)):
            raise problem
        if node.op_type == "Range" and self._only_meets_lengths(node.outputs[0]):
            return Kind.STEPS  # positions within a chunk, against lengths within that chunk
        if node.op_type == LENGTHS and self.time_axis(node.outputs[0]) is not None:
            return Kind.STEPS
        if node.op_type == LENGTHS or (node.op_type == "Min" and self._is_lengths(node.outputs[0])):
            return Kind.FINAL  # a layer's lengths, which it takes chunk by chunk
        if node.op_type in ("Reshape", "Expand") and self.kind(node.inputs[0]) is Kind.COUNT:
            return Kind.COUNT
        if Kind.FINAL in kinds:
            raise refusal(node, "combines each step with a summary of the whole sequence")
        if Kind.COUNT in kinds and node.op_type != "Reshape" and not self._spreads(node):
            raise refusal(node, _POSITION)
        last = (self.time_axis(node.inputs[0]), -1)
        if last in (index_of(node, self.sizes), position_of(node, self.sizes)) and self._is_alone(operand(node)):
            return Kind.FINAL
        self._check_steps(node)
        return Kind.STEPS

    def _spreads(self, node: ir.Node) -> bool:
        """Whether the op may give every step the same value."""
        is_tiled = node.op_type == "Tile" and self.kind(node.inputs[0]) is Kind.FIXED
        return is_tiled or node.op_type in ("Expand", "ConstantOfShape")

    def _is_lengths(self, value: ir.Value | None) -> bool:
        """Whether the caller gives it for each chunk. A limit built into the model would start again with each."""
        if node := made_by(value, "Min"):
            return all(map(self._is_lengths, node.inputs))
        if self.kind(value) is Kind.COUNT:
            return True
        if node := made_by(value, *VIEWS, "Cast"):
            return self._is_lengths(node.inputs[0])
        return value is not None and value.is_graph_input() and self.kind(value) is Kind.FIXED

    def _only_meets_lengths(self, positions: ir.Value) -> bool:
        return not positions.is_graph_output() and all(
            self._only_meets_lengths(reader.outputs[0])
            if reader.op_type in (*VIEWS, "Cast")
            else reader.op_type.startswith(("Less", "Greater")) and any(map(self._is_lengths, reader.inputs))
            for reader in positions.consumers()
        )

    def _is_alone(self, value: ir.Value | None) -> bool:
        return _T in (self.sizes.shape(value) or ())

    def _check_layer(self, node: ir.Node) -> None:
        if problem := _obstacle(node):
            raise problem
        x, starts = (
            (node.inputs[0], node.inputs[5:7]) if node.op_type in RECURRENT else (node.inputs[2], node.inputs[:2])
        )
        if any(self.kind(start) is not Kind.FIXED for start in starts):
            raise refusal(node, "starts from a state that needs the whole of a sequence")
        if not self._is_alone(x):
            raise refusal(node, "runs over an axis that time shares with another")

    def _check_steps(self, node: ir.Node) -> None:
        sequences = [value for value in node.inputs if value and self.kind(value) is Kind.STEPS]
        if node.op_type in MOVES:
            if self.time_axis(node.outputs[0]) not in (0, 1):
                raise refusal(node, _WHOLE)
        elif node.op_type in VIEWS:
            self._follow_reshape(node)
        elif self._spreads(node):
            self._check_broadcast(node, [] if node.op_type == "ConstantOfShape" else [operand(node)])
        elif (mixed := mixed_axes(node, self.sizes)) is not None:
            if any(self.time_axis(value) is None for value in sequences) or self._axis_in_result(node) in mixed:
                raise refusal(node, _WHOLE)
            self._check_broadcast(node, [value for value in node.inputs[: 1 if mixed else None] if value])
        elif node.op_type == "Gather" and sequences == [node.inputs[1]]:
            return  # a lookup
        elif node.op_type in RECURRENT and self.time_axis(node.inputs[0]) == 1:
            return
        elif sequences != [node.inputs[0]] or self.time_axis(sequences[0]) in self._touched_axes(node):
            raise refusal(node, "adds steps that no causal convolution takes" if node.op_type == "Pad" else _WHOLE)

    def _axis_in_result(self, node: ir.Node) -> int:
        value = next(value for value in node.inputs if self.kind(value) is Kind.STEPS)
        return (self.time_axis(value) or 0) + (self.sizes.rank(node.outputs[0]) or 0) - (self.sizes.rank(value) or 0)

    def _check_broadcast(self, node: ir.Node, values: list[ir.Value]) -> None:
        if (axis := self.time_axis(node.outputs[0])) is None:
            raise refusal(node, "relates steps to each other, or treats each position differently")
        from_end = axis - (self.sizes.rank(node.outputs[0]) or 0)
        for value in values:
            shape = self.sizes.shape(value) or ()
            if self.kind(value) is Kind.FIXED and len(shape) >= -from_end and shape[from_end] != ONE:
                raise refusal(node, "treats each position differently")

    def _follow_reshape(self, node: ir.Node) -> None:
        """Steps stay apart as long as what precedes time in memory does."""
        source, result = operand(node), node.outputs[0]
        before, after = self.sizes.shape(source), self.sizes.shape(result)
        old, new = self.time_axis(source), self.time_axis(result)
        if before and after and old is not None and new is not None:
            outer = (product(before[:old]) * self._outer.get(source, ONE)).over(product(after[:new]))
            if outer and after[new].over(outer * _T):
                self._outer[result] = outer
                return
        if after and new is None:
            raise refusal(node, "has a number of steps built in, where a stream needs -1")
        raise refusal(node, "regroups the steps")

    def _touched_axes(self, node: ir.Node) -> Collection[int]:
        """The axes of the first input along which the op may move or mix positions. All, for an unknown op."""
        op, rank = node.op_type, self.sizes.rank(node.inputs[0]) or 1
        if op in ("Transpose", "OneHot", "BatchNormalization"):
            return [1] if op == "BatchNormalization" else []
        if op in ("Gather", "Split", "ArgMax", "ArgMin", "TopK"):
            return [node.attributes.get_int("axis", -1 if op == "TopK" else 0) % rank]
        if op.startswith("Reduce"):
            return axes_of(node, rank) or range(rank)
        if op == "CumSum" and (axis := constant_of(node.inputs[1])) is not None:
            return [axis.item() % rank]
        if op == "Tile" and (repeats := constant_of(node.inputs[1])) is not None:
            return [axis for axis in range(rank) if repeats[axis] != 1]
        if op.startswith("Global"):
            return range(2, rank)
        if op == "Slice" and (axes := constant_of(optional(node, 3))) is not None:
            return [axis % rank for axis in axes.tolist()]
        if op == "Pad" and (pads := constant_of(node.inputs[1])) is not None and not optional(node, 3):
            return [axis for axis in range(rank) if pads[axis] or pads[rank + axis]]
        if op == "MatMul" and rank > 1 and self.sizes.rank(node.inputs[1]):  # rows stay apart
            return [axis for axis in range(rank) if axis != rank - 2]
        if op == "Gemm" and not node.attributes.get_int("transA"):
            return [1]
        if op == "Conv":
            self._check_convolution(node)
            return [1]
        if op.endswith("Pool") and (self.time_axis(node.inputs[0]) == 0 or self._is_alone(node.outputs[0])):
            widths = node.attributes.get_ints("kernel_shape", [0] * (rank - 2))
            return [1, *(axis for axis, width in enumerate(widths, 2) if width != 1)]
        return range(rank)

    def _check_convolution(self, node: ir.Node) -> None:
        axis, windows = self.time_axis(node.inputs[0]) or 0, convolution_windows(node, self.sizes.shape(node.inputs[1]))
        if axis < 2:
            return
        before, after, reach, stride = windows[axis - 2] if windows else (0, 1, 0, 1)
        if stride > 1:
            raise refusal(node, "has a stride along time, so its steps depend on where a chunk starts")
        if after or before != reach or not self._is_alone(node.inputs[0]):
            raise refusal(node, "reads later steps, since its padding is not causal")


def _obstacle(node: ir.Node) -> RefusedError | None:
    if loop := node.meta.get("loop"):
        return refusal(node, f"stays a loop, whose state cannot be exposed ({loop.reason})")
    if any(recurrence.reverse for recurrence in node.meta.get("recurrences", ())):
        return refusal(node, "runs backwards in time, so each step needs all later ones")
    return None


def _refusal_of_layer_behind(node: ir.Node) -> RefusedError | None:
    """A loop counts its steps before it starts. The loop is the cause, and has the name that the user knows."""
    for _ in range(3 if node.op_type == "Cast" else 0):
        if (reader := next(iter(node.successors()), None)) is None or "loop" in (node := reader).meta:
            break
    return _obstacle(node)


def _reads(node: ir.Node) -> list[ir.Value | None]:
    return [
        *node.inputs,
        *(value for graph in subgraphs(node) for inner in graph.all_nodes() for value in inner.inputs),
    ]


def layer_name(node: ir.Node) -> str:
    name = _own_name(node)
    if "recurrences" in node.meta or "loop" in node.meta:
        return name
    return re.sub(_INNER_SCOPES, "", name).rpartition("/")[0] or name


def _own_name(node: ir.Node) -> str:
    return re.sub(r"__\d+|:\d+$", "", node.name or node.op_type)


def _place(node: ir.Node) -> str:
    """An op with one scope may lie in the model itself, and one that tf2onnx made, for an Einsum, has no name."""
    later: ir.Node | None = node
    while later and re.fullmatch(r"[A-Za-z]+__\d+", later.name or ""):
        later = next(iter(later.successors()), None)
    if later and later is not node:
        return f"a {node.op_type} in or just before '{layer_name(later)}'"
    name = layer_name(node)
    return f"'{name if '/' in name else _own_name(node)}' ({node.op_type})"


def refusal(node: ir.Node, problem: str) -> RefusedError:
    return RefusedError(
        f"The model cannot stream: {_place(node)} {problem}. "
        "Convert it without --streaming, or end it before that layer with --outputs."
    )
