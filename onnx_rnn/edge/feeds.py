"""Inputs for an ONNX file, from what the file itself declares."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import onnx

from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.inputs import Feed, InputSpec
from onnx_rnn.core.options import Dimension
from onnx_rnn.gate.probes.data import Data, load_data
from onnx_rnn.onnx_file.file import OnnxFile

DEFAULT_STEPS = 100


def declared_inputs(file: OnnxFile) -> list[InputSpec]:
    stored, specs = {tensor.name for tensor in file.proto.graph.initializer}, []
    states = {f"{name}_in" for name in state_names(file)}
    for value in (value for value in file.proto.graph.input if value.name not in stored):
        tensor = value.type.tensor_type
        if not tensor.elem_type or tensor.elem_type == onnx.TensorProto.STRING or not tensor.HasField("shape"):
            raise RefusedError(f"The input '{value.name}' is not numbers of a stated rank. Convert with --shape.")
        shape = tuple(
            size.dim_value if size.dim_value > 0 else size.dim_param or f"{value.name}_axis{axis}"
            for axis, size in enumerate(tensor.shape.dim)
        )
        batch_axis = shape.index("batch") if "batch" in shape else int(shape[0] == "time") if shape else None
        dtype = str(onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type))
        batch_axis = batch_axis and min(batch_axis, len(shape) - 1)
        is_sequence = len(shape) > 1 and batch_axis in (0, 1) and value.name not in states
        time_axis = shape.index("time") if "time" in shape else int(not batch_axis) if is_sequence else None
        specs.append(InputSpec(value.name, dtype, shape, batch_axis=batch_axis, time_axis=time_axis))
    return specs


def state_names(file: OnnxFile) -> list[str]:
    outputs = {value.name for value in file.proto.graph.output}
    stems = (value.name.removesuffix("_in") for value in file.proto.graph.input if value.name.endswith("_in"))
    return [stem for stem in stems if f"{stem}_out" in outputs]


def given_feeds(file: OnnxFile, data: Data) -> list[Feed]:
    return load_data(data, declared_inputs(file), state_names(file))


def first_row(file: OnnxFile, feed: Feed) -> Feed:
    """A batch of 1, where the file allows it."""
    axes = {spec.name: spec.shape.index("batch") for spec in declared_inputs(file) if "batch" in spec.shape}
    return {name: array.take([0], axes[name]) if name in axes else array for name, array in feed.items()}


def plain_feed(file: OnnxFile, shapes: Mapping[str, Sequence[Dimension]]) -> Feed:
    """Ones, which are valid as ids and are no padding; zero states; and lengths that cover the sequence."""
    specs = {spec.name: spec for spec in declared_inputs(file)}
    sizes: dict[Dimension, int] = {}
    for name, shape in shapes.items():
        if name not in specs:
            raise RefusedError(f"--shape names '{name}'. The inputs are: {', '.join(specs)}.")
        declared = specs[name].shape
        if len(shape) != len(declared) or any(
            isinstance(b, int) and (b < 1 or b != (a if isinstance(a, int) else sizes.setdefault(a, b)))
            for a, b in zip(declared, shape, strict=True)
        ):
            raise RefusedError(f"--shape for '{name}' does not fit {list(declared)}. Change only the free sizes.")
    for spec in specs.values():
        if spec.batch_axis is not None:
            sizes.setdefault(spec.shape[spec.batch_axis], 1)
    resolved = {
        name: [size if isinstance(size, int) else sizes.get(size, DEFAULT_STEPS) for size in spec.shape]
        for name, spec in specs.items()
    }
    states = {f"{name}_in" for name in state_names(file)}
    sequences = [name for name, shape in resolved.items() if len(shape) > 1 and name not in states]
    steps = resolved[sequences[0]][0 if specs[sequences[0]].batch_axis else 1] if sequences else 1

    def filling(spec: InputSpec) -> int:
        return 0 if spec.name in states else steps if len(spec.shape) == 1 and "int" in spec.dtype else 1

    return {name: np.full(resolved[name], filling(spec), spec.dtype) for name, spec in specs.items()}


def rows_of(file: OnnxFile, feed: Feed) -> int:
    return next((feed[s.name].shape[s.batch_axis] for s in declared_inputs(file) if s.batch_axis is not None), 1)
