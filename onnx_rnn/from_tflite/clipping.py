"""Drop a fused LSTM's clip of its cell state where that changes nothing, since ONNX's LSTM cannot clip.

The TFLite converter gives every fused LSTM a clip at 10, although the Keras model had none.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np

from onnx_rnn.core.array import Array
from onnx_rnn.core.inputs import Feed
from onnx_rnn.core.notes import Notes
from onnx_rnn.from_tensorflow.graph.graph import Node
from onnx_rnn.from_tflite.file.fused import fused_layers
from onnx_rnn.from_tflite.file.subgraphs import Model, Subgraph
from onnx_rnn.from_tflite.original.runner import LiteRunner
from onnx_rnn.gate.reference import Probe
from onnx_rnn.recurrence.value import DEFAULT_ACTIVATIONS

_UNCHANGED = 1e-6
"""A tenth of the default tolerance, which leaves the rest to rounding."""
_STEPS_OF_EACH_INPUT = 64


def drop_idle_clips(
    fused: Sequence[Node], runner: LiteRunner, probes: Callable[[], Sequence[Probe]], streaming: bool, notes: Notes
) -> None:
    """`fused` are the stand-ins for fused ops. `probes` gives the runner's own, and is called only if it is needed."""
    dropped: list[str] = []

    @cache
    def with_clips() -> list[list[Probe]]:
        return [runner.series(feeds) for feeds in _series(probes(), streaming)]

    for node in fused:
        name, clip, plain = node.value.name, node.value.cell.cell_clip, replace(node.value.cell, cell_clip=None)
        # Another activation or a given cell state can take the state anywhere. With an obstacle, no node is gained.
        if clip is None or plain.activations != DEFAULT_ACTIVATIONS["LSTM"] or node.inputs[3] or plain.obstacle:
            continue
        if streaming or not _is_out_of_reach(node, clip):
            unclipped = runner.edited(partial(_remove_clips, names=[*dropped, name]))
            if not with_clips() or not all(_are_same(unclipped, expected) for expected in with_clips()):
                continue
            dropped.append(name)
            notes.add(
                "precondition",
                f"The TFLite file clips the cell state of '{name}' at {clip:g}, and the converted layer does not. "
                "That changed no result on any probe, but inputs that drive the state further can give other results. "
                "If --data holds such inputs, the clip is kept.",
            )
        node.value = replace(node.value, cell=plain)


def _is_out_of_reach(node: Node, clip: float) -> bool:
    """From zeros, the state grows by at most 1 in each step."""
    steps = node.output_types and (node.output_types[0].shape or (None,))[0]
    return isinstance(steps, int) and steps <= clip


def _remove_clips(model: Model, names: Sequence[str]) -> None:
    for layer in fused_layers(Subgraph(model)):
        if layer.name in names:
            layer.op.builtinOptions.cellClip = 0.0


def _series(probes: Sequence[Probe], streaming: bool) -> Iterator[list[Feed]]:
    """Each probe alone. For a stream, also all probes of one shape in a row, each held for long enough to add up."""
    streams: dict[object, list[Feed]] = {}
    for probe in probes:
        yield [probe.inputs]
        steps = min(len(sequence) for sequence in probe.layers.values())
        shapes = tuple(array.shape for array in probe.inputs.values())
        streams.setdefault(shapes, []).extend([probe.inputs] * max(2, _STEPS_OF_EACH_INPUT // steps))
    yield from streams.values() if streaming else ()


def _are_same(runner: LiteRunner, expected: list[Probe]) -> bool:
    def arrays(probes: list[Probe]) -> list[Array]:
        return [array for one in probes for group in (one.outputs, one.layers, one.heads) for array in group.values()]

    pairs = zip(arrays(runner.series([probe.inputs for probe in expected])), arrays(expected), strict=True)
    return all(a.shape == b.shape and np.allclose(a, b, _UNCHANGED, _UNCHANGED, equal_nan=True) for a, b in pairs)
