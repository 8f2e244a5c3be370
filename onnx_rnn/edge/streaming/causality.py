"""Check that a graph gives the same results when its input is fed in chunks.

The check follows the time axis from the inputs through every node. It refuses any op that is not known to be safe.
Strides, look-ahead and loops are safe only once `marking.py` has marked them.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from enum import Enum, auto

import onnx_ir as ir

from onnx_rnn.core.errors import RefusedError
from onnx_rnn.edge.streaming.blame import refusal
from onnx_rnn.edge.streaming.clocks import clock_symbols, is_clock_size
from onnx_rnn.edge.streaming.timed_sizes import is_running, stepping, timed
from onnx_rnn.onnx_file.metadata import TIME
from onnx_rnn.onnx_file.nodes import RECURRENT_OPS
from onnx_rnn.onnx_graph.builder import constant_of, inner_nodes
from onnx_rnn.onnx_graph.masks import LENGTHS, MOVES
from onnx_rnn.onnx_graph.passes.reshapes import VIEWS
from onnx_rnn.onnx_graph.passes.rules import axes_of, index_of, made_by, mixed_axes, operand, optional
from onnx_rnn.onnx_graph.passes.slices import cuts_of, position_of
from onnx_rnn.onnx_graph.scan import state_count
from onnx_rnn.onnx_graph.sizes import ONE, Size, Sizes, convolution_windows, product

_WHOLE = "reads later steps, or the whole sequence at once"
_POSITION = "depends on the length of the sequence, or on the position in it"


class Kind(Enum):
    """How a value for a chunk relates to the same value for the whole sequence."""

    FIXED = auto()
    """The same in both, like a weight."""
    STEPS = auto()
    """The chunk's own steps of it, like a layer's output sequence."""
    FINAL = auto()
    """Its value for the sequence up to the end of the chunk, like a final state."""
    COUNT = auto()
    """It holds the number of steps, which is that of the chunk and not of the sequence."""


class Causality:
    """The `Kind` of each value of a graph. Making one raises RefusedError if the graph cannot stream."""

    def __init__(self, graph: ir.Graph, sizes: Sizes) -> None:
        self.sizes = sizes
        self.kinds = {value: Kind.STEPS for value in graph.inputs if self.time_axis(value) is not None}
        # For an axis that holds [a, time, b] flattened into one: the size a.
        self._outer: dict[ir.Value, Size] = {}
        graph.sort()
        for node in graph:
            try:
                kind = self._kind_of(node)
            except RefusedError as error:
                raise _refusal_of_layer_behind(node) or self._refusal_of_flattening(node) or error from None
            for value in node.outputs:
                self._record(node, value, kind)
        for value in graph.outputs:
            self._check_output(value)

    def _record(self, node: ir.Node, output: ir.Value, kind: Kind) -> None:
        if kind is Kind.STEPS and self.time_axis(output) is None:
            if not (self.is_layer(node) or stepping(node)):
                raise refusal(node, "changes the number of steps, or hides which axis is time")
            kind = Kind.FINAL
        self.kinds[output] = kind
        if kind is Kind.STEPS and output not in self._outer:
            self._outer[output] = next((self._outer[value] for value in node.inputs if value in self._outer), ONE)

    def _check_output(self, value: ir.Value) -> None:
        is_folded = self.kind(value) is Kind.STEPS and not self._has_own_time_axis(value)
        if (last := value.producer()) and (is_folded or self.kind(value) is Kind.COUNT):
            raise refusal(self._folding(value) or last, "gives an output in which time has no axis of its own")

    def takes_last_step(self, node: ir.Node) -> bool:
        """Whether the node makes a final value of a sequence by picking from it."""
        is_picker = node.op_type in ("Gather", "Slice") and self.kind(node.inputs[0]) is Kind.STEPS
        return is_picker and self.kind(node.outputs[0]) is Kind.FINAL

    def adds_up_steps(self, node: ir.Node) -> bool:
        """Whether the node is a cumulative sum, forwards along time."""
        if node.op_type != "CumSum" or node.attributes.get_int("reverse") or not self._has_own_time_axis(operand(node)):
            return False
        return _stated_axes(node, self.sizes.rank(node.inputs[0]) or 1) == [self.time_axis(node.inputs[0])]

    def kind(self, value: ir.Value | None) -> Kind:
        return self.kinds.get(value, Kind.FIXED) if value else Kind.FIXED

    def time_axis(self, value: ir.Value | None) -> int | None:
        axes = [axis for axis, size in enumerate(self.sizes.shape(value) or ()) if clock_symbols(size)]
        return axes[0] if len(axes) == 1 else None

    def is_layer(self, node: ir.Node) -> bool:
        """Whether the node is a recurrence along time. One inside TimeDistributed runs along another axis."""
        if "recurrences" not in node.meta:
            return False
        x, _ = _sequence_and_starts(node)
        return self.kind(x) is Kind.STEPS and self.time_axis(x) == 0

    def _refusal_of_flattening(self, node: ir.Node) -> RefusedError | None:
        """Blame an earlier Flatten, if the node fails because that merged time with another axis."""
        value = next(iter(node.inputs), None)
        cause = self._folding(value) if self.time_axis(value) else None
        return refusal(cause, "flattens the steps and another axis into one") if cause else None

    def _folding(self, value: ir.Value | None) -> ir.Node | None:
        """The node that merged time with another axis on the way to `value`, if one did."""
        node = None
        while (
            value
            and self.kind(value) is Kind.STEPS
            and not self._has_own_time_axis(value)
            and (node := value.producer())
        ):
            value = next((earlier for earlier in node.inputs if self.kind(earlier) is Kind.STEPS), None)
        return node

    def _kind_of(self, node: ir.Node) -> Kind:
        """The kind of the node's outputs. Raises RefusedError if they have none."""
        reads = (value for reader in (node, *inner_nodes(node)) for value in reader.inputs)
        kinds = set(map(self.kind, reads)) - {Kind.FIXED}
        if not kinds:
            return Kind.FIXED
        if contents := [found for value in node.outputs if (found := self.sizes.facts(value).content) is not None]:
            return Kind.COUNT if any(clock_symbols(product(found.flat)) for found in contents) else Kind.FIXED
        if timed(node) or stepping(node):
            self._check_marked(node)
            return Kind.STEPS
        if is_running(node):
            return Kind.FINAL
        if len(self._clocks(node)) > 1:
            raise refusal(node, "combines sequences whose steps come at different times")
        if self.is_layer(node):
            self._check_layer(node)
            return Kind.STEPS
        if kinds == {Kind.FINAL}:
            return Kind.FINAL
        if "loop" in node.meta and (problem := _obstacle(node)):
            raise problem
        return self._kind_of_counting(node) or self._kind_of_step_op(node, kinds)

    def _clocks(self, node: ir.Node) -> set[str]:
        """The names of the time axes that the node reads."""
        sequences = (value for value in node.inputs if self.kind(value) is Kind.STEPS)
        return {symbol for value in sequences for symbol in clock_symbols(product(self.sizes.shape(value) or ()))}

    def _check_marked(self, node: ir.Node) -> None:
        """Its mark covers the sequences that it steps through. All else that it reads must stay the same."""
        loop = stepping(node)
        others = [*loop.constants, *(node.inputs[2 + place] for place in loop.states)] if loop else node.inputs[1:]
        if any(self.kind(value) is not Kind.FIXED for value in others):
            raise refusal(node, _WHOLE)

    def _kind_of_counting(self, node: ir.Node) -> Kind | None:
        """For the ops that work out lengths and positions, where counting within each chunk is right."""
        op, result = node.op_type, node.outputs[0]
        if op == "Range" and self._only_meets_lengths(result, self._is_on_input_clock(result)):
            return Kind.STEPS  # positions within a chunk, against lengths within that chunk
        if op == LENGTHS and self.time_axis(result) is not None:
            return Kind.STEPS
        if op == LENGTHS or (op == "Min" and self._is_lengths(result)):
            return Kind.FINAL  # a layer's lengths, which it takes chunk by chunk
        if op in ("Less", "And") and _only_starts_loops(result):
            return Kind.COUNT
        if op in ("Reshape", "Expand") and self.kind(node.inputs[0]) is Kind.COUNT:
            return Kind.COUNT
        return None

    def _kind_of_step_op(self, node: ir.Node, kinds: set[Kind]) -> Kind:
        """For any other op, which must take the last step or treat each step by itself. It reads values of `kinds`."""
        if Kind.FINAL in kinds:
            raise refusal(node, "combines each step with a summary of the whole sequence")
        if Kind.COUNT in kinds and node.op_type != "Reshape" and not self._spreads(node):
            raise refusal(node, _POSITION)
        last = (self.time_axis(node.inputs[0]), -1)
        if last in (index_of(node, self.sizes), position_of(node, self.sizes)) and self._has_own_time_axis(
            operand(node)
        ):
            return Kind.FINAL
        self._check_steps(node)
        return Kind.STEPS

    def _spreads(self, node: ir.Node) -> bool:
        """Whether the op may give every step the same value."""
        is_tiled = node.op_type == "Tile" and self.kind(node.inputs[0]) is Kind.FIXED
        return is_tiled or node.op_type in ("Expand", "ConstantOfShape")

    def _is_on_input_clock(self, sequence: ir.Value | None) -> bool:
        return TIME in product(self.sizes.shape(sequence) or ()).symbols

    def _is_lengths(self, value: ir.Value | None, may_be_input: bool = True) -> bool:
        """Whether the value is lengths that are given anew for each chunk, and not a limit built into the model.

        The caller counts the input's steps. After a stride or a delay, it cannot know how many a chunk has.
        """
        if node := made_by(value, "Min"):
            return all(self._is_lengths(part, may_be_input) for part in node.inputs)
        if self.kind(value) is Kind.COUNT:
            return True
        if node := made_by(value, *VIEWS, "Cast"):
            return self._is_lengths(node.inputs[0], may_be_input)
        return may_be_input and value is not None and value.is_graph_input() and self.kind(value) is Kind.FIXED

    def _only_meets_lengths(self, positions: ir.Value, may_be_input: bool) -> bool:
        """Whether step numbers are used for nothing but comparing with lengths, to make a mask."""
        return not positions.is_graph_output() and all(
            self._only_meets_lengths(reader.outputs[0], may_be_input)
            if reader.op_type in (*VIEWS, "Cast")
            else reader.op_type.startswith(("Less", "Greater"))
            and any(self._is_lengths(value, may_be_input) for value in reader.inputs)
            for reader in positions.consumers()
        )

    def _has_own_time_axis(self, value: ir.Value | None) -> bool:
        return any(map(is_clock_size, self.sizes.shape(value) or ()))

    def _check_layer(self, node: ir.Node) -> None:
        if problem := _obstacle(node):
            raise problem
        x, starts = _sequence_and_starts(node)
        if any(self.kind(start) is not Kind.FIXED for start in starts):
            raise refusal(node, "starts from a state that needs the whole of a sequence")
        lengths = optional(node, 4) if node.op_type in RECURRENT_OPS else None
        if lengths and self.kind(lengths) is Kind.FIXED and not self._is_lengths(lengths):
            raise refusal(node, "has lengths that are built in, or limited, and so would not count within a chunk")
        if not self._has_own_time_axis(x):
            raise refusal(node, "runs over an axis that time shares with another")
        lengths = optional(node, 4) if node.op_type in RECURRENT_OPS else None
        if lengths is None or made_by(lengths, LENGTHS):
            return
        if self.kind(lengths) is Kind.FINAL and not self._is_lengths(lengths):
            raise refusal(node, _POSITION)
        if not (self._is_on_input_clock(x) or self._is_lengths(lengths, may_be_input=False)):
            raise refusal(node, "takes lengths that count steps after a stride or a delay, which no chunk can state")

    def _check_steps(self, node: ir.Node) -> None:
        """Refuse unless each step of the output depends only on that step of the input, or on earlier ones."""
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
        elif not self._keeps_steps_apart(node, sequences):
            raise refusal(node, self._why_not_apart(node))

    def _why_not_apart(self, node: ir.Node) -> str:
        for start, end, axis, step in (cuts_of(node, self.sizes) or ()) if node.op_type == "Slice" else ():
            if (start, axis, step) == (0, self.time_axis(node.inputs[0]), 1) and end > 1:
                return f"has a limit of {end} steps built in, as in a graph that was traced for one length and not None"
        return "pads time in a way that depends on the whole sequence" if node.op_type == "Pad" else _WHOLE

    def _keeps_steps_apart(self, node: ir.Node, sequences: list[ir.Value]) -> bool:
        is_lookup = node.op_type == "Gather" and sequences == [node.inputs[1]]
        has_time_as_batch = node.op_type in RECURRENT_OPS and self.time_axis(node.inputs[0]) == 1
        right = self.sizes.shape(sequences[0]) if node.op_type == "MatMul" and sequences == [node.inputs[1]] else None
        has_time_as_columns = right is not None and len(right) > 1 and is_clock_size(right[-1])
        if is_lookup or has_time_as_batch or has_time_as_columns or self.adds_up_steps(node):
            return True
        return sequences == [node.inputs[0]] and self.time_axis(sequences[0]) not in self._touched_axes(node)

    def _axis_in_result(self, node: ir.Node) -> int:
        value = next(value for value in node.inputs if self.kind(value) is Kind.STEPS)
        return (self.time_axis(value) or 0) + (self.sizes.rank(node.outputs[0]) or 0) - (self.sizes.rank(value) or 0)

    def _check_broadcast(self, node: ir.Node, values: list[ir.Value]) -> None:
        """Refuse if one of `values` is the same for every chunk but varies along time, like a table of positions."""
        if (axis := self.time_axis(node.outputs[0])) is None:
            raise refusal(node, "relates steps to each other, or treats each position differently")
        from_end = axis - (self.sizes.rank(node.outputs[0]) or 0)
        for value in values:
            shape = self.sizes.shape(value) or ()
            if self.kind(value) is Kind.FIXED and len(shape) >= -from_end and shape[from_end] != ONE:
                raise refusal(node, "treats each position differently")

    def _follow_reshape(self, node: ir.Node) -> None:
        """Refuse a reshape that mixes steps. It does not if the axes before time keep their total size."""
        source, result = operand(node), node.outputs[0]
        before, after = self.sizes.shape(source), self.sizes.shape(result)
        old, new = self.time_axis(source), self.time_axis(result)
        if before and after and old is not None and new is not None:
            outer = (product(before[:old]) * self._outer.get(source, ONE)).over(product(after[:new]))
            if outer and after[new].over(outer * Size(1, tuple(clock_symbols(before[old])))):
                self._outer[result] = outer
                return
        if after and new is None:
            raise refusal(node, "has a number of steps built in, where a stream needs -1")
        raise refusal(node, "regroups the steps")

    def _touched_axes(self, node: ir.Node) -> Collection[int]:
        """The axes of the first input along which the op may move or mix positions. All of them, for an unknown op."""
        op, rank = node.op_type, self.sizes.rank(node.inputs[0]) or 1
        if op in ("Transpose", "OneHot"):
            return []
        if op == "Conv":
            self._check_convolution(node)
        if op in ("Conv", "BatchNormalization") or (op == "Gemm" and not node.attributes.get_int("transA")):
            return [1]
        if op.startswith("Global"):
            return range(2, rank)
        if op == "MatMul" and rank > 1 and self.sizes.rank(node.inputs[1]):  # rows stay apart
            return [axis for axis in range(rank) if axis != rank - 2]
        if op.endswith("Pool") and (self.time_axis(node.inputs[0]) == 0 or self._has_own_time_axis(node.outputs[0])):
            widths = node.attributes.get_ints("kernel_shape", [0] * (rank - 2))
            return [1, *(axis for axis, width in enumerate(widths, 2) if width != 1)]
        return range(rank) if (stated := _stated_axes(node, rank)) is None else stated

    def _check_convolution(self, node: ir.Node) -> None:
        axis, windows = self.time_axis(node.inputs[0]) or 0, convolution_windows(node, self.sizes.shape(node.inputs[1]))
        if axis < 2:
            return
        before, after, reach, stride = windows[axis - 2] if windows else (0, 1, 0, 1)
        if stride > 1:
            raise refusal(node, "has a stride along time, so its steps depend on where a chunk starts")
        if after or before != reach or not self._has_own_time_axis(node.inputs[0]):
            raise refusal(node, "reads later steps, since its padding is not causal")


def _sequence_and_starts(layer: ir.Node) -> tuple[ir.Value | None, Sequence[ir.Value | None]]:
    """The input sequence and the initial state of a recurrent node or a Scan."""
    if layer.op_type in RECURRENT_OPS:
        return layer.inputs[0], layer.inputs[5:7]
    return layer.inputs[state_count(layer)], layer.inputs[: state_count(layer)]


def _only_starts_loops(test: ir.Value) -> bool:
    """Whether it only tells loops along time that there is a first step."""
    return not test.is_graph_output() and all(
        _only_starts_loops(reader.outputs[0]) if reader.op_type == "And" else stepping(reader) and position == 1
        for reader, position in test.uses()
    )


def _stated_axes(node: ir.Node, rank: int) -> list[int] | None:
    """The axes that the op works along, if an attribute or a constant input says which."""
    op = node.op_type
    if op in ("Gather", "Split", "ArgMax", "ArgMin", "TopK"):
        return [node.attributes.get_int("axis", -1 if op == "TopK" else 0) % rank]
    if op.startswith("Reduce"):
        return axes_of(node, rank)
    if (given := constant_of(optional(node, 3 if op == "Slice" else 1))) is None:
        return None
    if op in ("CumSum", "Slice"):
        return [axis % rank for axis in given.ravel().tolist()]
    if op == "Tile":
        return [axis for axis in range(rank) if given[axis] != 1]
    if op == "Pad" and not optional(node, 3):
        return [axis for axis in range(rank) if given[axis] or given[rank + axis]]
    return None


def _obstacle(node: ir.Node) -> RefusedError | None:
    """The refusal of a layer that can never stream, wherever it is."""
    if (loop := node.meta.get("loop")) and not stepping(node):
        return refusal(node, f"is a loop that does more than take one step of its input at a time ({loop.reason})")
    if any(recurrence.reverse for recurrence in node.meta.get("recurrences", ())):
        return refusal(node, "runs backwards in time, so each step needs all later ones")
    return None


def _refusal_of_layer_behind(node: ir.Node) -> RefusedError | None:
    """Blame the loop, if the node only counts that loop's steps. The user knows the loop by its name."""
    for _ in range(3 if node.op_type == "Cast" else 0):
        if (reader := next(iter(node.successors()), None)) is None or "loop" in (node := reader).meta:
            break
    return _obstacle(node)
