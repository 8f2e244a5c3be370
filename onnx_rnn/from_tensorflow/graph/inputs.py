"""Work out which inputs the chosen outputs need, and give each a shape."""

from __future__ import annotations

import math

import tensorflow as tf

from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.notes import Notes
from onnx_rnn.core.options import SourceOptions
from onnx_rnn.from_tensorflow.graph.constants import constant_value
from onnx_rnn.from_tensorflow.graph.graph import Graph, is_numeric, plain_name
from onnx_rnn.from_tensorflow.graph.raw import unknown_name


def settle_inputs(graph: Graph, options: SourceOptions, states: set[str], order: list[str], notes: Notes) -> None:
    """Make the inputs exactly what the outputs need, and give each one a shape.

    `states` are placeholders to leave out. `order` lists the nodes as the file does, and orders the inputs found here.
    """
    _choose_inputs(graph, options, states, order)
    _apply_stated_shapes(graph, options)
    for name, tensor in graph.inputs.items():
        node, dtype = graph.maker(tensor), graph.dtype(tensor)
        if not is_numeric(dtype):
            raise RefusedError(
                f"The input '{name}' is of type {dtype.name}. Use --inputs to start where it has become numbers."
            )
        if node.attrs["shape"].rank is None:
            node.attrs["shape"] = _shape_from_use(graph, name, tensor, notes)


def _choose_inputs(graph: Graph, options: SourceOptions, states: set[str], order: list[str]) -> None:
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


def _apply_stated_shapes(graph: Graph, options: SourceOptions) -> None:
    for name, sizes in options.shape.items():
        if plain_name(name) not in graph.inputs:
            raise unknown_name("--shape", name, graph.inputs)
        node = graph.maker(graph.inputs[plain_name(name)])
        if node.attrs["shape"].rank not in (None, len(sizes)):
            raise RefusedError(
                f"--shape gives '{name}' {len(sizes)} axes, but its shape is {node.attrs['shape']}. "
                "Give one size for each of its axes."
            )
        node.attrs["shape"] = tf.TensorShape([size if isinstance(size, int) else None for size in sizes])


def _shape_from_use(graph: Graph, name: str, tensor: str, notes: Notes) -> tf.TensorShape:
    """A shape for an input that states none, taken from the Reshape that reads it. Refuses if there is none."""
    readers = [node for node, _ in graph.consumers()[tensor] if node.op != "Shape"]
    target = _target_sizes(graph, readers[0].inputs[1]) if [node.op for node in readers] == ["Reshape"] else []
    if sum(size < 0 for size in target) != 1:
        raise RefusedError(
            f"The graph does not give the shape of '{name}'. "
            f"State a size or a name for each axis, as in --shape {name}=batch,time,N for a sequence with N values "
            f"in each step, or --shape {name}=batch for lengths. Put the model's own number in place of N."
        )
    width = math.prod(size for size in target if size >= 0)
    notes.add("info", f"'{name}' has no shape in the graph, and is declared [batch, {width}] (--shape changes that).")
    return tf.TensorShape([None, width])


def _target_sizes(graph: Graph, shape: str) -> list[int]:
    """The target shape of a Reshape, with -1 for each size that is not constant."""
    node = graph.maker(shape)
    if node.op == "Pack":
        return [-1 if (size := constant_value(graph, part)) is None else int(size) for part in node.inputs]
    value = constant_value(graph, shape)
    return [] if value is None else [int(size) for size in value]
