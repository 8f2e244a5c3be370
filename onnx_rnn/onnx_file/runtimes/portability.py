"""Nodes that another runtime is known to compute wrongly, with no error. benchmarks/portability finds them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from onnx_rnn.onnx_file.nodes import RECURRENT_OPS, attribute, directions, optional


@dataclass(frozen=True)
class Hazard:
    runtime: str
    problem: str
    nodes: tuple[str, ...]

    def __str__(self) -> str:
        names = ", ".join(f"'{name}'" for name in self.nodes)
        return f"{self.runtime} gives wrong results for {names}: {self.problem}."


def hazards(model: Any) -> list[Hazard]:
    graph, found = model.graph, dict[tuple[str, str], list[str]]()
    is_free = any(not size.dim_value for value in graph.input for size in value.type.tensor_type.shape.dim)
    for node in _recurrent_nodes(graph):
        problems = {
            ("OpenVINO", "it ignores masks and lengths, unless --shape fixes every size"): is_free
            and optional(node.input, 4),
            ("OpenVINO", "it ignores peepholes"): optional(node.input, 7),
            ("tract", "it ignores activations other than the default ones"): attribute(node, "activations"),
            ("tract", "it runs a layer forwards that goes only backwards"): attribute(node, "direction") == b"reverse",
        }
        for key in (key for key, applies in problems.items() if applies):
            found.setdefault(key, []).append(node.name)
    return [Hazard(runtime, problem, tuple(names)) for (runtime, problem), names in found.items()]


def _recurrent_nodes(graph: Any) -> Iterator[Any]:
    for node in graph.node:
        if node.op_type in RECURRENT_OPS:
            yield node
        for item in node.attribute:
            if item.HasField("g"):
                yield from _recurrent_nodes(item.g)


_CUDA_ACTIVATIONS = {"LSTM": [[b"Sigmoid", b"Tanh", b"Tanh"]], "GRU": [[b"Sigmoid", b"Tanh"]]}
_CUDA_ACTIVATIONS["RNN"] = [[b"Tanh"], [b"Relu"]]


def cuda_obstacles(graph: Any) -> Iterator[tuple[str, str]]:
    """The recurrent nodes that ONNX Runtime's CUDA provider declines, each with the reason."""
    for node in graph.node:
        for item in node.attribute:
            if item.HasField("g"):
                yield from cuda_obstacles(item.g)
        if node.op_type in RECURRENT_OPS:
            usable = [names * directions(node) for names in _CUDA_ACTIVATIONS[node.op_type]]
            reasons = {
                "its activations": attribute(node, "activations", usable[0]) not in usable,
                "its peepholes": bool(optional(node.input, 7)),
                "its clip": attribute(node, "clip") is not None,
                "its reset before the product": node.op_type == "GRU" and not attribute(node, "linear_before_reset"),
            }
            if any(reasons.values()):
                yield node.name, " and ".join(reason for reason, applies in reasons.items() if applies)
