"""Apply `--signature`, `--inputs` and `--outputs`, and leave a model whose first subgraph is all that must run."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ai_edge_litert import schema_py_generated as schema

from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.notes import Notes
from onnx_rnn.core.options import SourceOptions
from onnx_rnn.core.refusals import SeveralSignaturesError, unknown_name
from onnx_rnn.from_tflite.file.reading import damaged
from onnx_rnn.from_tflite.file.subgraphs import ABSENT, Model, Subgraph, numbered, text
from onnx_rnn.from_tflite.file.variables import assigning_signatures, expose_variables


@dataclass(frozen=True)
class Chosen:
    model: Model
    inputs: dict[str, int]
    outputs: dict[str, int]
    """These and `inputs` are tensors of the first subgraph, in its order and by their public names."""
    states: list[str]
    """Each NAME for which there is an input NAME_in and an output NAME_out."""

    @property
    def main(self) -> Subgraph:
        return Subgraph(self.model)


def choose(model: Model, options: SourceOptions, notes: Notes) -> Chosen:
    """This edits the model."""
    signature, assigners = _signature(model, options.signature), assigning_signatures(model)
    model.subgraphs[0], model.signatureDefs = model.subgraphs[signature.subgraphIndex if signature else 0], None
    main = Subgraph(model)
    inputs = _named(main, main.inputs, signature and signature.inputs, ())
    outputs = _named(main, main.outputs, signature and signature.outputs, list(inputs))
    states = expose_variables(main, outputs, assigners, notes)
    outputs = _looked_up(main, "--outputs", options.outputs, outputs) or outputs
    stated = _looked_up(main, "--inputs", options.inputs, inputs)
    fed, wanted = list((stated or inputs).values()), list(outputs.values())
    read = _read_by(main, wanted, fed)
    while more := [last for first, last in states.values() if first in read and last not in wanted]:
        read = _read_by(main, wanted := wanted + more, fed)
    if missing := [name for name, tensor in inputs.items() if tensor in read and tensor not in fed]:
        raise RefusedError(f"The outputs also need {', '.join(map(repr, missing))}. Add each to --inputs.")
    inputs = stated or {name: tensor for name, tensor in inputs.items() if tensor in read or not options.outputs}
    states = {name: pair for name, pair in states.items() if pair[0] in read}
    inputs |= {f"{name}_in": first for name, (first, _) in states.items()}
    outputs |= {f"{name}_out": last for name, (_, last) in states.items()}
    _keep_only(main, list(inputs.values()), list(outputs.values()))
    return Chosen(model, inputs, outputs, list(states))


def _signature(model: Model, wanted: str | None) -> Any:
    signatures = {text(one.signatureKey): one for one in model.signatureDefs or ()}
    if wanted is not None and not signatures:
        raise RefusedError("This TFLite file has no signatures. Leave out --signature.")
    if wanted is not None and wanted not in signatures:
        raise unknown_name("--signature", wanted, signatures)
    if wanted is None and len(signatures) > 1 and "serving_default" not in signatures:
        raise SeveralSignaturesError(
            f"The file has the signatures {', '.join(map(repr, signatures))}. Choose one with --signature.",
            remedy={"signature": next(iter(signatures))},
        )
    return signatures.get(wanted or "serving_default") or next(iter(signatures.values()), None)


def public_name(graph: Subgraph, tensor: int) -> str:
    """The converter joins the names of all that it has fused. Flags give the first, since they split at commas."""
    return re.split("[;,]", graph.name(tensor))[0].removesuffix(":0") or f"tensor_{tensor}"


def tensor_names(graph: Subgraph) -> dict[str, int]:
    """A name for each computed tensor, by which --inputs and --outputs can refer to it."""
    names: dict[str, int] = {}
    for tensor in (*graph.inputs, *(tensor for op in graph.ops for tensor in op.outputs)):
        name = public_name(graph, tensor)
        names[f"{name}_{tensor}" if name in names else name] = tensor
    return names


def _named(graph: Subgraph, tensors: Sequence[int], keys: Sequence[Any] | None, taken: Sequence[str]) -> dict[str, int]:
    """By the signature's names where there are any. Those are the names in the model that the file was made from."""
    named: dict[str, int] = {}
    for tensor in tensors:
        stated = [text(key.name) for key in keys or () if key.tensorIndex == tensor and key.name]
        if stated and tensor in named.values():  # one tensor may have several names, and then has got them all
            continue
        for name in stated or [public_name(graph, tensor)]:
            named[numbered(name, {*taken, *named})] = tensor
    return named


def _looked_up(graph: Subgraph, flag: str, names: Sequence[str], own: Mapping[str, int]) -> dict[str, int]:
    known = tensor_names(graph) | dict(own)
    plain = [name.removesuffix(":0") for name in names]
    for name in (name for name in plain if name not in known):
        raise unknown_name(flag, name, [*own, *known])
    return {name: known[name] for name in plain}


def _read_by(graph: Subgraph, wanted: Sequence[int], fed: Sequence[int]) -> set[int]:
    return {*wanted, *(tensor for op in graph.needed(wanted, fed) for tensor in op.inputs)} - {ABSENT}


def _keep_only(main: Subgraph, inputs: list[int], outputs: list[int]) -> None:
    if not outputs:
        raise damaged("it has no outputs")
    main.ops[:] = main.needed(outputs, inputs)
    if any(tensor in inputs for op in main.ops for tensor in op.outputs):
        raise RefusedError("--inputs names only some results of one op. Name the others that the model reads as well.")
    main.inputs[:], main.outputs[:] = inputs, outputs
    used = [graph.stored for graph in main.reachable()]
    for index, stored in enumerate(main.model.subgraphs):
        if index and (stored is main.stored or stored not in used):
            blank = main.model.subgraphs[index] = schema.SubGraphT()
            blank.tensors, blank.operators, blank.inputs, blank.outputs = [], [], [], []
