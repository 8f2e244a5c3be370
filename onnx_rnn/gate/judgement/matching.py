"""Fit a reference's names and types to those of an ONNX file."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from onnx_rnn.core.array import Array
from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.inputs import Feed
from onnx_rnn.core.notes import Notes
from onnx_rnn.gate.reference import Probe, Reference
from onnx_rnn.onnx_file.file import OnnxFile
from onnx_rnn.onnx_file.nodes import LOOP_OPS

_LARGEST_STATE = 1 << 30
_BY_OUTPUT = ("outputs", "output_noise", "heads", "head_noise")


def match_reference(file: OnnxFile, reference: Reference, notes: Notes) -> Reference:
    """The reference under the file's names. A state that it does not give starts from zero."""
    # Version 1 holds a loop's sequence in a form that the ONNX node does not show.
    loops = {layer.name for layer in file.described_layers if layer.op_type in LOOP_OPS and reference.version == 1}
    probes, renamed = [], dict[str, str]()
    for probe in reference.probes:
        feed, names = _feed(file, probe, notes), _output_names(file, probe, notes)
        by_output = {key: _renamed(getattr(probe, key), names) for key in _BY_OUTPUT}
        layers = {name: sequence for name, sequence in probe.layers.items() if name not in loops}
        probes.append(replace(probe, inputs=feed, layers=layers, **by_output))
        renamed |= names
    dtypes, head_ops = _renamed(reference.output_dtypes, renamed), _renamed(reference.head_ops, renamed)
    return replace(reference, probes=probes, output_dtypes=dtypes, head_ops=head_ops)


def _renamed(values: dict[str, Any], names: dict[str, str]) -> Any:
    return {ours: values[theirs] for theirs, ours in names.items() if theirs in values}


def _feed(file: OnnxFile, probe: Probe, notes: Notes) -> Feed:
    inputs, states = {value.name: value for value in file.inputs}, {f"{name}_in" for name in file.states}
    required = [name for name in inputs if name not in states or name in probe.inputs]
    names = _pair("input", probe.inputs, required, notes)
    feed = {ours: _as_input(inputs[ours], probe.inputs[theirs]) for theirs, ours in names.items()}
    if missing := [name for name in required if name not in feed]:
        raise RefusedError(f"The reference has no values for the input '{missing[0]}'. Check that it is of this model.")
    sizes = {
        dimension.dim_param: size
        for name, array in reversed(feed.items())
        for dimension, size in zip(inputs[name].type.tensor_type.shape.dim, array.shape, strict=False)
        if dimension.dim_param
    }
    batch = sizes.get("batch") or len(np.atleast_1d(next(iter(feed.values()), 0)))
    return file.as_whole_run(feed | {name: _zeros(inputs[name], sizes, batch) for name in states - set(feed)})


def _output_names(file: OnnxFile, probe: Probe, notes: Notes) -> dict[str, str]:
    """The file's name for each of the probe's outputs."""
    states = {f"{name}_out" for name in file.states}
    own = [name for name in file.output_names if name in probe.outputs or name not in states]
    names = _pair("output", probe.outputs, own, notes)
    strings = {
        value.name for value in file.proto.graph.output if value.type.tensor_type.elem_type == onnx.TensorProto.STRING
    }
    if unlike := [one for one in names if probe.outputs[one].dtype.kind == "U" and names[one] not in strings]:
        raise RefusedError(f"The reference has strings for '{unlike[0]}'. Check that it is of this model.")
    if unchecked := [name for name in own if name not in names.values()]:
        notes.add("warning", f"The reference has nothing to compare these outputs with: {', '.join(unchecked)}.")
    return names


def output_aliases(original: Reference, matched: Reference) -> dict[str, str]:
    """The other names by which a tolerance may call an output, each with the file's name for that output."""
    proper = matched.compared_names
    return {
        alias: ours
        for before, after in zip(original.probes, matched.probes, strict=True)
        for theirs, ours in zip(before.outputs, after.outputs, strict=True)
        for alias in (theirs, ours.removesuffix(":0"))
        if alias not in proper
    }


def _pair(kind: str, theirs: dict[str, Array], ours: list[str], notes: Notes) -> dict[str, str]:
    """Match the reference's names to the file's: by name or, if the two have none in common, by order."""
    plain = {name.removesuffix(":0"): name for name in ours} | {name: name for name in ours}
    if all(name in plain for name in theirs) and len({plain[name] for name in theirs}) == len(theirs):
        return {name: plain[name] for name in theirs}
    if len(theirs) != len(ours) or any(name in plain for name in theirs):
        raise RefusedError(
            f"The reference has the {kind}s {', '.join(theirs)}, and the model has {', '.join(ours)}. "
            "Check that the reference is of this model, with the same --inputs and --outputs."
        )
    if len(ours) > 1:
        notes.add("info", f"The reference's {kind}s have other names than the model's, and are matched by their order.")
    return dict(zip(theirs, ours, strict=True))


def _dtype(value: onnx.ValueInfoProto) -> np.dtype[Any]:
    try:
        return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type))
    except KeyError:
        raise RefusedError(
            f"The model's input '{value.name}' is not a tensor of a known type. Convert the source again."
        ) from None


def _as_input(value: onnx.ValueInfoProto, array: Array) -> Array:
    # ONNX Runtime aborts the whole process on an empty batch or sequence.
    kinds, wanted = ("U", "strings") if _dtype(value) == np.object_ else ("biuf", "numeric")
    if not array.size or array.dtype.kind not in kinds:
        raise RefusedError(f"The reference's input '{value.name}' is empty or not {wanted}. Make the reference again.")
    if array.dtype.kind == "U":
        return array
    cast = array.astype(_dtype(value), copy=False)
    if cast.dtype.kind != "f" and not np.array_equal(cast, array):
        raise RefusedError(
            f"The reference's input '{value.name}' holds values that {cast.dtype} cannot. "
            "Check that it is of this model."
        )
    return cast


def _zeros(value: onnx.ValueInfoProto, sizes: dict[str, int], batch: int) -> Array:
    shape = [size.dim_value or sizes.get(size.dim_param, batch) for size in value.type.tensor_type.shape.dim]
    if min(shape, default=1) < 0 or math.prod(shape) > _LARGEST_STATE:
        raise RefusedError(f"The model's input '{value.name}' has the shape {shape}. Convert the source again.")
    return np.zeros(shape, _dtype(value))
