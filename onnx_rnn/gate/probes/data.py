"""The user's own inputs (`--data`), fitted to the model's."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from onnx_rnn.core.array import Array
from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.inputs import Feed, InputSpec
from onnx_rnn.core.notes import Notes
from onnx_rnn.core.options import Dimension, PathLike
from onnx_rnn.gate.probes.arrays import is_numpy_file, read_arrays
from onnx_rnn.gate.probes.csv_tables import read_table

Data = PathLike | Mapping[str, ArrayLike] | Array

LABEL = re.compile(r"(?i)labels?(?:/(?P<output>.+)|[_ .]?\d+)?")
"""The name of an array or a column that holds labels."""
_TARGET = re.compile(r"(?i)targets?|y|y_(true|train|val|test)")


def load_data(
    data: Data, specs: Sequence[InputSpec], states: Sequence[str] = (), notes: Notes | None = None
) -> list[Feed]:
    """One feed, or several if the model's batch size is fixed. A state that is not given starts from zero."""
    notes = Notes() if notes is None else notes
    optional = {f"{name}_in" for name in states}
    required = [spec.name for spec in specs if spec.name not in optional]
    if isinstance(data, np.ndarray):
        arrays = {"": data}
    elif isinstance(data, Mapping):
        arrays = {name: np.asarray(value) for name, value in data.items()}
    elif is_numpy_file(Path(data)):
        arrays = read_arrays(Path(data))
    elif len(required) == 1 and all(spec.dtype != "str" for spec in specs):
        arrays = {"": _from_table(Path(data), next(spec for spec in specs if spec.name in required), notes)}
    else:
        raise RefusedError(
            f"A table holds one input, of numbers. Give --data an .npz file with the arrays {', '.join(required)}."
        )
    arrays = {
        name.removeprefix("in/").removesuffix(":0"): array
        for name, array in arrays.items()
        if not name.startswith("out/")
    }
    _point_out_labels([name for name in arrays if all(spec.name != name for spec in specs)], len(arrays), notes)
    if len(arrays) == len(required) == 1:
        arrays = {required[0]: next(iter(arrays.values()))}
    if missing := [name for name in required if name not in arrays]:
        raise RefusedError(
            f"--data has no array for the input '{missing[0]}'. "
            f"Give an .npz file with the arrays {', '.join(required)}."
        )
    return fitted_feeds(arrays, specs, "--data")


def _point_out_labels(unused: Sequence[str], arrays: int, notes: Notes) -> None:
    """A file for --labelled is refused. Other labels only get a warning, since --data has always taken such files."""
    for name in unused:
        if name.startswith("label/"):
            raise RefusedError(_about_labels(name))
        if arrays > 1 and (LABEL.fullmatch(name) or _TARGET.fullmatch(name)):  # a lone array is the input
            notes.add("warning", _about_labels(name))


def _about_labels(name: str) -> str:
    return (
        f"--data holds the labels '{name}', which it cannot use. Leave them out. To score a model on labels, give "
        "them to `verify` or `optimize` with --labelled."
    )


def fitted_feeds(arrays: Mapping[str, Array], specs: Sequence[InputSpec], flag: str) -> list[Feed]:
    """The inputs in the model's types and batches, with zeros for the states that they lack."""
    feed = {spec.name: _fit(spec, arrays[spec.name], flag) for spec in specs if spec.name in arrays}
    return [_with_zero_states(chunk, specs) for chunk in _chunks(feed, [spec for spec in specs if spec.name in feed])]


def _from_table(path: Path, spec: InputSpec, notes: Notes) -> Array:
    """Shape a CSV table like an input. A row is one step of a sequence if its width fits, or else one sample."""
    leading = [axis for axis in (spec.batch_axis, spec.time_axis) if axis is not None]
    features = [size for axis, size in enumerate(spec.shape) if axis not in leading]
    width = math.prod(size if isinstance(size, int) else 0 for size in features)
    is_float = np.dtype(spec.dtype).kind == "f"
    read = read_table(path, expects_one_column=is_float and features == [1])
    for column, title in (pair for pair in enumerate(read.header) if LABEL.fullmatch(pair[1])):
        if column in read.columns:  # it would be taken for a feature
            raise RefusedError(_about_labels(title))
        notes.add("warning", _about_labels(title))
    notes.add("info", f"--data was read as {read.description}.")
    table = read.numbers
    if len(spec.shape) == 1 and 1 in table.shape:
        return table.ravel()
    if len(spec.shape) == 2 and (len(leading) < 2 or table.shape[1] > 1):
        return table.T if spec.batch_axis == 1 else table
    if spec.batch_axis == 0 and spec.time_axis is None and table.shape[1] == width:
        return table.reshape(len(table), *map(int, features))
    samples = _as_sequences(table, spec.shape[leading[1]], width) if len(leading) == 2 else None
    if samples is None:
        raise RefusedError(
            f"'{path}' has {read.description}, which do not fit '{spec.name}' of shape "
            f"{list(spec.shape)}. Give a row for each step and a column for each feature, or an .npy file."
        )
    return np.moveaxis(samples.reshape(*samples.shape[:2], *map(int, features)), (0, 1), leading)


def _as_sequences(table: Array, steps: Dimension, width: int) -> Array | None:
    """The table as [samples, steps, width], or None if it does not fit."""
    rows, columns = table.shape
    if not isinstance(steps, int):
        return table[None] if columns == width else None
    if columns == width and rows >= steps:  # the last window overlaps the one before it, so that no row is lost
        return np.stack([table[min(start, rows - steps) :][:steps] for start in range(0, rows, steps)])
    return table.reshape(rows, steps, width) if columns == steps * width else None


def _fit(spec: InputSpec, array: Array, flag: str) -> Array:
    """The array in the input's type, with a batch axis added if it lacks one. Refuses one that does not fit."""

    def refuse(problem: str) -> RefusedError:
        return RefusedError(
            f"{flag} for '{spec.name}' {problem}. The model takes {spec.dtype} of shape {list(spec.shape)}."
        )

    if spec.dtype == "str":
        if not array.size or not all(isinstance(word, str) for word in array.flat):
            raise refuse("is empty, or holds something other than strings")
    elif array.dtype.kind not in "biuf" or not array.size or not np.isfinite(array).all():
        raise refuse("is empty, or holds something other than finite numbers")
    if array.ndim == len(spec.shape) - 1 and spec.batch_axis is not None:
        array = np.expand_dims(array, spec.batch_axis)
    sizes = enumerate(zip(spec.shape, array.shape, strict=False))
    if array.ndim != len(spec.shape) or any(
        isinstance(a, int) and a != b and axis != spec.batch_axis for axis, (a, b) in sizes
    ):
        raise refuse(f"has the shape {list(array.shape)}")
    with np.errstate(over="ignore", invalid="ignore"):
        cast = array.astype(spec.dtype)
    if not (np.isfinite(cast).all() if cast.dtype.kind == "f" else np.array_equal(cast, array)):
        raise refuse(f"holds values that {spec.dtype} cannot")
    return cast


def _chunks(feed: Feed, specs: Sequence[InputSpec]) -> list[Feed]:
    """Cut a feed into batches of the model's size, if that size is fixed."""
    axes = {spec.name: spec.batch_axis for spec in specs if spec.batch_axis is not None}
    fixed = {spec.shape[axes[spec.name]] for spec in specs if spec.name in axes}
    rows = {feed[name].shape[axis] for name, axis in axes.items()}
    if len(fixed) != 1 or len(rows) != 1 or not isinstance(batch := fixed.pop(), int):
        return [feed]
    count = rows.pop()
    # The last chunk is filled up with rows from the start.
    chunks = [np.arange(start, start + batch) % count for start in range(0, count, batch)]
    return [
        {name: array.take(chunk, axes[name]) if name in axes else array for name, array in feed.items()}
        for chunk in chunks
    ]


def _with_zero_states(feed: Feed, specs: Sequence[InputSpec]) -> Feed:
    batch = next((feed[s.name].shape[s.batch_axis] for s in specs if s.name in feed and s.batch_axis is not None), 1)
    absent = (spec for spec in specs if spec.name not in feed)
    return feed | {
        s.name: np.zeros([size if isinstance(size, int) else batch for size in s.shape], s.dtype) for s in absent
    }
