"""Judge a chaotic probe over short windows, in which rounding errors have no time to grow.

Every few steps, each recurrent node is restarted from the reference's own hidden state. Whatever reads the node
is given the reference's sequence. So each part of the model is tested on the probe, at the unchanged tolerance,
and no part inherits another's rounding.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from itertools import takewhile
from typing import Any

import numpy as np
import onnx

from onnx_rnn.core.array import Array
from onnx_rnn.gate.layers.reading import expose, reorder
from onnx_rnn.onnx_file.file import OnnxFile
from onnx_rnn.onnx_file.nodes import RECURRENT_OPS, directions, is_reverse, optional
from onnx_rnn.onnx_file.runtimes.isolation import Runtime
from onnx_rnn.onnx_file.runtimes.session import Session

WINDOW = 4
_FLOAT, _INT = onnx.TensorProto.FLOAT, onnx.TensorProto.INT32
_X, _LENGTHS, _H, _C = 0, 4, 5, 6


class WindowedModel:
    def __init__(self, file: OnnxFile, layers: Collection[str], runtime: Runtime | None = None) -> None:
        """Only nodes for which `layers` has every direction are restarted; others run as they are."""
        self._file, self._runtime = file, runtime
        names: dict[str, dict[int, str]] = {}
        for name, (node, direction) in file.layer_nodes().items():
            if name in layers:
                names.setdefault(node.name, {})[direction] = name
        self._nodes = [
            (node, [name for _, name in sorted(names[node.name].items())])
            for node in file.proto.graph.node
            if node.op_type in RECURRENT_OPS and len(names.get(node.name, ())) == directions(node)
        ]
        rest = file.edited()
        for node, _ in self._nodes:
            rest.graph.node.remove(node)
            rest.graph.input.extend(
                onnx.helper.make_tensor_value_info(name, _FLOAT, None) for name in node.output if name
            )
            expose(rest, node.input)
        self._rest = Session(file, rest, runtime)
        recurrent = [node.name for node in file.proto.graph.node if node.op_type in (*RECURRENT_OPS, "Loop", "Scan")]
        restarted = {node.name: names for node, names in self._nodes}
        self.restarts_any = bool(self._nodes)
        self.restarts_all = 0 < len(self._nodes) == len(recurrent)
        self.isolated = [name for node in takewhile(restarted.__contains__, recurrent) for name in restarted[node]]
        """The layers that cannot inherit rounding from a recurrence that runs as it is."""

    def run(self, feed: Mapping[str, Array], layers: Mapping[str, Array]) -> tuple[dict[str, Array], dict[str, Array]]:
        """The outputs and the layers' outputs."""
        forced = dict(feed)
        for node, names in self._nodes:  # the right shapes, until each node's turn comes
            sequence = np.stack([layers[name] for name in names], axis=1).astype(np.float32)
            forced |= dict(zip(node.output, (sequence, sequence[0], sequence[0]), strict=False))
        windowed = {}
        for node, names in self._nodes:
            values = self._rest.run(forced, [name for name in dict.fromkeys(node.input) if name])
            inputs = [values.get(optional(node.input, position)) for position in range(8)]
            results = []
            for direction, name in enumerate(names):
                windowed[name], given = self._run_direction(node, direction, inputs, layers[name].astype(np.float32))
                results.append(given)
            sequences, *finals = zip(*results, strict=True)
            forced |= dict(zip(node.output, (np.stack(sequences, axis=1), *map(np.stack, finals)), strict=False))
        return self._rest.run(forced, [output.name for output in self._file.proto.graph.output]), windowed

    def _run_direction(
        self, node: Any, direction: int, inputs: list[Any], expected: Array
    ) -> tuple[Array, list[Array]]:
        """What the node gives window by window, and the Y, Y_h and Y_c that its readers are to be given."""
        steps, batch, size = expected.shape
        lengths = np.full(batch, steps, np.int32) if inputs[_LENGTHS] is None else inputs[_LENGTHS]
        reverse, rows = is_reverse(node, direction), np.arange(batch)
        x = reorder(inputs[_X], lengths, reverse)
        h, c = (
            np.zeros((batch, size), np.float32) if state is None else state[direction] for state in inputs[_H : _C + 1]
        )
        session = Session(self._file, _forward_model(self._file.proto, node, direction, inputs), self._runtime)
        windows = []
        for start in range(0, steps, WINDOW):
            left = np.clip(lengths - start, 0, WINDOW).astype(np.int32)
            result = session.run({"x": x[start : start + WINDOW], "lengths": left, "h": h[None], "c": c[None]})
            windows.append(result["y"][:, 0])
            h = expected[min(start + WINDOW, steps) - 1]
            if "final_c" in result:  # the reference holds no cell state, so that is carried
                c = np.where(left[:, None] > 0, result["final_c"][0], c)
        has_steps = lengths[:, None] > 0
        finals = [np.where(has_steps, state, 0) for state in (expected[lengths - 1, rows], c)]
        return np.concatenate(windows), [reorder(expected, lengths, reverse), *finals]


def _forward_model(model: Any, node: Any, direction: int, inputs: list[Any]) -> Any:
    """One direction of the node, running forwards from a given state."""
    attributes = {
        item.name: onnx.helper.get_attribute_value(item) for item in node.attribute if item.name != "direction"
    }
    if directions(node) == 2 and "activations" in attributes:
        count = len(attributes["activations"]) // 2
        first, second = attributes["activations"][:count], attributes["activations"][count:]
        attributes["activations"] = (first, second)[direction]
        for name, users in (("activation_alpha", TAKE_ALPHA), ("activation_beta", TAKE_BETA)):
            if values := attributes.pop(name, [])[sum(a in users for a in first) * direction :]:
                attributes[name] = values
    weights = {
        name: inputs[i][direction : direction + 1]
        for name, i in (("W", 1), ("R", 2), ("B", 3), ("P", 7))
        if inputs[i] is not None
    }
    is_lstm = node.op_type == "LSTM"
    names = [
        "x",
        "W",
        "R",
        "B" if "B" in weights else "",
        "lengths",
        "h",
        *(["c", "P" if "P" in weights else ""] if is_lstm else []),
    ]
    outputs = ["y", "", "final_c"] if is_lstm else ["y"]
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node(node.op_type, names, outputs, **attributes)],
        "window",
        [
            onnx.helper.make_tensor_value_info(n, _INT if n == "lengths" else _FLOAT, None)
            for n in names
            if n and n not in weights
        ],
        [onnx.ValueInfoProto(name=name) for name in outputs if name],
        [onnx.numpy_helper.from_array(array, name) for name, array in weights.items()],
    )
    return onnx.helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)


TAKE_BETA = {b"Affine", b"ScaledTanh", b"HardSigmoid"}
TAKE_ALPHA = TAKE_BETA | {b"LeakyRelu", b"ThresholdedRelu", b"Elu"}
