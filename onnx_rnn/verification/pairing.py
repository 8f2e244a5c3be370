"""Find the node for each of a reference's layers, and say which layers go uncompared."""

from __future__ import annotations

import copy
from collections import Counter

import numpy as np

from onnx_rnn.notes import Notes
from onnx_rnn.verification.isolation import Runtime, RuntimeFailure
from onnx_rnn.verification.layers import LayerReader
from onnx_rnn.verification.reference import Probe, Reference
from onnx_rnn.verification.runtime import RECURRENT_OPS, OnnxFile, directions


def pair_layers(file: OnnxFile, reference: Reference, runtime: Runtime, notes: Notes) -> OnnxFile:
    """The file, knowing the nodes of as many layers as can be found: by its metadata, or else by their values."""
    held = list(dict.fromkeys(name for probe in reference.probes for name in probe.layers))
    described = {layer.name: layer for layer in file.metadata.layers} if file.metadata else {}
    loops = [name for name, layer in described.items() if layer.op_type not in RECURRENT_OPS]
    if unplaced := [name for name in held if name not in file.layer_nodes() and name not in loops]:
        file = _paired_by_value(file, reference.probes[0], unplaced, runtime)
    if file.paired:
        pairs = ", ".join(f"{name} with {node}" for name, (node, _) in file.paired.items())
        notes.add("info", f"The model's metadata does not place these layers, so they are paired by value: {pairs}.")
    if lost := [name for name in unplaced if name not in file.paired]:
        notes.add(
            "warning",
            "The reference holds layers for which the model has no known node, so they are not compared: "
            f"{_list(lost)}",
        )
    if not held:
        notes.add("info", "The reference holds no layers, so only outputs are compared.")
    else:
        if loops:
            notes.add("info", f"These layers are loops, and are compared only through what they feed: {_list(loops)}")
        taken = {(node.name, direction) for name, (node, direction) in file.layer_nodes().items() if name in held}
        others = {name: layer for name, layer in described.items() if name not in (*loops, *held)}
        if rest := [name for name, layer in others.items() if (layer.node, layer.direction) not in taken]:
            notes.add("info", f"The reference does not hold these layers, so they are not compared: {_list(rest)}")
    return file


def _list(names: list[str]) -> str:
    return f"{', '.join(names)}."


def _paired_by_value(original: OnnxFile, probe: Probe, layers: list[str], runtime: Runtime) -> OnnxFile:
    """Where as many nodes as layers give a sequence of some shape, each layer gets the nearest of them."""
    file = copy.copy(original)
    file.proto = original.edited()
    taken = {(node.name, direction) for name, (node, direction) in file.layer_nodes().items() if name in probe.layers}
    uses = Counter(node.name for node in file.proto.graph.node)
    free: dict[str, tuple[str, int]] = {}
    for position, node in enumerate(file.proto.graph.node):
        if node.op_type in RECURRENT_OPS:
            if not node.name or uses[node.name] > 1:
                node.name = f"{node.name or node.op_type} (node {position})"
            free |= {
                f"\0{position}/{i}": (node.name, i) for i in range(directions(node)) if (node.name, i) not in taken
            }
    file.paired = free
    try:
        found = LayerReader(file, free, runtime).read(probe.inputs)
    except RuntimeFailure:  # judging will run into this too, and report it
        return original
    wanted = {name: probe.layers[name] for name in layers if name in probe.layers}
    counts = [Counter(array.shape for array in group.values()) for group in (found, wanted)]
    distances = sorted(
        (float(np.nan_to_num(np.abs(actual - expected), nan=np.inf).mean()), name, key)
        for name, expected in wanted.items()
        for key, actual in found.items()
        if actual.shape == expected.shape and counts[0][actual.shape] == counts[1][actual.shape]
    )
    file.paired = {}
    for _, name, key in distances:
        if name not in file.paired and free[key] not in file.paired.values():
            file.paired[name] = free[key]
    return file if file.paired else original
