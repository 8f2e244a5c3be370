"""Lift `BlockLSTM`, together with the masking and gathering that `LSTMBlockFusedCell` puts round it.

The op gives the cell state and the gates of every step, but an ONNX node gives only the last cell state. So the op is
lifted only if the graph reads no more than that.
"""

from __future__ import annotations

from onnx_rnn.from_tensorflow.graph.building import Ops
from onnx_rnn.from_tensorflow.graph.constants import constant_value, slice_index, static_shapes
from onnx_rnn.from_tensorflow.graph.graph import Graph, Node
from onnx_rnn.from_tensorflow.graph.taps import SequenceTap
from onnx_rnn.from_tensorflow.lift.cells.columns import NoMatch, is_whole_axis
from onnx_rnn.from_tensorflow.lift.findings import Findings
from onnx_rnn.from_tensorflow.lift.sizes import Sizes
from onnx_rnn.from_tensorflow.lift.stand_ins import add_recurrence
from onnx_rnn.recurrence import layouts
from onnx_rnn.recurrence.tensorflow_layouts import from_block_lstm
from onnx_rnn.recurrence.value import DEFAULT_ACTIVATIONS, Cell, Recurrence

_C, _H = 1, 6
_REARRANGING = ("Cast", "Tile", "ExpandDims", "Transpose")


def lift_block_lstm(graph: Graph, node: Node, findings: Findings) -> None:
    """Replace the op by a stand-in. Raises NoMatch if the graph reads something that an ONNX node lacks."""
    steps, x, c, h = node.inputs[:4]
    cell, ops, readers = _cell(graph, node), Ops(graph, node.name), _Readers(graph)
    if any(readers.of(node.output(index)) or readers.is_output(node.output(index)) for index in (0, 2, 3, 4, 5)):
        raise NoMatch
    sizes = Sizes(graph, static_shapes(graph, [steps, x]))
    longest = graph.maker(graph.origin(steps, ("Cast",)))  # the cell passes max(lengths) as the number of steps
    lengths = graph.origin(longest.inputs[0], ("Cast",)) if longest.op == "Max" else ""
    masked = readers.masked_outputs(node.output(_H), lengths) if lengths else []
    if masked:
        finals = [
            readers.gathers(sequence, state, lengths) for sequence, state in ((masked[0], h), (node.output(_C), c))
        ]
        finals[0] += readers.gathers(node.output(_H), h, lengths)
    elif sizes.of_scalar(steps) == sizes.of_axis(x, 0):
        lengths, finals = "", [readers.last_steps(node.output(index), sizes.of_axis(x, 0)) for index in (_H, _C)]
    else:  # every row stops at the op's own limit, and is zeros after it
        lengths, finals = ops.fill(ops.stack([ops.size(x, 1)]), ops.cast(steps, graph.dtype(ops.integers(0)))), [[], []]
    trial = graph.copy()
    recurrence = Recurrence("", cell, node.op, padding="lengths" if lengths else "none")
    placed = add_recurrence(graph, recurrence, [x, lengths, h, c])
    replacements = dict.fromkeys([node.output(_H), *masked], placed.output(0))
    replacements |= {tensor: placed.output(1 + position) for position in (0, 1) for tensor in finals[position]}
    trial.nodes[placed.name] = placed
    trial.redirect(replacements)
    if node.name in {needed.name for needed in trial.ancestors(trial.outputs.values())}:
        raise NoMatch
    graph.redirect(replacements)
    name = findings.new_name(node.name.rpartition("/")[0] or node.name)
    placed.value = Recurrence(name, cell, node.op, padding=recurrence.padding)
    if node.name not in findings.conditional:
        findings.taps.append(SequenceTap(name, node.output(_H), lengths if masked else None))


def _cell(graph: Graph, node: Node) -> Cell:
    kernel, *vectors, bias = (constant_value(graph, tensor) for tensor in node.inputs[4:])
    if kernel is None or bias is None or any(vector is None for vector in vectors):
        raise NoMatch
    named = zip(("input", "forget", "output"), vectors, strict=True) if node.attrs["use_peephole"] else ()
    order = (layouts.KERAS if node.op == "BlockLSTMV2" else layouts.TF1)["LSTM"]
    gates = from_block_lstm(
        order, kernel, bias, node.attrs.get("forget_bias", 0), {k: v for k, v in named if v is not None}
    )
    clip = node.attrs["cell_clip"]
    return Cell("LSTM", gates, DEFAULT_ACTIVATIONS["LSTM"], cell_clip=clip if clip > 0 else None)


class _Readers:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.consumers = graph, graph.consumers()

    def of(self, tensor: str, *ops: str) -> list[Node]:
        return [node for node, _ in self.consumers[tensor] if not ops or node.op in ops]

    def is_output(self, tensor: str) -> bool:
        return tensor in self.graph.outputs.values()

    def is_lengths(self, tensor: str, lengths: str) -> bool:
        return self.graph.origin(tensor, ("Cast", "ExpandDims")) == lengths

    def counts_up(self, tensor: str) -> bool:
        node = self.graph.maker(self.graph.origin(tensor, ("Cast",)))
        if node.op == "Range":
            return [constant_value(self.graph, node.inputs[position]) for position in (0, 2)] == [0, 1]
        value = constant_value(self.graph, tensor)
        return value is not None and value.tolist() == list(range(value.size))

    def masked_outputs(self, h: str, lengths: str) -> list[str]:
        """The products of h with the mask made from `lengths`. Empty if h is also read without that mask."""
        masked = []
        for node in self.of(h):
            others = [tensor for tensor in node.inputs if tensor != h]
            test = self.graph.maker(self.graph.origin(others[0], _REARRANGING)) if node.op == "Mul" and others else None
            if (
                test
                and test.op == "Less"
                and self.counts_up(test.inputs[0])
                and self.is_lengths(test.inputs[1], lengths)
            ):
                masked.append(node.output())
            elif node.op != "Shape":
                return []
        return [] if self.is_output(h) else masked

    def gathers(self, sequence: str, initial: str, lengths: str) -> list[str]:
        """The tensors that hold each row's final state, as `concat([initial], sequence)[length of the row]`."""
        graph, found = self.graph, []
        for joined in self.of(sequence, "ConcatV2"):
            front = graph.origin(joined.inputs[0], ("ExpandDims",))
            if joined.inputs[1:-1] != [sequence] or front != initial or constant_value(graph, joined.inputs[-1]) != 0:
                continue
            readers = self.of(joined.output(), "GatherNd")
            for flat in self.of(joined.output(), "Reshape"):
                readers += self.of(flat.output(), "Gather", "GatherV2")
            found += [node.output() for node in readers if self.picks_by_length(node, lengths)]
        return found

    def picks_by_length(self, gather: Node, lengths: str) -> bool:
        """Whether the indices are the pairs `(length, row)` or, in a flattened sequence, `length * batch + row`."""
        indices = self.graph.maker(gather.inputs[1])
        if gather.op == "GatherNd":
            is_pair = indices.op == "Pack" and len(indices.inputs) == 2 and indices.attrs["axis"] in (1, -1)
            return is_pair and self.is_lengths(indices.inputs[0], lengths) and self.counts_up(indices.inputs[1])
        if indices.op not in ("Add", "AddV2") or (scaled := self.graph.maker(indices.inputs[0])).op != "Mul":
            return False
        return self.is_lengths(scaled.inputs[0], lengths) and self.counts_up(indices.inputs[1])

    def last_steps(self, sequence: str, length: object) -> list[str]:
        last = (-1, length - 1) if isinstance(length, int) else (-1,)
        slices = ((node, slice_index(self.graph, node)) for node in self.of(sequence, "StridedSlice"))
        found = [
            node.output() for node, parts in slices if parts and parts[0] in last and all(map(is_whole_axis, parts[1:]))
        ]
        return found + [
            node.output(node.attrs["num"] - 1) for node in self.of(sequence, "Unpack") if node.attrs["axis"] == 0
        ]
