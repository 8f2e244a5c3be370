"""Lift a cuDNN op to one recurrence for each direction of each layer."""

from __future__ import annotations

from onnx_rnn.from_tensorflow.graph.building import Ops
from onnx_rnn.from_tensorflow.graph.constants import constant_value, static_shapes
from onnx_rnn.from_tensorflow.graph.cudnn import geometry
from onnx_rnn.from_tensorflow.graph.graph import Graph, Node
from onnx_rnn.from_tensorflow.graph.taps import CudnnTap
from onnx_rnn.from_tensorflow.lift.findings import Findings
from onnx_rnn.from_tensorflow.lift.sizes import Sizes
from onnx_rnn.from_tensorflow.lift.stand_ins import add_recurrence
from onnx_rnn.recurrence.tensorflow_layouts import from_cudnn_buffer
from onnx_rnn.recurrence.value import DEFAULT_ACTIVATIONS, RELU, Cell, Kind, Recurrence

_KINDS: dict[str, Kind] = {"lstm": "LSTM", "gru": "GRU", "rnn_tanh": "RNN", "rnn_relu": "RNN"}


def lift_cudnn(graph: Graph, node: Node, findings: Findings) -> None:
    sizes, mode, ops = geometry(graph, node), node.attrs["rnn_mode"], Ops(graph, node.name)
    kind, buffer, count = _KINDS[mode], constant_value(graph, node.inputs[3]), sizes.layers * sizes.directions
    assert buffer is not None
    input_sizes = [sizes.input_size] * sizes.directions + [sizes.directions * sizes.output_size] * (
        count - sizes.directions
    )
    weights = from_cudnn_buffer(kind, buffer.ravel(), input_sizes, sizes.width, sizes.projected)
    x, lengths = node.inputs[0], "".join(node.inputs[4:])
    if lengths and Sizes(graph, static_shapes(graph, [x, lengths])).is_full(lengths, x, int(not sizes.is_time_major)):
        lengths = ""
    state_sizes = [sizes.output_size, sizes.width][: 1 + (kind == "LSTM")]
    initial = node.inputs[1 : 1 + len(state_sizes)]
    if not sizes.is_time_major:  # the state is labelled batch-first, but cuDNN reads the same memory
        x = ops.transpose(x, [1, 0, 2])
        initial = [
            ops.reshape(state, ops.integers([count, -1, size]))
            for state, size in zip(initial, state_sizes, strict=True)
        ]
    scope = node.name.rpartition("/")[0] or node.name
    placed: list[Node] = []
    for layer in range(sizes.layers):
        layer_name = findings.new_name(scope if sizes.layers == 1 else f"{scope}/layer_{layer}")
        for direction in range(sizes.directions):
            gates, projection = weights[index := len(placed)]
            activations = (RELU,) if mode == "rnn_relu" else DEFAULT_ACTIVATIONS[kind]
            recurrence = Recurrence(
                name=layer_name if sizes.directions == 1 else f"{layer_name}/{('forward', 'backward')[direction]}",
                cell=Cell(kind, gates, activations, reset_after=kind == "GRU", projection=projection),
                origin=node.op,
                reverse=direction == 1,
                padding="lengths" if lengths else "none",
                layer=layer_name if sizes.directions == 2 else None,
            )
            placed.append(
                add_recurrence(graph, recurrence, [x, lengths, *(ops.index(state, index) for state in initial)])
            )
            if node.name not in findings.conditional:
                findings.taps.append(CudnnTap(recurrence.name, node.name, index))
        x = ops.concat([one.output(0) for one in placed[-sizes.directions :]], 2)
    results = [x, *(ops.stack([one.output(1 + position) for one in placed]) for position in range(len(state_sizes)))]
    if not sizes.is_time_major:
        states = (
            ops.reshape(state, ops.integers([-1, count, size]))
            for state, size in zip(results[1:], state_sizes, strict=True)
        )
        results = [ops.transpose(x, [1, 0, 2]), *states]
    graph.redirect({node.output(index): tensor for index, tensor in enumerate(results)})
