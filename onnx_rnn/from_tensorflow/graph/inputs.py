"""Work out which inputs the chosen outputs need, and give each a shape."""

from __future__ import annotations

import tensorflow as tf

from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.notes import Notes
from onnx_rnn.core.options import SourceOptions
from onnx_rnn.core.refusals import unknown_name
from onnx_rnn.from_tensorflow.graph.graph import Graph, is_numeric, plain_name
from onnx_rnn.from_tensorflow.graph.sizes.unknown_shapes import find_shapes, flat_shape


def settle_inputs(
    graph: Graph, options: SourceOptions, states: set[str], order: list[str], notes: Notes
) -> dict[str, tf.TensorShape]:
    """Make the inputs exactly what the outputs need, and give each one a shape. Returns the shapes that they had.

    `states` are placeholders to leave out. `order` lists the nodes as the file does, and orders the inputs found here.
    """
    _choose_inputs(graph, options, states, order)
    shapes = {name: graph.maker(tensor).attrs["shape"] for name, tensor in graph.inputs.items()}
    _apply_stated_shapes(graph, options)
    for name, tensor in graph.inputs.items():
        if not is_numeric(dtype := graph.dtype(tensor)) and dtype != tf.string:
            raise RefusedError(
                f"The input '{name}' is of type {dtype.name}. Use --inputs to start where it has become numbers."
            )
    _find_unknown_shapes(graph, notes)
    return shapes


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


def _find_unknown_shapes(graph: Graph, notes: Notes) -> None:
    unknown = {name: tensor for name, tensor in graph.inputs.items() if graph.maker(tensor).attrs["shape"].rank is None}
    found = (find_shapes(graph, list(unknown.values())) if unknown else None) or {}
    for name, tensor in unknown.items():
        if (shape := found.get(tensor, flat_shape(graph, tensor))) is None:
            raise RefusedError(
                f"The graph does not give the shape of '{name}'. "
                f"State a size or a name for each axis, as in --shape {name}=batch,time,N for a sequence with N values "
                f"in each step, or --shape {name}=batch for lengths. Put the model's own number in place of N."
            )
        graph.maker(tensor).attrs["shape"] = tf.TensorShape([size if isinstance(size, int) else None for size in shape])
        graph.maker(tensor).attrs["is_time_major"] = shape[1:2] == ("batch",)
        notes.add(
            "assumption",
            f"'{name}' has no shape in the graph. The ops that read it fit [{', '.join(map(str, shape))}], so that is "
            "declared (--shape changes that).",
        )
