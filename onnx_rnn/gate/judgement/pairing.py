"""Find the node for each of a reference's layers, and say which layers go uncompared."""

from __future__ import annotations

import copy
from collections import Counter

import numpy as np

from onnx_rnn.core.array import Array
from onnx_rnn.core.notes import Notes
from onnx_rnn.core.options import Tolerance
from onnx_rnn.gate.layers.reading import LayerReader
from onnx_rnn.gate.reference import Probe, Reference
from onnx_rnn.onnx_file.file import OnnxFile
from onnx_rnn.onnx_file.nodes import RECURRENT_OPS, directions
from onnx_rnn.onnx_file.runtimes.isolation import Runtime, RuntimeFailure

_OPAQUE_OPS = ("Loop", "Scan", "If", "DynamicQuantizeLSTM")
"""Nodes that may hold a recurrence whose sequence cannot be read."""


def pair_layers(file: OnnxFile, reference: Reference, runtime: Runtime, notes: Notes) -> OnnxFile:
    """The file, knowing the nodes of as many layers as can be found: by its metadata, or else by their values."""
    held = list(dict.fromkeys(name for probe in reference.probes for name in probe.layers))
    described = {layer.name: layer for layer in file.metadata.layers} if file.metadata else {}
    loops = [name for name, layer in described.items() if layer.op_type not in RECURRENT_OPS]
    if unplaced := lost_layers(file, reference):
        file = _paired_by_value(file, reference.probes[0], unplaced, runtime)
    if file.paired:
        pairs = ", ".join(f"{name} with {file.paired[name][0]}" for name in held if name in file.paired)
        notes.add("info", f"The model's metadata does not place these layers, so they are paired by value: {pairs}.")
    if lost := lost_layers(file, reference):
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


def lost_layers(file: OnnxFile, reference: Reference) -> list[str]:
    """The reference's layers for which the file has no known node, other than those that it calls loops."""
    described = file.metadata.layers if file.metadata else []
    known = {*file.layer_nodes(), *(layer.name for layer in described if layer.op_type not in RECURRENT_OPS)}
    return list(dict.fromkeys(name for probe in reference.probes for name in probe.layers if name not in known))


def has_constant_outputs(reference: Reference) -> bool:
    """Whether a model that ignored its inputs would agree, as behind a saturated softmax. One row cannot tell."""
    default = Tolerance()
    by_output: dict[str, list[Array]] = {}
    for probe in reference.probes:
        for name, array in probe.outputs.items():
            if array.size:
                by_output.setdefault(name, []).append(array.reshape(-1, array.shape[-1] if array.ndim > 1 else 1))
    for tables in by_output.values():
        if len({table.shape[1] for table in tables}) > 1:  # the last axis is time
            tables = [table.reshape(-1, 1) for table in tables]
        rows = np.concatenate(tables).astype(np.float64)
        if len(rows) < 2 or not np.allclose(rows, rows[0], default.rtol, default.atol, equal_nan=True):
            return False
    return True


def _list(names: list[str]) -> str:
    return f"{', '.join(names)}."


def _paired_by_value(original: OnnxFile, probe: Probe, layers: list[str], runtime: Runtime) -> OnnxFile:
    """Among those of one shape, the nearest layer and node are paired first.

    With more nodes than layers, the reference leaves layers out. If the file also has loops, a layer that is held may
    be one of those, so that no node is its own, and nothing of that shape is paired.
    """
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
    has_loops = any(node.op_type in _OPAQUE_OPS for node in file.proto.graph.node)
    distances = sorted(
        (float(np.nan_to_num(np.abs(actual - expected), nan=np.inf).mean()), name, key)
        for name, expected in wanted.items()
        for key, actual in found.items()
        if actual.shape == expected.shape and not (has_loops and counts[0][actual.shape] > counts[1][actual.shape])
    )
    file.paired = {}
    for _, name, key in distances:
        if name not in file.paired and free[key] not in file.paired.values():
            file.paired[name] = free[key]
    return file if file.paired else original
