"""Split a teacher-forced model into an encoder and one step of its decoder."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace

import onnx_ir as ir

from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.inputs import InputSpec
from onnx_rnn.core.options import Dimension, SourceOptions, option_words
from onnx_rnn.core.refusals import CannotStreamError
from onnx_rnn.edge.decoder import BATCH
from onnx_rnn.edge.decoding.cutting import cut_off_encoder, dependents
from onnx_rnn.edge.decoding.free_steps import free_steps
from onnx_rnn.edge.decoding.loops import hoist_invariants, pin_sizes_after_loops, with_marked_loops
from onnx_rnn.edge.decoding.measuring import declare_size
from onnx_rnn.edge.decoding.one_step import as_one_step, fix_at_one, step_counts
from onnx_rnn.onnx_file.metadata import TIME
from onnx_rnn.onnx_graph.builder import Builder, forget_inner_shapes, is_used, remove_unused
from onnx_rnn.onnx_graph.cleanup import finish
from onnx_rnn.onnx_graph.naming import order_nodes, rename
from onnx_rnn.onnx_graph.simplified import Simplified
from onnx_rnn.onnx_graph.sizes import ONE, Facts, Shape, Size, Sizes, product
from onnx_rnn.onnx_graph.strings import add_strings

_BATCH, _TIME = Size(1, (BATCH,)), Size(1, (TIME,))
_Shapes = dict[str, list[Dimension]]


@dataclass(frozen=True)
class Split:
    """Two finished graphs, and what `parts.Entry` says about them."""

    encoder: ir.Graph
    step: ir.Graph
    input: str
    one_hot: bool
    tokens: int | None
    scores: str
    classes: int
    states: list[str]
    lengths: list[str]


def token_input(specs: Sequence[InputSpec], name: str) -> InputSpec:
    """The input that --decoder names. Refuses one that cannot be a decoder's, going by the inputs alone."""
    spec = next((spec for spec in specs if spec.name.removesuffix(":0") == name.removesuffix(":0")), None)
    if spec is None:
        raise RefusedError(
            f"--decoder names '{name}', and the model's inputs are {', '.join(spec.name for spec in specs)}. "
            "Name the one that takes the tokens so far."
        )
    if len(specs) == 1:
        raise RefusedError(
            f"'{name}' is the model's only input, so there is no encoder to split off. "
            "To run it a token at a time, use --streaming."
        )
    if spec.dtype == "str":
        raise RefusedError(f"'{name}' holds strings, and a decoder reads ids. Start at those with --inputs.")
    if spec.batch_axis is None or spec.time_axis is None:
        raise RefusedError(f"'{name}' is not a batch of sequences. Give --decoder the input with the tokens so far.")
    if spec.shape[spec.time_axis] == 1:
        raise RefusedError(f"'{name}' takes a single step already. Give --decoder the model that was trained.")
    if isinstance(batch := spec.shape[spec.batch_axis], int):
        rows = (one for one in specs if one.batch_axis is not None and one.shape[one.batch_axis] == batch)
        freed = SourceOptions(shape={one.name: one.with_batch(BATCH).shape for one in rows})
        raise RefusedError(
            f"The batch of '{name}' is fixed at {batch}, and a search needs a row for each beam. "
            f"Add {shlex.join(option_words(freed))}.",
            remedy={"shape": freed.shape},
        )
    return spec


def split(whole: Simplified, name: str) -> Split:
    """Split the model at the decoder's input `name`. `whole` stays as it is."""
    spec = token_input(whole.specs, name)
    try:
        return _split(whole, spec)
    except CannotStreamError as error:
        problem = f"The model cannot decode '{name}' a token at a time: {error.cause}."
        raise RefusedError(f"{problem}{_advice_on_loops(whole)}") from None


def _advice_on_loops(whole: Simplified) -> str:
    """`free_steps` does not reach into a loop, but reading the source again may."""
    freed = {
        one.name: [f"{one.name}_{TIME}" if axis == one.time_axis else size for axis, size in enumerate(one.shape)]
        for one in whole.specs
        if one.time_axis is not None and isinstance(one.shape[one.time_axis], int)
        if one.role == "ids" or len(one.shape) > 2
    }
    if not (freed and any(node.op_type == "Loop" for node in whole.graph)):
        return ""
    return f" A layer that stays a loop needs free lengths: try {shlex.join(option_words(SourceOptions(shape=freed)))}."


def decoder_inputs(whole: Simplified) -> list[str]:
    """The inputs at which the model can be split."""
    found = []
    for spec in whole.specs:
        try:
            found.append(split(whole, spec.name).input)
        except RefusedError:
            continue
    return found


def _split(whole: Simplified, spec: InputSpec) -> Split:
    graph = whole.graph.clone()
    names = {value: one.name for value, one in zip(graph.inputs, whole.specs, strict=True)}
    tokens = next(value for value, name in names.items() if name == spec.name)
    shapes = _shapes(whole.specs, spec)
    _declare_shapes(graph, whole.specs, shapes, spec)
    width = _width(tokens, spec, Sizes(graph))
    limit = width if width > 1 else None if spec.is_limit_guessed else spec.limit
    scores, classes = _keep_scores(graph, whole.outputs, tokens, limit)
    if 1 < width < classes:
        raise RefusedError(
            f"'{spec.name}' has {width} values in each step, so it is neither ids nor one-hot for the {classes} "
            f"classes of '{scores}'. Start the model at the tokens with --inputs, or step it with --streaming."
        )
    counts = step_counts(graph)
    states = as_one_step(graph, tokens, list(names.values()), [scores])
    fix_at_one(graph, counts)
    hoist_invariants(graph)
    sources = [value for value in names if value not in (tokens, *counts) and is_used(value)]
    graph.inputs[:] = [tokens, *graph.inputs[len(names) :], *counts, *sources]
    encoder = cut_off_encoder(graph, sources)
    graph.inputs[:] = [value for value in graph.inputs if value not in counts]
    if not (encoder.outputs and any(BATCH in shapes[names[value]] for value in sources)):
        raise RefusedError(
            f"'{scores}' depends on no other batch than that of '{spec.name}', so there is no encoder to split off. "
            "To run the model a token at a time, use --streaming."
        )
    context = _context_names(len(encoder.outputs), [*names.values(), scores])
    # Each of these outputs is fed to the step, and so has the type and the shape of that input.
    for given, result in zip(graph.inputs[1:], (*graph.outputs[1:], *encoder.outputs), strict=True):
        result.type, result.shape = given.type, given.shape
    _finish(encoder, [names[value] for value in sources], context)
    _finish(graph, [spec.name, *(f"{s}_in" for s in states), *context], [scores, *(f"{s}_out" for s in states)])
    add_strings(encoder, replace(whole.strings, outputs=()), shapes)
    return Split(encoder, graph, spec.name, width > 1, limit, scores, classes, states, [names[one] for one in counts])


def _shapes(specs: Sequence[InputSpec], own: InputSpec) -> _Shapes:
    """The inputs' shapes, with every batch size named BATCH, and with the name TIME left for the decoder's steps."""
    timed = next((spec.name for spec in specs if TIME in spec.shape and spec is not own), own.name)
    names = {str(spec.shape[spec.batch_axis]): BATCH for spec in specs if spec.batch_axis is not None}
    names[TIME] = f"{timed}_{TIME}"
    return {one.name: [names.get(size, size) if isinstance(size, str) else size for size in one.shape] for one in specs}


def _declare_shapes(graph: ir.Graph, specs: Sequence[InputSpec], shapes: _Shapes, own: InputSpec) -> None:
    assert own.time_axis is not None
    for value, shape in zip(graph.inputs, shapes.values(), strict=True):
        for axis, size in enumerate(shape[: len(value.shape or ())]):  # the graph takes sentences as rows of ids
            declare_size(value, axis, size)
    for value, spec in zip(graph.inputs, specs, strict=True):
        if spec is not own and spec.time_axis is not None and isinstance(spec.shape[spec.time_axis], str):
            pin_sizes_after_loops(graph, value, spec.time_axis)
    tokens = graph.inputs[specs.index(own)]
    if isinstance(own.shape[own.time_axis], int):
        free_steps(graph, tokens, own.time_axis)
    declare_size(tokens, own.time_axis, TIME)


def _width(tokens: ir.Value, spec: InputSpec, sizes: Sizes) -> int:
    """The number of values for each token: 1 for an id, and more if it is one-hot."""
    width = _per_step(sizes.shape(tokens))
    if width is None or (width > 1 and spec.role == "ids" and not spec.is_limit_guessed):
        raise RefusedError(
            f"'{spec.name}' has the shape {list(spec.shape)}, which is neither one id nor one one-hot vector for each "
            "step. Give --decoder the input with the tokens so far."
        )
    return width


def _per_step(given: Shape | None) -> int | None:
    """N if the shape is [batch, time, N], with its first axes in either order."""
    shape = [size for size in given or () if size != ONE]
    return product(shape[2:]).fixed if set(shape[:2]) == {_BATCH, _TIME} and len(shape) < 4 else None


def _keep_scores(graph: ir.Graph, names: Sequence[str], tokens: ir.Value, limit: int | None) -> tuple[str, int]:
    """Drop every output but the one that scores the next token. Returns its name, and its number of classes."""
    marked = with_marked_loops(graph)
    sizes, moved = marked or Sizes(graph), dependents(graph, [tokens], Sizes(graph))
    outputs = dict(zip(names, graph.outputs, strict=True))
    facts = dict(zip(names, map(sizes.facts, (marked.graph if marked else graph).outputs), strict=True))
    floats = [name for name, value in outputs.items() if value in moved and _is_float(facts[name])]
    widths = {name: width for name in floats if (width := _per_step(facts[name].shape) or 0) > 1}
    fitting = [name for name, width in widths.items() if width == limit] or list(widths)
    if len(fitting) > 1:
        raise RefusedError(f"Any of {', '.join(fitting)} may score the next token. Choose one with --outputs.")
    graph.outputs[:] = [outputs[name] for name in fitting or floats]
    remove_unused(graph)
    if not fitting:
        as_one_step(graph, tokens, [""] * len(graph.inputs), floats)  # the reason may be a layer that mixes the steps
        raise RefusedError(
            "No output scores the next token at each step of the decoder's input, as [batch, time, classes]. "
            "Choose one that does with --outputs. A model that scores only the token after its last needs "
            "return_sequences=True in its decoder."
        )
    (name,), (scores,) = fitting, graph.outputs
    scores.type = ir.TensorType(facts[name].dtype or ir.DataType.FLOAT)
    scores.shape = ir.Shape([1 if size == _TIME else size.declared for size in facts[name].shape or ()])
    return name, widths[name]


def _is_float(facts: Facts) -> bool:
    return (facts.dtype or ir.DataType.FLOAT).is_floating_point()


def _context_names(count: int, taken: Sequence[str]) -> list[str]:
    prefix = "context_"
    while any(name.startswith(prefix) for name in taken):
        prefix += "_"
    return [f"{prefix}{number}" for number in range(count)]


def _finish(graph: ir.Graph, inputs: Sequence[str], outputs: Sequence[str]) -> None:
    """Run the last passes, and give each output its name and a value of its own."""
    declared = [(value.type, value.shape) for value in graph.outputs]
    finish(graph)
    for position, value in enumerate(graph.outputs):
        if value.producer() is None or value in graph.outputs[:position]:
            graph.outputs[position] = Builder(graph).op("Identity", value)
    forget_inner_shapes(graph)
    for value, (kind, shape) in zip(graph.outputs, declared, strict=True):
        value.type, value.shape = kind, shape
    order_nodes(graph)
    rename(graph, inputs, outputs)
