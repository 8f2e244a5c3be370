"""Feed a model chunk by chunk. This file needs only ONNX Runtime and NumPy, so it can be copied to a device."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

_DTYPES = {"float": "float32", "double": "float64", "string": "str"}


class Stream:
    """Carries each output `NAME_out` to the input `NAME_in` of the next call, starting from zeros.

    `model` is a path, or an InferenceSession, which many streams may share.
    """

    def __init__(self, model: str | os.PathLike[str] | Any) -> None:
        self.session = _open(model) if isinstance(model, str | os.PathLike) else model
        outputs = [item.name for item in self.session.get_outputs()]
        inputs = {item.name: item for item in self.session.get_inputs()}
        self._carried = [name for name in inputs if name.endswith("_in") and f"{name[:-3]}_out" in outputs]
        following = [f"{name[:-3]}_out" for name in self._carried]
        self._own = [name for name in outputs if name not in following]
        self._outputs = self._own + following
        if not self._carried:
            raise ValueError("The model has no NAME_in and NAME_out pair. Use --streaming, unless it keeps no state.")
        self._shapes = {name: item.shape for name, item in inputs.items()}
        types = {name: item.type.removeprefix("tensor(").removesuffix(")") for name, item in inputs.items()}
        self._dtypes = {name: np.dtype(_DTYPES.get(dtype, dtype)) for name, dtype in types.items()}
        self._fed = [name for name in inputs if name not in self._carried]
        self._state_shapes = lru_cache(maxsize=64)(self._shapes_for)
        self.state: dict[str, NDArray[Any]] = {}
        """By input name, and empty until the first chunk. Keep it and put it back to resume a stream."""
        self._last_feed: dict[str, NDArray[Any]] = {}
        self._last_state: dict[str, NDArray[Any]] | None = None

    def __call__(self, chunk: ArrayLike | Mapping[str, ArrayLike]) -> dict[str, NDArray[Any]]:
        """The model's own outputs for the steps that this chunk completes. A call that fails keeps the state."""
        if type(chunk) is np.ndarray and len(self._fed) == 1:  # the usual case, at the least cost
            feed = {self._fed[0]: np.asarray(chunk, self._dtypes[self._fed[0]])}
        else:
            given = chunk if isinstance(chunk, Mapping) else dict.fromkeys(self._fed[:1], chunk)
            if set(given) != set(self._fed):
                raise ValueError(f"The model takes {', '.join(self._fed)}. Give a dictionary of exactly those.")
            feed = {name: np.asarray(given[name], self._dtypes[name]) for name in self._fed}
        if self.state is self._last_state and self.state:
            for name, array in feed.items():
                if array.shape != self._last_feed[name].shape:
                    break
            else:  # all was checked for the last chunk
                return self._run(feed, self.state)
        return self._run(feed, self._checked_state(feed))

    def flush(self) -> dict[str, NDArray[Any]]:
        """End the sequence, and start again. Gives the outputs that a model with a delay has held back, else {}."""
        results = {}
        if "flush_in" in self.state:
            if not self._last_feed:
                raise ValueError("This Stream has had no chunk, and so lacks the inputs' sizes. Give it one first.")
            cuts = {n: tuple(slice(0 if size == "time" else None) for size in self._shapes[n]) for n in self._fed}
            feed = {name: np.asarray(array[cuts[name]]) for name, array in self._last_feed.items()}
            results = self._run(feed, self.state | {"flush_in": np.ones(1, np.float32)})
        self.reset()
        return results

    def reset(self, rows: Sequence[int] | None = None) -> None:
        """Start again: altogether, which allows another batch size, or in some rows of the batch."""
        state = {} if rows is None else {name: array.copy() for name, array in self.state.items()}
        for name, array in state.items():
            if "batch" not in self._shapes[name]:
                raise ValueError(
                    f"All rows share the state '{name}', as with a fixed batch, a stride or a delay. "
                    "Give each sequence a Stream of its own, or call reset() without rows."
                )
            np.moveaxis(array, self._shapes[name].index("batch"), 0)[list(rows or ())] = 0
        self.state = state

    def _run(self, feed: dict[str, NDArray[Any]], state: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        results = self.session.run(self._outputs, feed | state)
        self.state = self._last_state = dict(zip(self._carried, results[len(self._own) :]))  # noqa: B905
        self._last_feed = feed
        return dict(zip(self._own, results))  # noqa: B905

    def _checked_state(self, feed: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        if not all(array.size for array in feed.values()):  # ONNX Runtime would abort the process
            raise ValueError("The chunk is empty. Give at least one row and one step.")
        shapes = self._state_shapes(tuple(array.shape for array in feed.values()))
        state = self.state or {name: np.zeros(shape, self._dtypes[name]) for name, shape in shapes.items()}
        if any(state[name].shape != shape for name, shape in shapes.items()):
            raise ValueError("The chunk has another batch size than the state. To change it, call reset().")
        return state

    def _shapes_for(self, chunk_shapes: tuple[tuple[int, ...], ...]) -> dict[str, tuple[int, ...]]:
        sizes: dict[object, int] = {}
        for name, shape in zip(self._fed, chunk_shapes, strict=True):
            if len(shape) != len(self._shapes[name]):
                raise ValueError(f"'{name}' has the shape {list(shape)}. The model takes {self._shapes[name]}.")
            sizes |= dict(zip(self._shapes[name], shape, strict=True))
        batch = next((shape[0] for shape in chunk_shapes if shape), 1)
        return {
            name: tuple(size if isinstance(size, int) else sizes.get(size, batch) for size in self._shapes[name])
            for name in self._carried
        }


def _open(path: str | os.PathLike[str]) -> Any:
    import onnxruntime  # here, since `import onnx_rnn` loads this file and most commands run the runtime apart

    return onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
