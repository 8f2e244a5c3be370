"""Choose a graph's inputs and outputs, and pin its switches."""

from __future__ import annotations

import math
import reprlib
from typing import Any

import numpy as np
import tensorflow as tf

from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.notes import Notes
from onnx_rnn.core.options import SourceOptions
from onnx_rnn.from_tensorflow.graph.constants import constant_value, static_shapes
from onnx_rnn.from_tensorflow.graph.graph import Graph, Shape, as_tensor, index_of, node_of, plain_name
from onnx_rnn.from_tensorflow.graph.inline import inline_calls
from onnx_rnn.from_tensorflow.graph.likely_outputs import find_outputs
from onnx_rnn.from_tensorflow.graph.raw import RawGraph, unknown_name
from onnx_rnn.from_tensorflow.graph.switches import pin_training_switches
from onnx_rnn.from_tensorflow.graph.variables import detached_state_updates

_PLACEHOLDERS = ("Placeholder", "PlaceholderV2", "PlaceholderWithDefault")


def select(raw: RawGraph, options: SourceOptions, notes: Notes) -> None:
    """Leave the graph flat and pruned, with a plain placeholder for each stated input."""
    graph = raw.graph
    flags = {"--outputs": options.outputs, "--inputs": options.inputs, "--set": options.set}
    named = [(flag, name) for flag, names in flags.items() for name in names]
    if not graph.outputs and not options.outputs:
        graph.outputs = find_outputs(graph, notes)
    # Marks follow their tensors while calls are inlined. Some names exist only after that.
    found = {f"{flag} {name}": _lookup(raw, flag, name) for flag, name in named}
    graph.marks |= {key: tensor for key, tensor in found.items() if tensor}
    ends = [tensor for key, tensor in found.items() if tensor and key.startswith("--outputs")]
    graph.marks |= {
        f"update {node.name}": node.output() for node in detached_state_updates(graph, ends or graph.outputs.values())
    }
    if graph.outputs or all(found.values()):
        graph.prune()
    inline_calls(graph, raw.library)

    def take(flag: str, name: str) -> str:
        tensor = graph.marks.pop(f"{flag} {name}", None) or _lookup(raw, flag, name)
        if tensor is None or not _has_output(graph, tensor):
            raise unknown_name(flag, name, raw.known_names or [*graph.inputs, *graph.outputs, *graph.nodes])
        return tensor

    chosen = {flag: {plain_name(name): take(flag, name) for name in names} for flag, names in flags.items()}
    graph.outputs = chosen["--outputs"] or graph.outputs
    graph.inputs = {k: v for k, v in (chosen["--inputs"] or graph.inputs).items() if v not in chosen["--set"].values()}
    if both := set(chosen["--inputs"]) & set(chosen["--set"]):
        raise RefusedError(f"'{both.pop()}' is in both --inputs and --set. Keep it in one of them.")
    for (name, tensor), value in zip(chosen["--set"].items(), options.set.values(), strict=True):
        _pin(graph, name, tensor, value, notes)
    graph.inputs = {name: _as_placeholder(graph, tensor) for name, tensor in graph.inputs.items()}
    graph.prune()
    pin_training_switches(graph, set(chosen["--inputs"]), notes)
    for node in graph.with_op("PlaceholderWithDefault"):
        node.become("Identity", node.inputs, T=node.attrs["dtype"])
        notes.add("info", f"'{node.name}' keeps its default. To feed it, name it in --inputs.")


def _lookup(raw: RawGraph, flag: str, name: str) -> str | None:
    graph = raw.graph
    tables = [graph.outputs if flag == "--outputs" else graph.inputs, raw.names]
    found = next((table[key] for table in tables for key in (name, plain_name(name)) if key in table), None)
    if found is None and not raw.known_names and node_of(as_tensor(name)) in graph.nodes:
        return as_tensor(name)
    return found


def _has_output(graph: Graph, tensor: str) -> bool:
    try:
        return index_of(tensor) < len(graph.maker(tensor).output_dtypes())
    except (AttributeError, KeyError):
        raise RefusedError(
            f"'{plain_name(tensor)}' is made by the op {graph.maker(tensor).op}, which this TensorFlow does not have. "
            "Name a tensor beside it."
        ) from None


def _pin(graph: Graph, name: str, tensor: str, value: Any, notes: Notes) -> None:
    dtype, shape = graph.dtype(tensor), graph.maker(tensor).attrs.get("shape", tf.TensorShape(None))
    try:
        given = np.asarray(value)
        array = given.astype(dtype.as_numpy_dtype)
        if given.dtype.kind not in "biuf" or not (dtype.is_floating or np.array_equal(array, given)):
            raise ValueError
        if shape.is_fully_defined():
            array = np.broadcast_to(array, shape.as_list()).copy()
        elif not shape.is_compatible_with(array.shape):
            raise ValueError
    except (TypeError, ValueError):
        raise RefusedError(
            f"--set {name}={value} does not fit: '{name}' is {dtype.name} of shape {shape}. Give a value of that kind."
        ) from None
    if graph.maker(tensor).op in _PLACEHOLDERS:
        graph.maker(tensor).become_constant(array)
    else:
        graph.redirect({tensor: graph.add_constant(f"{node_of(tensor)}/pinned", array)})
    notes.add("info", f"'{name}' is pinned to {reprlib.repr(given.tolist())}.")


def _as_placeholder(graph: Graph, tensor: str) -> str:
    node, dtype = graph.maker(tensor), graph.dtype(tensor)
    if node.op in _PLACEHOLDERS:
        node.become("Placeholder", [], dtype=dtype, shape=node.attrs["shape"])
        return tensor
    placeholder = graph.add_placeholder(f"{node.name}/input", dtype, _shape_at_cut(graph, tensor))
    graph.redirect({tensor: placeholder})
    return placeholder


def _shape_at_cut(graph: Graph, tensor: str) -> Shape:
    node = graph.maker(graph.origin(tensor))
    for key in ("output_shapes", "shapes"):  # an iterator or a queue
        if stated := node.attrs.get(key):
            shape = stated[index_of(graph.origin(tensor))]
            return None if shape.rank is None else tuple(shape.as_list())
    try:
        return static_shapes(graph, [tensor])[tensor]
    except Exception:  # what is being cut off may be anything at all
        return None


def settle_inputs(graph: Graph, options: SourceOptions, states: set[str], order: list[str], notes: Notes) -> None:
    """Make the inputs exactly what the outputs need, and give each one a shape. `order` is the file's, of nodes."""
    needed = graph.ancestors(graph.outputs.values(), controls=True)
    placeholders = [node.output() for node in needed if node.op == "Placeholder" and node.output() not in states]
    position = {f"{name}:0": index for index, name in enumerate(order)}
    others = sorted(set(placeholders) - set(graph.inputs.values()), key=lambda t: (position.get(t, len(order)), t))
    if others and options.inputs:
        names = ", ".join(f"'{plain_name(tensor)}'" for tensor in others)
        raise RefusedError(f"The outputs also need {names}. Add each to --inputs, or pin it with --set.")
    if options.outputs and not options.inputs:
        graph.inputs = {name: tensor for name, tensor in graph.inputs.items() if tensor in placeholders}
    graph.inputs |= {plain_name(tensor): tensor for tensor in others}
    if not graph.inputs:
        raise RefusedError("The outputs depend on no input. Name the tensor that should become one with --inputs.")
    for name, sizes in options.shape.items():
        if plain_name(name) in graph.inputs:
            node = graph.maker(graph.inputs[plain_name(name)])
            if node.attrs["shape"].rank not in (None, len(sizes)):
                raise RefusedError(f"--shape gives '{name}' {len(sizes)} axes, but its shape is {node.attrs['shape']}.")
            node.attrs["shape"] = tf.TensorShape([size if isinstance(size, int) else None for size in sizes])
        else:
            raise unknown_name("--shape", name, graph.inputs)
    for name, tensor in graph.inputs.items():
        node, dtype = graph.maker(tensor), graph.dtype(tensor)
        if not (dtype.is_floating or dtype.is_integer or dtype.is_bool):
            raise RefusedError(
                f"The input '{name}' is of type {dtype.name}. Use --inputs to start where it has become numbers."
            )
        if node.attrs["shape"].rank is None:
            node.attrs["shape"] = _shape_from_use(graph, name, tensor, notes)


def _shape_from_use(graph: Graph, name: str, tensor: str, notes: Notes) -> tf.TensorShape:
    readers = [node for node, _ in graph.consumers()[tensor] if node.op != "Shape"]
    target = _target_sizes(graph, readers[0].inputs[1]) if [node.op for node in readers] == ["Reshape"] else []
    if sum(size < 0 for size in target) != 1:
        raise RefusedError(
            f"The graph does not give the shape of '{name}'. "
            f"State a size or a name for each axis, as in --shape {name}=batch,time,40 for a sequence or --shape "
            f"{name}=batch for lengths."
        )
    width = math.prod(size for size in target if size >= 0)
    notes.add("info", f"'{name}' has no shape in the graph, and is declared [batch, {width}] (--shape changes that).")
    return tf.TensorShape([None, width])


def _target_sizes(graph: Graph, shape: str) -> list[int]:
    """With -1 for each size that is not constant."""
    node = graph.maker(shape)
    if node.op == "Pack":
        return [-1 if (size := constant_value(graph, part)) is None else int(size) for part in node.inputs]
    value = constant_value(graph, shape)
    return [] if value is None else [int(size) for size in value]
