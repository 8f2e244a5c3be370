"""Apply --inputs, --outputs and --shape to an ONNX file. The original and the converted file both start from this."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import onnx

from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.option_table import OPTIONS
from onnx_rnn.core.options import Dimension, SourceOptions
from onnx_rnn.core.refusals import unknown_name
from onnx_rnn.onnx_file.file import OnnxFile
from onnx_rnn.onnx_file.inputs import declared
from onnx_rnn.onnx_file.nodes import inner_nodes

_APPLYING = ("inputs", "outputs", "shape")


def with_options(file: OnnxFile, options: SourceOptions) -> OnnxFile:
    given = [name for name, value in vars(options).items() if value]
    for name in (name for name in given if name not in _APPLYING):
        raise RefusedError(f"{OPTIONS[name].flag} does not apply to an ONNX file. Leave it out.")
    if not given:
        return file
    chosen = file.copy()
    if options.inputs or options.outputs:
        _cut(chosen, options.inputs, options.outputs or chosen.output_names)
    _resize({value.name: value for value in chosen.inputs}, options.shape)
    return chosen


def _cut(file: OnnxFile, inputs: Sequence[str], outputs: Sequence[str]) -> None:
    """Keep what computes the outputs from the inputs. Any other input that this needs stays one."""
    graph, inferred = file.proto.graph, onnx.shape_inference.infer_shapes(file.proto).graph
    known = {value.name: value for value in (*inferred.value_info, *inferred.input, *inferred.output)}
    for flag, names in (("--inputs", inputs), ("--outputs", outputs)):
        for name in (name for name in names if name not in known):
            raise unknown_name(flag, name, known)
    needed, kept = set(outputs), []
    for node in reversed(graph.node):
        if needed.difference(inputs).intersection(node.output):
            kept.append(node)
            needed.update(name for reader in (node, *inner_nodes(node)) for name in reader.input if name)
    if both := [name for node in kept for name in node.output if name in inputs]:
        raise RefusedError(f"--inputs names '{both[0]}', whose node is needed for its other outputs. Name those too.")
    starts = dict.fromkeys([*inputs, *(value.name for value in graph.input if value.name in needed)])
    parts = {
        "node": kept[::-1],
        "input": [known[name] for name in starts],
        "output": [known[name] for name in outputs],
        "initializer": [tensor for tensor in graph.initializer if tensor.name in needed and tensor.name not in inputs],
    }
    graph.CopyFrom(onnx.GraphProto(name=graph.name, doc_string=graph.doc_string, **parts))


def _resize(inputs: Mapping[str, onnx.ValueInfoProto], shapes: Mapping[str, Sequence[Dimension]]) -> None:
    for name, sizes in shapes.items():
        if (value := inputs.get(name, inputs.get(f"{name}:0"))) is None:
            raise unknown_name("--shape", name, inputs)
        if (old := declared(value)[2]) is not None and len(old) != len(sizes):
            raise RefusedError(
                f"--shape gives '{name}' {len(sizes)} axes, and it has {len(old)}. Give a size for each."
            )
        value.type.CopyFrom(onnx.helper.make_tensor_type_proto(value.type.tensor_type.elem_type, sizes))
