"""Find the boolean inputs that choose between training and inference, and pin them to false."""

from __future__ import annotations

import re

import numpy as np
import tensorflow as tf

from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.notes import Notes
from onnx_rnn.from_tensorflow.graph.graph import Graph, Node, node_of

_TRUE_IN_TRAINING = re.compile(r"train|phase|dropout", re.IGNORECASE)
_TRUE_AT_INFERENCE = re.compile(r"test|infer|eval|predict|determin|(not?|non)_?train|no_?dropout", re.IGNORECASE)
_PASSING = ("Identity", "Squeeze", "Enter")


def pin_training_switches(graph: Graph, wanted: set[str], notes: Notes) -> None:
    """Pin each training switch to false, unless it is in `wanted`.

    A training switch is recognised by its name, or by turning on dropout or batch statistics. Any other boolean stays
    an input, or keeps its default.
    """
    names = {tensor: name for name, tensor in graph.inputs.items()}
    for node in graph.with_op("Placeholder", "PlaceholderWithDefault"):
        name = names.get(node.output(), node.name)
        if node.attrs["dtype"] != tf.bool or name in wanted or node.attrs["shape"].rank:
            continue
        switches = [
            switch for switch in graph.with_op("Switch") if graph.origin(switch.inputs[1], _PASSING) == node.output()
        ]
        last_part = name.rpartition("/")[2]
        trains_if_false, trains_if_true = (_turns_on_training(graph, switches, side) for side in (0, 1))
        if _TRUE_AT_INFERENCE.search(last_part) or (trains_if_false and not trains_if_true):
            raise RefusedError(
                f"The graph has a switch '{name}'. Give its value at inference, as in --set {name}=true."
            )
        if trains_if_true or _TRUE_IN_TRAINING.search(last_part):
            node.become_constant(np.asarray(False))
            graph.inputs.pop(name, None)
            notes.add(
                "assumption", f"'{name}' is taken for a training switch and pinned to false (--set changes that)."
            )
        elif switches:
            node.attrs["shape"] = tf.TensorShape([])


def _turns_on_training(graph: Graph, switches: list[Node], side: int) -> bool:
    """Whether that side of the branches draws random numbers, or normalises by the batch's own statistics."""
    starts = {switch.output(side) for switch in switches}
    inside: set[str] = set()
    for node in graph if starts else ():
        reads = [*map(node_of, node.inputs), *node.controls]
        if node.op != "Merge" and not (starts.isdisjoint(node.inputs) and inside.isdisjoint(reads)):
            inside.add(node.name)
            if "Random" in node.op or (node.op.startswith("FusedBatchNorm") and node.attrs["is_training"]):
                return True
    return False
