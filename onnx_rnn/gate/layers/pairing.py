"""Find the node for each of a reference's layers, and say which layers go uncompared."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator

import numpy as np

from onnx_rnn.core.notes import Notes
from onnx_rnn.gate.layers.interface import Values
from onnx_rnn.gate.layers.reading import LAYER_NODES, LayerReader, layer_nodes, places
from onnx_rnn.gate.layers.recurrent_node import RecurrentNode
from onnx_rnn.gate.reference import Probe, Reference
from onnx_rnn.onnx_file.file import OnnxFile
from onnx_rnn.onnx_file.nodes import LOOP_OPS, RECURRENT_OPS
from onnx_rnn.onnx_file.runtimes.runtime import Runtime, RuntimeFailure

_OPAQUE_OPS = ("Loop", "Scan", "If", "DynamicQuantizeLSTM")
"""Nodes that may hold a recurrence whose sequence cannot be read."""


def pair_layers(file: OnnxFile, reference: Reference, runtime: Runtime, notes: Notes) -> OnnxFile:
    """The file, with `paired` filled in for the reference's layers that its metadata does not list."""
    if unplaced := lost_layers(file, reference):
        file = _paired_by_value(file, reference.probes[0], unplaced, runtime)
    if file.paired:
        pairs = ", ".join(f"{name} with {file.paired[name][0]}" for name in reference.layers if name in file.paired)
        notes.add("info", f"The model's metadata does not place these layers, so they are paired by value: {pairs}.")
    _note_uncompared_layers(file, reference, notes)
    return file


def _note_uncompared_layers(file: OnnxFile, reference: Reference, notes: Notes) -> None:
    held = reference.layers
    missing = (layer.name for layer in file.described_layers if layer.op_type in LOOP_OPS and layer.name not in held)
    loops = list(dict.fromkeys([*_unreadable_layers(file), *missing]))
    if lost := lost_layers(file, reference):
        notes.add(
            "warning",
            f"The reference holds layers for which the model has no known node, "
            f"so they are not compared: {_list(lost)}",
        )
    if not held:
        notes.add("info", "The reference holds no layers, so only outputs are compared.")
        return
    if loops:
        notes.add("info", f"These layers are loops, and are compared only through what they feed: {_list(loops)}")
    taken = _taken(file, held)
    others = (layer for layer in file.described_layers if layer.name not in (*loops, *held))
    if rest := [layer.name for layer in others if (layer.node, layer.direction) not in taken]:
        notes.add("info", f"The reference does not hold these layers, so they are not compared: {_list(rest)}")


def lost_layers(file: OnnxFile, reference: Reference) -> list[str]:
    """The reference's layers that the file should have a readable node for, but has none that is known."""
    known = {*places(file), *_unreadable_layers(file)}
    return [name for name in reference.layers if name not in known]


def _unreadable_layers(file: OnnxFile) -> list[str]:
    """The layers in loops that show no sequence, or in other ops than the gate reads."""
    readable = places(file)
    unread = (layer for layer in file.described_layers if layer.name not in readable)
    return list(dict.fromkeys(layer.name for layer in unread if layer.op_type not in RECURRENT_OPS))


def _taken(file: OnnxFile, layers: Collection[str]) -> set[tuple[str, int]]:
    return {(found.node.name, direction) for name, (found, direction) in places(file).items() if name in layers}


def _list(names: list[str]) -> str:
    return f"{', '.join(names)}."


def _paired_by_value(original: OnnxFile, probe: Probe, layers: list[str], runtime: Runtime) -> OnnxFile:
    """Run the probe, and pair each of these layers with the free node whose sequence is nearest to its own."""
    file = original.with_unique_node_names(LAYER_NODES)
    taken = _taken(file, probe.layers)
    nodes = (found for found in layer_nodes(file) if isinstance(found, RecurrentNode))  # a loop may hold anything
    candidates = ((found.node.name, way) for found in nodes for way in range(found.directions))
    file.paired = free = {f"\0{number}": place for number, place in enumerate(candidates) if place not in taken}
    try:
        found = LayerReader(file, free, runtime).run(probe.inputs).layers
    except RuntimeFailure:  # judging will run into this too, and report it
        return original
    has_loops = any(node.op_type in _OPAQUE_OPS for node in file.proto.graph.node)
    wanted = {name: probe.layers[name] for name in layers if name in probe.layers}
    file.paired = {}
    for _, name, key in sorted(_distances(wanted, found, has_loops)):
        if name not in file.paired and free[key] not in file.paired.values():
            file.paired[name] = free[key]
    return file if file.paired else original


def _distances(wanted: Values, found: Values, has_loops: bool) -> Iterator[tuple[float, str, str]]:
    """The mean distance between each layer and each node of its shape.

    If there are more nodes than layers of a shape, the reference leaves some layers out. If the file also has loops, a
    layer that the reference holds may be one of those and have no node of its own. That shape is then not paired.
    """
    nodes, layers = (Counter(array.shape for array in group.values()) for group in (found, wanted))
    for name, expected in wanted.items():
        for key, actual in found.items():
            if actual.shape == expected.shape and not (has_loops and nodes[actual.shape] > layers[actual.shape]):
                yield float(np.nan_to_num(np.abs(actual - expected), nan=np.inf).mean()), name, key
