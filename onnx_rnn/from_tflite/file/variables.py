"""Turn the variables of a stateful model into inputs and outputs, and those that nothing assigns into constants."""

from __future__ import annotations

import re

from onnx_rnn.core.array import Array
from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.notes import Notes
from onnx_rnn.from_tflite.file.reading import ORIGINAL
from onnx_rnn.from_tflite.file.subgraphs import Model, Subgraph, callees, numbered, text

_ACCESSES = ("READ_VARIABLE", "ASSIGN_VARIABLE")


def assigning_signatures(model: Model) -> dict[str, str]:
    """For each variable that a signature assigns, the name of one that does."""
    return {
        name: text(signature.signatureKey)
        for signature in model.signatureDefs or ()
        for graph in Subgraph(model, signature.subgraphIndex).reachable()
        for op in graph.with_kind("ASSIGN_VARIABLE")
        if (name := _handles(graph).get(op.inputs[0])) is not None
    }


def expose_variables(
    main: Subgraph, outputs: dict[str, int], assigners: dict[str, str], notes: Notes
) -> dict[str, tuple[int, int]]:
    """For each state, the tensors that hold it before and after a call.

    Ops and `outputs` are made to read the variable's current value.
    """
    initial = _initial_values(main)
    handles = _usable_handles(main, initial)
    first, current, same = dict[str, int](), dict[str, int](), dict[int, int]()
    for op in list(main.ops):
        op.inputs = [same.get(tensor, tensor) for tensor in op.inputs]
        kind = main.kind(op)
        if kind in _ACCESSES and (name := handles.get(op.inputs[0])) is not None:
            main.ops.remove(op)
            if kind == "ASSIGN_VARIABLE":
                current[name] = op.inputs[1]
            elif name in current:
                same[op.outputs[0]] = current[name]
            else:
                first[name] = current[name] = op.outputs[0]
    outputs |= {name: same.get(tensor, tensor) for name, tensor in outputs.items()}
    states, frozen = dict[str, tuple[int, int]](), list[str]()
    for name, tensor in first.items():
        if current[name] == tensor and name in initial:
            main.store(tensor, initial[name].astype(main.dtype(tensor)))
            frozen.append(name)
            continue
        public = numbered(re.sub(r"\W+", "_", name) or "state", states)
        states[public] = tensor, current[name]
        if name in initial and initial[name].any():
            notes.add(
                "warning",
                f"The source stores a value other than zeros for its state '{public}'. The ONNX file stores none: "
                f"to go on from that value, feed it as {public}_in.",
            )
    if changed := next((name for name in frozen if name in assigners), None):
        notes.add(
            "precondition",
            f"The signature '{assigners[changed]}' changes variables that this one only reads, such as '{changed}'. "
            "The ONNX file holds their first values, so it gives what LiteRT does before that signature is called.",
        )
    return states


def _usable_handles(main: Subgraph, initial: dict[str, Array]) -> dict[int, str]:
    """Those of the variables that get a value. Reading any other is refused later, as an op that is not supported."""
    handles = _handles(main)
    assigned = {handles.get(op.inputs[0]) for op in main.with_kind("ASSIGN_VARIABLE")}
    if (unset := set(handles.values()) - assigned - set(initial)) and not main.with_kind("CALL_ONCE"):
        raise RefusedError(
            f"The TFLite file holds no weights for its variable '{min(unset)}', so LiteRT cannot run it either. "
            f"Give {ORIGINAL}."
        )
    # No output need depend on an op that changes a variable, so it must be found before the model is pruned.
    for op in (op for op in main.ops if main.kind(op) not in _ACCESSES):
        inner = (graph for index in callees(op) for graph in Subgraph(main.model, index).reachable())
        if handles.keys() & set(op.inputs) or any(graph.with_kind(*_ACCESSES) for graph in inner):
            raise RefusedError(
                f"The op {main.kind(op)} uses a variable inside, which is not supported. Give {ORIGINAL}."
            )
    return {handle: name for handle, name in handles.items() if name not in unset}


def _handles(graph: Subgraph) -> dict[int, str]:
    return {op.outputs[0]: text(op.builtinOptions.sharedName) for op in graph.with_kind("VAR_HANDLE")}


def _initial_values(main: Subgraph) -> dict[str, Array]:
    values = {}
    for call in main.with_kind("CALL_ONCE"):
        graph = Subgraph(main.model, call.builtinOptions.initSubgraphIndex)
        for handle, tensor in (op.inputs for op in graph.with_kind("ASSIGN_VARIABLE")):
            widening = graph.maker(tensor, "DEQUANTIZE")
            stored = widening.inputs[0] if widening else tensor
            if (value := graph.constant(stored)) is not None and not graph.is_quantized(stored):
                values[_handles(graph)[handle]] = value
    return values
