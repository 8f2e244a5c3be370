"""Lift a cuDNN op to one recurrence for each direction of each layer."""

from __future__ import annotations

from onnx_rnn.from_tensorflow.graph.building import Ops
from onnx_rnn.from_tensorflow.graph.constants import constant_value, static_shapes
from onnx_rnn.from_tensorflow.graph.cudnn import Geometry, geometry
from onnx_rnn.from_tensorflow.graph.graph import Graph, Node
from onnx_rnn.from_tensorflow.graph.taps import CudnnTap
from onnx_rnn.from_tensorflow.lift.findings import Findings
from onnx_rnn.from_tensorflow.lift.sizes import Sizes
from onnx_rnn.from_tensorflow.lift.stand_ins import add_recurrence
from onnx_rnn.recurrence.tensorflow_layouts import from_cudnn_buffer
from onnx_rnn.recurrence.value import DEFAULT_ACTIVATIONS, RELU, Cell, Kind, Padding, Recurrence

_KINDS: dict[str, Kind] = {"lstm": "LSTM", "gru": "GRU", "rnn_tanh": "RNN", "rnn_relu": "RNN"}


def lift_cudnn(graph: Graph, node: Node, findings: Findings) -> None:
    sizes, ops = geometry(graph, node), Ops(graph, node.name)
    cells, lengths = _cells(graph, node, sizes), _lengths(graph, node, sizes)
    x, initial = node.inputs[0], node.inputs[1 : 1 + len(cells[0].state_sizes)]
    if not sizes.is_time_major:
        x, initial = ops.transpose(x, [1, 0, 2]), _relabelled(ops, initial, cells[0], [len(cells), -1])
    scope = node.name.rpartition("/")[0] or node.name
    placed: list[Node] = []
    for layer in range(sizes.layers):
        name = findings.new_name(scope if sizes.layers == 1 else f"{scope}/layer_{layer}")
        own_cells = cells[len(placed) : len(placed) + sizes.directions]
        for recurrence in _directions(name, own_cells, node.op, "lengths" if lengths else "none"):
            index = len(placed)
            placed.append(
                add_recurrence(graph, recurrence, [x, lengths, *(ops.index(state, index) for state in initial)])
            )
            if node.name not in findings.conditional:
                findings.taps.append(CudnnTap(recurrence.name, node.name, index))
        x = ops.concat([one.output(0) for one in placed[-sizes.directions :]], 2)
    finals = [ops.stack([one.output(1 + position) for one in placed]) for position in range(len(initial))]
    if not sizes.is_time_major:
        x, finals = ops.transpose(x, [1, 0, 2]), _relabelled(ops, finals, cells[0], [-1, len(cells)])
    graph.redirect({node.output(index): tensor for index, tensor in enumerate([x, *finals])})


def _cells(graph: Graph, node: Node, sizes: Geometry) -> list[Cell]:
    """The cell of each direction of each layer, in cuDNN's order."""
    mode, buffer = node.attrs["rnn_mode"], constant_value(graph, node.inputs[3])
    assert buffer is not None
    kind, upper_size = _KINDS[mode], sizes.directions * sizes.output_size
    input_sizes = [sizes.input_size] * sizes.directions + [upper_size] * (sizes.layers - 1) * sizes.directions
    activations = (RELU,) if mode == "rnn_relu" else DEFAULT_ACTIVATIONS[kind]
    return [
        Cell(kind, gates, activations, reset_after=kind == "GRU", projection=projection)
        for gates, projection in from_cudnn_buffer(kind, buffer.ravel(), input_sizes, sizes.width, sizes.projected)
    ]


def _lengths(graph: Graph, node: Node, sizes: Geometry) -> str:
    """The op's input of lengths, or "" if it has none or every row is known to be full."""
    x, lengths = node.inputs[0], "".join(node.inputs[4:])
    time_axis = 0 if sizes.is_time_major else 1
    return (
        "" if lengths and Sizes(graph, static_shapes(graph, [x, lengths])).is_full(lengths, x, time_axis) else lengths
    )


def _relabelled(ops: Ops, states: list[str], cell: Cell, leading: list[int]) -> list[str]:
    """Reshape h and c. A batch-major op labels them [batch, layers, size], but cuDNN does not transpose them."""
    pairs = zip(states, cell.state_sizes, strict=True)
    return [ops.reshape(state, ops.integers([*leading, size])) for state, size in pairs]


def _directions(name: str, cells: list[Cell], origin: str, padding: Padding) -> list[Recurrence]:
    if len(cells) == 1:
        return [Recurrence(name, cells[0], origin, padding=padding)]
    return [
        Recurrence(f"{name}/{direction}", cell, origin, reverse=direction == "backward", padding=padding, layer=name)
        for direction, cell in zip(("forward", "backward"), cells, strict=True)
    ]
