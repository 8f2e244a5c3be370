"""Find where a model has dropout, and what turns it on."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from onnx_rnn.from_tensorflow.files.keras_config import Config, dictionaries
from onnx_rnn.from_tensorflow.graph.graph import Graph, Node
from onnx_rnn.source.description import IN_TRAINING, Dropout

ON_THE_STATE = "on the recurrent state"
ALWAYS_ON = "on at inference"
FUSED_OPS = ("CudnnRNN", "CudnnRNNV2", "CudnnRNNV3", "BlockLSTM", "BlockLSTMV2", "LSTMBlockCell", "GRUBlockCell")
PLACEHOLDERS = ("Placeholder", "PlaceholderV2", "PlaceholderWithDefault")
KERAS_RECURRENT = ("LSTM", "GRU", "SimpleRNN", "RNN", "CuDNNLSTM", "CuDNNGRU", "ConvLSTM1D", "ConvLSTM2D", "ConvLSTM3D")
_TESTS = ("Floor", "GreaterEqual", "Less")


def _place(follows_a_layer: bool, feeds_a_layer: bool) -> str:
    if follows_a_layer:
        return "between recurrent layers" if feeds_a_layer else "after the recurrent layers"
    return "before the recurrent layers" if feeds_a_layer else "beside the recurrent layers"


def keras_dropout(config: Config) -> list[Dropout]:
    """The dropout of a configuration. Its place follows from the order of the layers: from input to output."""
    found: list[tuple[int, bool | None, bool]] = []  # layers before it, whether it feeds one, whether it is forced
    count = 0
    for entry, is_forced in _keras_layers(config, False):
        kind, settings = entry["class_name"], entry["config"]
        if kind.endswith("Dropout") and (settings.get("rate") or settings.get("p")):
            found.append((count, False, is_forced))
        found += [(count, True, is_forced) for key in ("dropout", "dropout_W") if settings.get(key)]
        found += [(count, None, is_forced) for key in ("recurrent_dropout", "dropout_U") if settings.get(key)]
        count += kind in (*KERAS_RECURRENT, "LSTMCell", "GRUCell", "SimpleRNNCell") and kind != "RNN"
    return _distinct(
        Dropout(
            ON_THE_STATE if feeds is None else _place(before > 0, feeds or before < count),
            ALWAYS_ON if is_forced else IN_TRAINING,
        )
        for before, feeds, is_forced in found
    )


def _keras_layers(item: Any, is_forced: bool) -> Iterator[tuple[Config, bool]]:
    """Each layer and cell, and whether it is called with `training=True`."""
    if isinstance(item, dict) and isinstance(item.get("class_name"), str) and isinstance(item.get("config"), dict):
        is_forced |= any(call.get("training") is True for call in dictionaries(item.get("inbound_nodes")))
        yield item, is_forced
    if isinstance(item, dict | list):
        for member in item if isinstance(item, list) else (v for key, v in item.items() if key != "backward_layer"):
            yield from _keras_layers(member, is_forced)


def _distinct(found: Iterable[Dropout]) -> list[Dropout]:
    return list(dict.fromkeys(found))


class GraphDropout:
    """The dropout of a flat graph that is pruned to its outputs, and not yet set for inference."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._consumers = graph, graph.consumers()
        self._masks = [
            (draw, test, applied)
            for draw in graph.with_op("RandomUniform")
            if (test := self._next(draw, _TESTS)) and (applied := self._next(test, ("Mul", "SelectV2", "Select")))
        ]

    def _next(self, start: Node, ops: tuple[str, ...]) -> Node | None:
        level = [start]
        for _ in range(6):  # scaling the draw to its range, casts, and the way into a loop or a branch
            level = [reader for node in level for i in (0, 1) for reader, _ in self._consumers[node.output(i)]]
            if found := next((node for node in level if node.op in ops), None):
                return found
        return None

    def _rates(self, draw: Node, test: Node) -> list[Node]:
        """The scalar inputs that the rate is computed from: numbers, or a flag that chooses between two."""
        nodes = self._graph.ancestors(test.inputs, stop=draw.output().__eq__)
        scalars = (node for node in nodes if node.op in PLACEHOLDERS and not node.attrs["shape"].rank)
        return [node for node in scalars if node.attrs["dtype"].is_floating or node.attrs["dtype"].is_bool]

    def rate_inputs(self) -> list[Node]:
        return [node for draw, test, _ in self._masks for node in self._rates(draw, test)]

    def described(self) -> list[Dropout]:
        graph = self._graph
        cells = graph.with_op(*FUSED_OPS)
        if self._masks:  # only a cell's activation reads its own result, unless the steps are unrolled
            has_loops = bool(graph.with_op("NextIteration"))
            activations = graph.with_op("Tanh", "Relu") if has_loops else [] if cells else graph.with_op("Tanh")
            cells += [node for node in activations if not has_loops or node in graph.ancestors(node.inputs)]
        feeding = set(graph.ancestors(tensor for cell in cells for tensor in cell.inputs))
        found = []
        for draw, test, applied in self._masks:
            before = set(graph.ancestors(applied.inputs))
            place = ON_THE_STATE if applied in before else _place(not before.isdisjoint(cells), applied in feeding)
            found.append(Dropout(place, self._control(draw, test)))
        inside = Dropout("between the layers of a cuDNN op", IN_TRAINING)
        return _distinct([*found, *(inside for node in cells if node.attrs.get("dropout"))])

    def _control(self, draw: Node, test: Node) -> str:
        graph = self._graph
        own = graph.ancestors([draw.output()], controls=True, stop=lambda tensor: graph.maker(tensor).op == "Merge")
        conditions = [n.inputs[1] for n in own if n.op == "Switch" and graph.maker(n.inputs[1]).op != "LoopCond"]
        flags = [n.name for n in graph.ancestors(conditions) if n.op in PLACEHOLDERS and n.attrs["dtype"].is_bool]
        if flags:
            return f"switched by '{flags[0]}'"
        if rates := self._rates(draw, test):
            return f"at the rate that '{rates[0].name}' feeds"
        return "in a branch" if conditions else "at a fixed rate"
