"""Apply `--outputs`, `--inputs` and `--set` to a graph."""

from __future__ import annotations

import reprlib
from collections.abc import Collection, Iterable, Mapping

import numpy as np
import tensorflow as tf

from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.notes import Notes
from onnx_rnn.core.options import SourceOptions
from onnx_rnn.core.refusals import unknown_name
from onnx_rnn.from_tensorflow.graph.constants import static_shapes
from onnx_rnn.from_tensorflow.graph.cutting import drop_stranded_effects
from onnx_rnn.from_tensorflow.graph.graph import Graph, Shape, as_tensor, index_of, is_numeric, node_of, plain_name
from onnx_rnn.from_tensorflow.graph.inline import inline_calls
from onnx_rnn.from_tensorflow.graph.raw import RawGraph
from onnx_rnn.from_tensorflow.graph.training.likely_outputs import find_outputs
from onnx_rnn.from_tensorflow.graph.training.switches import pin_stored_switches, pin_training_switches
from onnx_rnn.from_tensorflow.graph.variables import detached_state_updates

PIPELINE_OPS = ("IteratorGetNext", "IteratorGetNextSync", "QueueDequeueV2", "QueueDequeueManyV2", "QueueDequeueUpToV2")
_PLACEHOLDERS = ("Placeholder", "PlaceholderV2", "PlaceholderWithDefault")


def select(raw: RawGraph, options: SourceOptions, notes: Notes) -> set[str]:
    """Leave the graph flat and pruned, with a plain placeholder for each stated input.

    Returns the tensors that --inputs and --set have decided on.
    """
    graph = raw.graph
    if not graph.outputs and not options.outputs:
        graph.outputs = find_outputs(raw, notes)
    flags: dict[str, Collection[str]] = {"--outputs": options.outputs, "--inputs": options.inputs, "--set": options.set}
    _flatten(raw, flags)
    outputs, inputs, pinned = (_take_tensors(raw, flag, names) for flag, names in flags.items())
    if both := set(inputs) & set(pinned):
        raise RefusedError(f"'{both.pop()}' is in both --inputs and --set. Keep it in one of them.")
    graph.outputs = outputs or graph.outputs
    fed = _as_read(graph, inputs or graph.inputs) or _pipeline_outputs(graph, notes)
    graph.inputs = {name: tensor for name, tensor in fed.items() if tensor not in pinned.values()}
    settings = zip(pinned.items(), options.set.values(), strict=True)
    constants = {_pin(raw, name, tensor, value, notes) for (name, tensor), value in settings}
    graph.inputs = {name: _as_placeholder(graph, tensor) for name, tensor in graph.inputs.items()}
    graph.prune()
    if not raw.is_live:
        pin_stored_switches(raw, set(map(node_of, pinned.values())), notes)
    pin_training_switches(graph, set(inputs), notes)
    for node in graph.with_op("PlaceholderWithDefault"):
        node.become("Identity", node.inputs, T=node.attrs["dtype"])
        raw.defaulted.append(node.name)
    if inputs:
        drop_stranded_effects(graph, {*graph.inputs.values(), *(first for first, _ in raw.states.values())})
    return constants | {graph.inputs[name] for name in inputs if name in graph.inputs}


def note_defaults(raw: RawGraph, notes: Notes) -> None:
    """Name the placeholders that keep their default, if they still matter once dropout is off."""
    for name in raw.defaulted:
        if name in raw.graph.nodes:
            notes.add("info", f"'{name}' keeps its default. To feed it, name it in --inputs.")


def _as_read(graph: Graph, inputs: Mapping[str, str]) -> dict[str, str]:
    """Authors name an input with an Identity after the model is built. The model reads the tensor before it."""
    needed = set(graph.ancestors(graph.outputs.values()))
    return {
        name: graph.origin(tensor)
        if graph.maker(tensor) not in needed and graph.maker(graph.origin(tensor)) in needed
        else tensor
        for name, tensor in inputs.items()
    }


def _pipeline_outputs(graph: Graph, notes: Notes) -> dict[str, str]:
    """The batches that the model takes from an iterator or a queue. They become its inputs."""
    needed = graph.ancestors(graph.outputs.values(), stop=lambda tensor: graph.maker(tensor).op in PIPELINE_OPS)
    read = {tensor for node in needed for tensor in node.inputs if graph.maker(tensor).op in PIPELINE_OPS}
    if not read or not all(is_numeric(graph.dtype(t)) and _shape_at_cut(graph, t) != () for t in read):
        return {}
    cuts = {plain_name(tensor): tensor for tensor in sorted(read, key=lambda t: (node_of(t), index_of(t)))}
    notes.add("info", f"The graph's input pipeline is cut off, so you feed what it gave: {', '.join(cuts)}.")
    return cuts


def _flatten(raw: RawGraph, flags: Mapping[str, Collection[str]]) -> None:
    """Inline the graph's calls. Marks keep track of the tensors that the flags name, and of updates to a state."""
    graph = raw.graph
    found = {(flag, name): _lookup(raw, flag, name) for flag, names in flags.items() for name in names}
    graph.marks |= {f"{flag} {name}": tensor for (flag, name), tensor in found.items() if tensor}
    ends = [tensor for (flag, _), tensor in found.items() if tensor and flag == "--outputs"]
    updates = detached_state_updates(graph, ends or graph.outputs.values())
    graph.marks |= {f"update {node.name}": node.output() for node in updates}
    if graph.outputs or all(found.values()):  # a name that is not found yet may lie inside any call
        graph.prune()
    inline_calls(graph, raw.library)
    graph.nameable = frozenset(() if raw.known_names else graph.nodes)


def _take_tensors(raw: RawGraph, flag: str, names: Iterable[str]) -> dict[str, str]:
    """The tensors of the flat graph that a flag names. Their marks are removed."""
    graph, tensors = raw.graph, {}
    for name in names:
        tensor = graph.marks.pop(f"{flag} {name}", None) or _lookup(raw, flag, name)
        if tensor is None or not _has_output(graph, tensor):
            raise unknown_name(flag, name, raw.known_names or [*graph.inputs, *graph.outputs, *graph.nodes])
        tensors[plain_name(name)] = tensor
    return tensors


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
            "Name a tensor before or after it instead."
        ) from None


def _pin(raw: RawGraph, name: str, tensor: str, value: object, notes: Notes) -> str:
    """Give a tensor a value. Returns the tensor that then holds it."""
    graph, node = raw.graph, raw.graph.maker(tensor)
    dtype = node.attrs["dtype"] if node.op == "VarHandleOp" else graph.dtype(tensor)
    shape = node.attrs.get("shape", tf.TensorShape(None))
    try:
        given = np.asarray(value)
        array = given.astype(dtype.as_numpy_dtype)
        if given.dtype.kind not in "biuf" or not (dtype.is_floating or np.array_equal(array, given)):
            raise ValueError
        if shape.is_fully_defined():
            array = np.broadcast_to(array, shape.as_list()).copy()
        elif not shape.is_compatible_with(array.shape):
            raise ValueError
    except (TypeError, ValueError, OverflowError):
        raise RefusedError(
            f"--set {name}={value} does not fit: '{name}' is {dtype.name} of shape {shape}. Give a value of that kind."
        ) from None
    notes.add("info", f"'{name}' is pinned to {reprlib.repr(given.tolist())}.")
    if node.op in (*_PLACEHOLDERS, "VarHandleOp", "Const"):
        raw.pin(node, array)
        return tensor
    constant = graph.add_constant(f"{node.name}/pinned", array)
    graph.redirect({tensor: constant})
    if graph.is_enclosed(node):
        graph.maker(constant).controls = [node.name]  # keeps the constant in the same loop or branch
    return constant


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
