"""Decode a token at a time. This file needs only ONNX Runtime and NumPy, so it can be copied to a device."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

KEY, FORMAT_VERSION = "onnx_rnn.decoder", 1
BATCH = "batch"
_DTYPES = {"float": "float32", "double": "float64", "string": "str"}
_Arrays = dict[str, NDArray[Any]]


class Decoder:
    """Greedy and beam search. `path` is the M.onnx that `convert --decoder` wrote.

    It runs M.encoder.onnx and M.step.onnx. M.onnx itself may be absent. If it is there, they must be its own parts.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        model = Path(path)
        (self._encoder, entry), (self._step, other) = map(_open, part_paths(model))
        whole = model if model.is_file() else model.with_name(f"{model.name}.onnx")  # both have these parts' names
        if entry != other or (whole.is_file() and _sha256(whole) != entry["model_sha256"]):
            raise ValueError(
                f"'{model}', its encoder and its step file are not all from one conversion. "
                f"Convert the source again with --decoder {entry['input']}."
            )
        self._entry = entry
        self._token_type, self._token_shape = self._step.inputs[entry["input"]]

    def decode(
        self,
        source: ArrayLike | Mapping[str, ArrayLike],
        *,
        start: int,
        steps: int,
        end: int | None = None,
        beams: int = 1,
    ) -> NDArray[np.int64]:
        """The tokens after `start`, as [sentences, steps]. Once a row has given `end`, the rest of it is `end` too.

        `source` is what the model takes besides the decoder's input; give several inputs as a dictionary by name.
        With several `beams`, a row is the one with the highest sum of log-probabilities that the search finds.
        """
        _check_number("start", start, 0, self._entry["tokens"])
        _check_number("end", 0 if end is None else end, 0, self._entry["classes"])
        _check_number("steps", steps, 1)
        _check_number("beams", beams, 1)
        hypotheses = Hypotheses(self._encoder, self._step, self._entry, self._checked(source), beams)
        sentences = hypotheses.rows // beams
        totals = np.full((sentences, beams), -np.inf)
        totals[:, 0] = 0  # the beams start alike, so only one of them counts
        tokens, has_ended = np.full(hypotheses.rows, start), np.zeros(hypotheses.rows, bool)
        history = []
        for _ in range(steps):
            scores = self._log_probabilities(hypotheses.advance(self._as_input(tokens)))
            scores[has_ended] = -np.inf
            scores[has_ended, end or 0] = 0
            totals, choices = _best((totals.reshape(-1, 1) + scores).reshape(sentences, -1), beams)
            beam, token = np.divmod(choices, scores.shape[1])
            parents, tokens = (beam + beams * np.arange(sentences)[:, None]).ravel(), token.ravel()
            has_ended = tokens == (-1 if end is None else end)
            history.append((parents, tokens))
            if has_ended[::beams].all():  # a total can only fall, so no other beam will overtake the best
                break
            if beams > 1:
                hypotheses.keep(parents)
            tokens = np.where(has_ended, start, tokens)  # the model may be unable to read `end`
        result, rows = np.full((sentences, steps), end or 0, np.int64), beams * np.arange(sentences)
        for position, (parents, tokens) in reversed(list(enumerate(history))):
            result[:, position], rows = tokens[rows], parents[rows]
        return result

    def _checked(self, source: ArrayLike | Mapping[str, ArrayLike]) -> _Arrays:
        inputs = self._encoder.inputs
        given = source if isinstance(source, Mapping) else {next(iter(inputs)): source}
        if set(given) != set(inputs):
            raise ValueError(f"The encoder takes {', '.join(inputs)}. Give a dictionary of exactly those.")
        feed, sizes = {}, dict[object, int]()
        for name, (dtype, shape) in inputs.items():
            try:
                array = feed[name] = np.asarray(given[name], dtype)
            except ValueError as error:
                raise ValueError(f"'{name}' is not an array of {dtype}. Pad its rows to one length.") from error
            if not array.size:  # ONNX Runtime would abort the process
                raise ValueError(f"'{name}' is empty. Give at least one sentence of one step.")
            if array.ndim != len(shape) or any(
                size != (wanted if isinstance(wanted, int) else sizes.setdefault(wanted, size))
                for size, wanted in zip(array.shape, shape, strict=True)
            ):
                raise ValueError(f"'{name}' has the shape {list(array.shape)}. The encoder takes {list(shape)}.")
        return feed

    def _as_input(self, tokens: NDArray[Any]) -> NDArray[Any]:
        limit = self._entry["tokens"]
        if limit is not None and tokens.max() >= limit:
            raise ValueError(f"The model chose the token {tokens.max()}, but reads only those below {limit}.")
        values = tokens[:, None] == np.arange(limit) if self._entry["one_hot"] else tokens
        shape = [-1 if size == BATCH else int(size) for size in self._token_shape]
        return values.astype(self._token_type).reshape(shape)

    def _log_probabilities(self, output: NDArray[Any]) -> NDArray[np.float64]:
        scores = output.astype(np.float64)
        if not np.isfinite(scores.max(axis=1)).all():
            raise ValueError("The model's scores are NaN or infinite. Check the source's values.")
        if self._entry["probabilities"]:
            return np.log(np.maximum(scores, np.finfo(np.float64).tiny))
        scores -= scores.max(axis=1, keepdims=True)
        return np.asarray(scores - np.log(np.exp(scores).sum(axis=1, keepdims=True)))


class Part(NamedTuple):
    """A loaded encoder or step file."""

    inputs: Mapping[str, tuple[str, Sequence[int | str]]]
    """The type and the shape of each."""
    run: Callable[[_Arrays], _Arrays]


class Hypotheses:
    """The decoder's state for `beams` continuations of each sentence. A sentence's rows lie next to each other."""

    def __init__(self, encoder: Part, step: Part, entry: Mapping[str, Any], source: _Arrays, beams: int) -> None:
        self._step, self._input, self._scores = step, entry["input"], entry["scores"]
        self._states = {f"{name}_in": f"{name}_out" for name in entry["states"]}
        shapes = {name: shape for name, (_, shape) in {**encoder.inputs, **step.inputs}.items()}
        self._axes = {name: shape.index(BATCH) for name, shape in shapes.items() if BATCH in shape}
        # If the rows of some result cannot be told apart, the encoder has to run for each beam.
        has_rows = all(name in self._axes or name in self._states for name in step.inputs)
        source = source if has_rows else self._repeated(source, beams)
        self._feed = self._repeated(encoder.run(source), beams if has_rows else 1)
        arrays = source | self._feed
        sizes = {key: size for name in arrays for key, size in zip(shapes[name], arrays[name].shape, strict=True)}
        self.rows: int = sizes[BATCH]
        for name in self._states:
            dtype, shape = step.inputs[name]
            self._feed[name] = np.zeros([size if isinstance(size, int) else sizes[size] for size in shape], dtype)

    def advance(self, tokens: NDArray[Any]) -> NDArray[Any]:
        """Read one step of the decoder's input. Returns the model's scores for the next, as [rows, classes]."""
        results = self._step.run(self._feed | {self._input: tokens})
        self._feed |= {name: results[output] for name, output in self._states.items()}
        return results[self._scores].reshape(self.rows, -1)

    def keep(self, rows: NDArray[Any]) -> None:
        """Go on from these rows. Each must be of the same sentence as the row that it replaces."""
        for name in self._states.keys() & self._axes.keys():
            self._feed[name] = self._feed[name].take(rows, self._axes[name])

    def _repeated(self, arrays: _Arrays, times: int) -> _Arrays:
        return {
            name: array.repeat(times, self._axes[name]) if times > 1 and name in self._axes else array
            for name, array in arrays.items()
        }


def part_paths(model: Path) -> tuple[Path, Path]:
    """M.encoder.onnx and M.step.onnx, beside M.onnx."""
    stem = model.name.removesuffix(".onnx")
    return model.with_name(f"{stem}.encoder.onnx"), model.with_name(f"{stem}.step.onnx")


def _best(totals: NDArray[Any], count: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """The `count` largest values of each row, from the largest down, and their columns."""
    columns = totals.argmax(axis=1)[:, None] if count == 1 else np.argpartition(-totals, count - 1)[:, :count]
    values = np.take_along_axis(totals, columns, 1)
    order = np.lexsort((columns, -values))
    return np.take_along_axis(values, order, 1), np.take_along_axis(columns, order, 1)


def _check_number(name: str, value: object, least: int, limit: int | None = None) -> None:
    if not isinstance(value, int | np.integer) or value < least or (limit is not None and value >= limit):
        allowed = f"of at least {least}" if limit is None else f"from {least} to {limit - 1}"
        raise ValueError(f"`{name}` cannot be {value!r}. Give a whole number {allowed}.")


def _sha256(path: Path) -> str:
    hasher = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            hasher.update(block)
    return hasher.hexdigest()


def _open(path: Path) -> tuple[Part, dict[str, Any]]:
    import onnxruntime  # here, since `import onnx_rnn` loads this file and most commands run the runtime apart

    advice = "Give the path of the M.onnx that `onnx-rnn convert --decoder INPUT` wrote, with its two parts beside it."
    if not path.is_file():
        raise ValueError(f"There is no '{path}'. {advice}")
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    entry = json.loads(session.get_modelmeta().custom_metadata_map.get(KEY, "{}"))
    if entry.get("version") != FORMAT_VERSION:
        raise ValueError(f"'{path}' is not a decoder's part of version {FORMAT_VERSION} from onnx-rnn. {advice}")
    types = {item.name: item.type.removeprefix("tensor(").removesuffix(")") for item in session.get_inputs()}
    inputs = {item.name: (_DTYPES.get(types[item.name], types[item.name]), item.shape) for item in session.get_inputs()}
    outputs = [item.name for item in session.get_outputs()]
    return Part(inputs, lambda feed: dict(zip(outputs, session.run(outputs, feed), strict=True))), entry
