"""Cut a graph in two: what depends only on the source, and the rest."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

import onnx_ir as ir

from onnx_rnn.edge.decoding.measuring import Ruler
from onnx_rnn.edge.streaming.blame import refusal
from onnx_rnn.onnx_graph.builder import Builder, is_used, outer_values, remove_unused
from onnx_rnn.onnx_graph.sizes import Sizes


def dependents(graph: ir.Graph, inputs: Iterable[ir.Value], sizes: Sizes) -> set[ir.Value]:
    """The inputs, and all that depends on their values. What depends only on their shapes does not count."""
    found = set(inputs)
    graph.sort()
    for node in graph:
        if not found.isdisjoint(_reads(node)):
            found.update(value for value in node.outputs if sizes.facts(value).content is None)
    return found


def cut_off_encoder(graph: ir.Graph, sources: Collection[ir.Value]) -> ir.Graph:
    """Move all that depends only on `sources` to a graph of its own, and return that.

    Its outputs become the last inputs of `graph`, in place of `sources`.
    """
    sizes, own = Sizes(graph), [value for value in graph.inputs if value not in sources]
    in_step = dependents(graph, own, sizes)
    of_source = dependents(graph, sources, sizes) - in_step
    read = (value for node in graph if not in_step.isdisjoint(node.outputs) for value in _reads(node))
    context = [value for value in dict.fromkeys(read) if value in of_source]
    encoder, copies = _copy(graph, [*context, *sources])

    given = [_take_as_input(graph, value, sizes) for value in context]
    _read_sizes_from(graph, [*own, *given], sizes)
    measured = [value for value in sources if is_used(value)]  # for a size that no other value has
    graph.inputs[:] = [*own, *given, *(_take_as_input(graph, value, sizes) for value in measured)]

    encoder.outputs[:] = [copies[value] for value in (*context, *measured)]
    _read_sizes_from(encoder, kept := [copies[value] for value in sources], Sizes(encoder))
    encoder.inputs[:] = kept
    return encoder


def _copy(graph: ir.Graph, values: Sequence[ir.Value]) -> tuple[ir.Graph, dict[ir.Value, ir.Value]]:
    """A copy of the graph, and what each of these values has become in it."""
    results = list(graph.outputs)
    graph.outputs[:] = values
    copy = graph.clone()
    graph.outputs[:] = results
    return copy, dict(zip(values, copy.outputs, strict=True))


def _reads(node: ir.Node) -> list[ir.Value]:
    return [*filter(None, node.inputs), *outer_values(node)]


def _take_as_input(graph: ir.Graph, value: ir.Value, sizes: Sizes) -> ir.Value:
    facts = sizes.facts(value)
    if facts.dtype is None or facts.shape is None:
        raise refusal(value.producer() or value.consumers()[0], "gives the decoder a value of unknown shape")
    shape = [size.declared if set(size.symbols) <= sizes.input_symbols else None for size in facts.shape]
    given = ir.Value(name=value.name, type=ir.TensorType(facts.dtype), shape=ir.Shape(shape))
    graph.inputs.append(given)
    sizes.inherit(given, value)
    value.replace_all_uses_with(given)
    return given


def _read_sizes_from(graph: ir.Graph, inputs: Sequence[ir.Value], sizes: Sizes) -> None:
    """Work out each size from these inputs, if they have it. It may have been read from a value of the other part."""
    remove_unused(graph)
    ruler = Ruler(inputs, sizes)
    for value, builder in [(value, Builder.beside(graph, node)) for node in graph for value in node.outputs]:
        facts = sizes.facts(value)
        if facts.content is None or facts.dtype is None or not facts.content.size:
            continue
        if vector := ruler.measure(facts.content.flat, builder):
            result = vector if facts.content.ndim else builder.op("Squeeze", vector, [0])
            value.replace_all_uses_with(builder.cast(result, facts.dtype), replace_graph_outputs=True)
    remove_unused(graph)
