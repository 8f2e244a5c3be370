"""Find the ops that run a whole recurrent layer, and say where each direction's tensors are."""

from __future__ import annotations

from dataclasses import dataclass

from onnx_rnn.from_tflite.file.subgraphs import ABSENT, Operator, Subgraph, numbered

# For each direction: the positions of its weights among the op's inputs, and those of its states.
_DIRECTIONS = {
    "UNIDIRECTIONAL_SEQUENCE_LSTM": [([*range(1, 18), *range(20, 24)], [18, 19])],
    "BIDIRECTIONAL_SEQUENCE_LSTM": [([*range(1, 18)], [35, 36]), ([*range(18, 35)], [37, 38])],
    "UNIDIRECTIONAL_SEQUENCE_RNN": [([1, 2, 3], [4])],
    "BIDIRECTIONAL_SEQUENCE_RNN": [([1, 2, 3], [4]), ([5, 6, 7], [8])],
}
FUSED_OPS = tuple(_DIRECTIONS)
SECOND_INPUT = {"BIDIRECTIONAL_SEQUENCE_LSTM": 39, "BIDIRECTIONAL_SEQUENCE_RNN": 9}


@dataclass(frozen=True)
class FusedLayer:
    """One direction of a fused op."""

    name: str
    kind: str
    op: Operator
    is_backward: bool
    weights: list[int]
    states: list[int]
    first_width: int
    """The size of the forward output, which comes first where the op joins both."""


def fused_layers(graph: Subgraph) -> list[FusedLayer]:
    layers, names = [], list[str]()
    for op in graph.with_kind(*FUSED_OPS):
        kind = graph.kind(op)
        names.append(name := numbered(kind.rpartition("_")[2].lower(), names))
        first_width = graph.shape(op.inputs[_DIRECTIONS[kind][0][1][0]])[-1] or 0
        for direction, (weights, states) in enumerate(_DIRECTIONS[kind]):
            full = f"{name}/{('forward', 'backward')[direction]}" if kind in SECOND_INPUT else name
            tensors = [[input_at(op, position) for position in group] for group in (weights, states)]
            layers.append(FusedLayer(full, kind, op, bool(direction), tensors[0], tensors[1], first_width))
    return layers


def input_at(op: Operator, position: int) -> int:
    return int(op.inputs[position]) if position < len(op.inputs) else ABSENT
