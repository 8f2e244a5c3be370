"""Open `--labelled`, and pair its arrays with a model's inputs and outputs."""

from __future__ import annotations

import math
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from onnx_rnn.core.array import Array
from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.inputs import InputSpec
from onnx_rnn.core.options import Dimension
from onnx_rnn.gate.labelled.csv_rows import unpack_table
from onnx_rnn.gate.labelled.stored_arrays import StoredArray
from onnx_rnn.gate.onnx_runner import runnable_specs
from onnx_rnn.gate.probes.arrays import is_numpy_file, unpack_arrays
from onnx_rnn.onnx_file.file import OnnxFile
from onnx_rnn.onnx_file.inputs import declared

_ROWS_AT_A_TIME, _ELEMENTS_AT_A_TIME = 64, 1 << 20


@dataclass(frozen=True)
class Output:
    """What the file declares about one of its outputs."""

    name: str
    dtype: str
    shape: tuple[Dimension, ...]
    batch_axis: int


@dataclass(frozen=True)
class Labelled:
    specs: list[InputSpec]
    outputs: dict[str, Output]
    """All but the states of a stream."""
    inputs: dict[str, StoredArray]
    labels: dict[str, StoredArray]
    label_axes: dict[str, int]
    rows: int
    description: str

    def pieces(self) -> Iterator[slice]:
        """Runs of rows that are small enough to hold, and that are whole batches if the model's size is fixed."""
        row_elements = sum(math.prod(array.shape) for array in self.inputs.values()) // self.rows
        size = max(1, min(_ROWS_AT_A_TIME, _ELEMENTS_AT_A_TIME // max(row_elements, 1)))
        batches = (spec.shape[spec.batch_axis] for spec in self.specs if spec.batch_axis is not None)
        batch = next((batch for batch in batches if isinstance(batch, int)), 1)
        size = math.ceil(size / batch) * batch
        return (slice(start, min(start + size, self.rows)) for start in range(0, self.rows, size))

    def read_inputs(self, rows: slice) -> dict[str, Array]:
        return {s.name: self.inputs[s.name].read(s.batch_axis, rows) for s in self.specs if s.name in self.inputs}

    def read_labels(self, output: str, rows: slice) -> Array:
        """With the rows along the first axis."""
        return self.labels[output].read(self.label_axes[output], rows).swapaxes(0, self.label_axes[output])


@contextmanager
def open_labelled(path: Path, file: OnnxFile) -> Iterator[Labelled]:
    """The data is unpacked into a temporary folder, which lasts as long as the context."""
    specs = runnable_specs(file)
    outputs = _outputs(file, specs)
    required = [spec for spec in specs if spec.name not in {f"{name}_in" for name in file.states}]
    with tempfile.TemporaryDirectory(prefix="onnx-rnn-") as scratch:
        read = _from_npz if is_numpy_file(path) else _from_csv
        inputs, labels, remark = read(path, Path(scratch), specs, required, outputs)
        rows = _count_rows(path, inputs, specs)
        axes = {
            name: _label_axis(path, array, outputs[name], rows, read is _from_csv) for name, array in labels.items()
        }
        yield Labelled(specs, outputs, inputs, labels, axes, rows, f"{rows:,} rows of '{path.name}'{remark}")


_Read = tuple[dict[str, StoredArray], dict[str, StoredArray], str]


def _outputs(file: OnnxFile, specs: Sequence[InputSpec]) -> dict[str, Output]:
    states = {f"{name}_out" for name in file.states}
    own = [value for value in file.proto.graph.output if value.name not in states] or file.proto.graph.output
    shapes = {name: shape or () for name, _, shape in map(declared, file.inputs)}
    batches = {shapes[spec.name][spec.batch_axis] for spec in specs if spec.batch_axis is not None} - {"?"}
    steps = {shapes[spec.name][spec.time_axis] for spec in specs if spec.time_axis is not None}
    is_time_major = any((spec.time_axis, spec.batch_axis) == (0, 1) for spec in specs)
    outputs = {}
    for name, dtype, known in map(declared, own):
        shape = known or ()
        named = [axis for axis, size in enumerate(shape) if isinstance(size, str) and size in batches - steps]
        outputs[name] = Output(name, dtype, shape, named[0] if named else int(is_time_major and len(shape) > 2))
    return outputs


def _from_npz(
    path: Path, scratch: Path, specs: Sequence[InputSpec], required: Sequence[InputSpec], outputs: dict[str, Output]
) -> _Read:
    arrays = {name: StoredArray.of_npy(file) for name, file in unpack_arrays(path, scratch).items()}
    inputs: dict[str, StoredArray] = {}
    labels: dict[str, StoredArray] = {}
    wanted = {f"in/{spec.name}": (inputs, spec.name) for spec in specs}
    wanted |= {f"label/{name}": (labels, name) for name in outputs}
    advice = f"Give {', '.join(f'in/{s.name}' for s in required)} and {' or '.join(f'label/{n}' for n in outputs)}."
    for name, array in arrays.items():
        spelling = next((one for one in (name, name.removesuffix(":0"), f"{name}:0") if one in wanted), None)
        if spelling is None and name.startswith("out/"):  # the file may serve as a reference too
            continue
        if spelling is None or wanted[spelling][1] in wanted[spelling][0]:
            raise RefusedError(f"'{path}' has the array '{name}', which the model has no use for. {advice}")
        if not math.prod(array.shape):
            raise RefusedError(f"The array '{name}' of '{path}' is empty. Give at least one row.")
        group, key = wanted[spelling]
        group[key] = array
    if missing := [spec.name for spec in required if spec.name not in inputs]:
        raise RefusedError(f"'{path}' has no array for the input '{missing[0]}'. {advice}")
    if not labels:
        raise RefusedError(f"'{path}' has no labels. {advice}")
    return inputs, labels, ""


def _from_csv(
    path: Path, scratch: Path, specs: Sequence[InputSpec], required: Sequence[InputSpec], outputs: dict[str, Output]
) -> _Read:
    if len(required) != 1 or required[0].dtype == "str" or required[0].batch_axis != 0:
        raise RefusedError(
            "A table holds one input, of numbers, with its batch first. Give --labelled an .npz file with the arrays "
            f"{', '.join(f'in/{spec.name}' for spec in required)} and label/OUTPUT."
        )

    def output(name: str) -> Output:
        if name not in outputs and (name or len(outputs) > 1):
            titles = " or ".join(f"label/{name}" for name in outputs)
            raise RefusedError(f"The labels in '{path}' name no output of the model. Give them the title {titles}.")
        return outputs[name or next(iter(outputs))]

    table, titled, others = unpack_table(path, scratch, lambda name: output(name).dtype == "str")
    labels = {output(name).name: array for name, array in titled.items()}
    if len(labels) < len(titled):
        raise RefusedError(f"'{path}' has labels for one output under two titles. Keep one of them.")
    shape = _sample_shape(path, required[0], table.shape[1])
    remark = f", with {table.shape[1]} numbers each" + (f" (without {others})" if others else "")
    return {required[0].name: replace(table, shape=(table.shape[0], *shape))}, labels, remark


def _sample_shape(path: Path, spec: InputSpec, columns: int) -> tuple[int, ...]:
    sizes = spec.shape[1:]
    fixed, free = math.prod(size for size in sizes if isinstance(size, int)), sum(isinstance(n, str) for n in sizes)
    # A row of exactly one step is far likelier to be part of one long sequence.
    if free > 1 or columns % fixed or (columns == fixed) == bool(free):
        raise RefusedError(
            f"'{path}' has {columns} numbers in a row, which are not one whole sample of '{spec.name}' of shape "
            f"{list(spec.shape)}. Give a row for each sequence, with one step after the other, or an .npz file."
        )
    return tuple(size if isinstance(size, int) else columns // fixed for size in sizes)


def _count_rows(path: Path, inputs: dict[str, StoredArray], specs: Sequence[InputSpec]) -> int:
    counts = {}
    for spec in (spec for spec in specs if spec.name in inputs):
        if len(shape := inputs[spec.name].shape) != len(spec.shape):
            raise RefusedError(
                f"In '{path}', in/{spec.name} has the shape {list(shape)}. Give it the shape {list(spec.shape)}."
            )
        if spec.batch_axis is not None:
            counts[spec.name] = shape[spec.batch_axis]
    if not counts:
        raise RefusedError("No input of the model has a batch axis, so it has no rows to score. Leave out --labelled.")
    if len(set(counts.values())) > 1:
        listed = ", ".join(f"in/{name} has {count}" for name, count in counts.items())
        raise RefusedError(f"The inputs in '{path}' differ in their rows: {listed}. Give each one row for each sample.")
    return counts.popitem()[1]


def _label_axis(path: Path, labels: StoredArray, output: Output, rows: int, has_rows_first: bool) -> int:
    """That of the output's batch, or else the first."""
    for axis in (0,) if has_rows_first else (output.batch_axis, 0):
        if labels.shape[axis : axis + 1] == (rows,):
            return axis
    raise RefusedError(
        f"In '{path}', label/{output.name} has the shape {list(labels.shape)}, and the inputs have {rows} rows. "
        "Give a label for each row."
    )
