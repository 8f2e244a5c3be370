"""Make the ONNX model of a lifted graph."""

from __future__ import annotations

import json
import math
import shlex
from dataclasses import replace
from functools import partial
from pathlib import Path

import onnx_ir as ir

from onnx_rnn.core.errors import OnnxRnnError
from onnx_rnn.core.inputs import InputSpec
from onnx_rnn.core.notes import Notes
from onnx_rnn.core.options import SourceOptions, option_words
from onnx_rnn.edge import tokenizer
from onnx_rnn.edge.streaming.states import add_states
from onnx_rnn.from_tensorflow.graph.graph import Graph
from onnx_rnn.from_tensorflow.lift.stand_ins import LOOP
from onnx_rnn.from_tensorflow.original.references import Original
from onnx_rnn.from_tensorflow.to_onnx.model import build_model
from onnx_rnn.onnx_graph.description import describe_layers
from onnx_rnn.onnx_graph.simplified import Keep, Simplified
from onnx_rnn.onnx_graph.sites import RECURRENCE
from onnx_rnn.onnx_graph.strings import SPLITTING_OPSET, Strings, add_strings


def make_model(
    lifted: Graph, original: Original, opset: int, streaming: bool, notes: Notes, strings: Strings, keep: Keep = None
) -> ir.Model:
    inputs, outputs = list(original.graph.inputs), list(original.graph.outputs)
    if (list(lifted.inputs), list(lifted.outputs)) != (inputs, outputs):
        raise OnnxRnnError("The two readings of the source disagree on its inputs or outputs.")
    carrying = partial(add_states, inputs=inputs, outputs=outputs, states=original.states, with_clocks=True)
    adding = carrying if streaming else None
    if strings.texts and opset < SPLITTING_OPSET:
        opset = SPLITTING_OPSET
        notes.add(
            "warning", f"The file has opset {opset}, the first that splits text. For less, start at the ids (--inputs)."
        )
    specs = [_of_ids(spec, lifted) if spec.name in strings.texts else spec for spec in original.specs]
    on_simplified = (lambda graph: keep(Simplified(graph.clone(), original.specs, outputs, strings))) if keep else None
    model = build_model(lifted, specs, original.half_outputs, opset, adding, on_simplified)
    add_strings(model.graph, strings, {spec.name: spec.shape for spec in original.specs})
    if not describe_layers(model.graph):
        notes.add("warning", "No recurrent layer was found, so the model is converted as plain ops.")
    elif streaming and not (original.states or model.meta["states"]):
        notes.add(
            "warning",
            "No recurrent layer runs along the axis named 'time', so the file keeps no state. If that is the wrong "
            "axis, name the right one with --shape.",
        )
    if any(node.output_dtypes()[0].name == "float64" for node in lifted.with_op(RECURRENCE)):
        notes.add(
            "info", "The float64 recurrences run in float32 between casts, since ONNX Runtime has no other kernel."
        )
    if not streaming and _is_language_model(lifted, original.specs, model):
        notes.add(
            "info",
            "This looks like a language model at its training size. To sample from it, convert it with --streaming, "
            "which takes one step of one row and carries the state.",
        )
    if _reads_a_phase(lifted):
        notes.add(
            "warning",
            "A recurrent layer reads the phase of a spectrum. The phase of a bin with no energy, as in a constant "
            "signal, is rounding noise, so results for such audio differ from one runtime to the next.",
        )
    if not original.is_batch_built_in and (advice := _advice_on_fixed_batch(original)):
        notes.add("info", advice)
    return model


def _of_ids(text: InputSpec, lifted: Graph) -> InputSpec:
    length = lifted.maker(lifted.inputs[text.name]).attrs["shape"][1]
    return replace(text, shape=(text.shape[0], length or f"{text.name}_words"))


def write_vocabulary(original: Original, path: Path) -> None:
    if original.tokenizers:
        document = {"format": tokenizer.FORMAT, "version": tokenizer.FORMAT_VERSION, "inputs": original.tokenizers}
        path.write_text(json.dumps(document, indent=1, ensure_ascii=False), "utf-8")


def _reads_a_phase(lifted: Graph) -> bool:
    """Whether a phase reaches a recurrence as an angle, and not turned back into a wave."""
    read = [tensor for node in lifted.with_op(RECURRENCE, LOOP) for tensor in node.inputs]
    before = lifted.ancestors(read, stop=lambda tensor: lifted.maker(tensor).op in ("Exp", "Cos", "Sin"))
    angles = (node.output() for node in before if node.op in ("Angle", "Atan2"))
    return any(node.op in ("RFFT", "FFT", "Conv2D") for node in lifted.ancestors(angles))


def _is_language_model(lifted: Graph, specs: list[InputSpec], model: ir.Model) -> bool:
    """Whether the model reads a fixed number of tokens from left to right, and scores the next after each."""
    tokens, layers = specs[0], [one for node in model.graph for one in node.meta.get("recurrences", ())]
    if tokens.role != "ids" or not all(isinstance(size, int) and size > 1 for size in tokens.shape):
        return False
    scores = (value.shape for value in model.graph.outputs if value.shape and value.shape.is_static())
    count = math.prod(map(int, tokens.shape))
    scores_each = any(shape[-1] == tokens.limit and math.prod(shape.numpy()[:-1]) == count for shape in scores)
    return scores_each and bool(layers) and not any(one.reverse for one in layers) and not lifted.with_op(LOOP)


def _advice_on_fixed_batch(original: Original) -> str | None:
    specs = [spec for spec in original.specs if spec.name.removesuffix("_in") not in original.states]
    batches = {spec.name: spec.shape[spec.batch_axis] for spec in specs if spec.batch_axis is not None}
    first = next((spec.name for spec in specs if spec.name in batches and spec.time_axis is not None), None)
    if first is None or not (isinstance(batch := batches[first], int) and batch > 1):
        return None
    freed = {spec.name: spec.with_batch("batch").shape for spec in specs if batches.get(spec.name) == batch}
    flags = shlex.join(option_words(SourceOptions(shape=freed)))
    return f"The batch of '{first}' is fixed at {batch}. To free it, add {flags}."
