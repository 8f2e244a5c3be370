"""Feed a model chunk by chunk. This file needs only ONNX Runtime and NumPy, so it can be copied to a device."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

_Arrays = dict[str, NDArray[Any]]
_DTYPES = {"float": "float32", "double": "float64", "string": "str"}
_REPEATS_TO_BIND = 8
"""Binding costs as much as several calls, so it waits until the chunks have settled on one shape."""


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
        self._state: _Arrays = {}
        self._last_feed: _Arrays = {}
        self._repeats = 0  # how many chunks of one shape have come since the caller last saw the state
        self._bound: _Bound | None = None
        self._can_bind = len(self._fed) == 1 and _has_steady_outputs(self.session, inputs[self._fed[0]])

    @property
    def state(self) -> dict[str, NDArray[Any]]:
        """By input name, and empty until the first chunk. Keep it and put it back to resume a stream."""
        self._release()
        return self._state

    @state.setter
    def state(self, state: _Arrays) -> None:
        self._release()
        self._state = state

    def __getstate__(self) -> dict[str, Any]:
        self._release()  # a copy of the stream must not write to the same arrays
        return self.__dict__

    def __call__(self, chunk: ArrayLike | Mapping[str, ArrayLike]) -> dict[str, NDArray[Any]]:
        """The model's own outputs for the steps that this chunk completes. A call that fails keeps the state."""
        bound = self._bound
        if bound and type(chunk) is np.ndarray and chunk.shape == bound.shape and self.session is bound.session:
            # Written out in full, since even one more call or a comprehension shows in a small model's time.
            bound.chunk[...] = chunk
            self.session.run_with_iobinding(bound.now[0], bound.options)
            bound.now, bound.next = bound.next, bound.now
            results = {}
            for name, array in bound.results.items():
                results[name] = array.copy()
            return results
        if type(chunk) is np.ndarray and len(self._fed) == 1:  # the usual case, at the least cost
            feed = {self._fed[0]: np.asarray(chunk, self._dtypes[self._fed[0]])}
        else:
            given = chunk if isinstance(chunk, Mapping) else dict.fromkeys(self._fed[:1], chunk)
            if set(given) != set(self._fed):
                raise ValueError(f"The model takes {', '.join(self._fed)}. Give a dictionary of exactly those.")
            feed = {name: np.asarray(given[name], self._dtypes[name]) for name in self._fed}
        if self._repeats and not bound:
            for name, array in feed.items():
                if array.shape != self._last_feed[name].shape:
                    break
            else:  # all was checked for the last chunk
                results = self._run(feed, self._state)
                if self._repeats == _REPEATS_TO_BIND and self._can_bind and type(chunk) is np.ndarray:
                    self._bound = _Bound(self.session, feed, self._state, results)
                return results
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

    def _release(self) -> None:
        """Stop writing to the state's arrays, and check the next chunk in full."""
        if self._bound:
            self._state = self._bound.now[1]
        self._bound, self._repeats = None, 0

    def _run(self, feed: _Arrays, state: _Arrays) -> _Arrays:
        results = self.session.run(self._outputs, feed | state)
        self._state = dict(zip(self._carried, results[len(self._own) :]))  # noqa: B905
        self._last_feed = feed
        self._repeats += 1
        return dict(zip(self._own, results))  # noqa: B905

    def _checked_state(self, feed: _Arrays) -> _Arrays:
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
            own = dict(zip(self._shapes[name], shape, strict=True))
            if "time" in own and own["time"] != sizes.get("time", own["time"]):  # the extra steps would be lost
                raise ValueError(
                    f"Give each input the same number of steps: '{name}' has {own['time']}, not {sizes['time']}."
                )
            sizes |= own
        batch = next((shape[0] for shape in chunk_shapes if shape), 1)
        return {
            name: tuple(size if isinstance(size, int) else sizes.get(size, batch) for size in self._shapes[name])
            for name in self._carried
        }


class _Bound:
    """Arrays for chunks of one shape, bound to a session once. That saves a quarter of a small model's time.

    `now` and `next` are each a binding and the state that it reads. Each writes the other's state, so a run that fails
    leaves its own as it was.
    """

    def __init__(self, session: Any, feed: _Arrays, state: _Arrays, results: _Arrays) -> None:
        import onnxruntime

        feed, self.results, *states = ({n: a.copy() for n, a in one.items()} for one in (feed, results, state, state))
        (self.chunk,) = feed.values()
        self.session, self.shape, self.options = session, self.chunk.shape, onnxruntime.RunOptions()
        # Options that are made once cost less than none, but only with this entry: "capture no GPU graph".
        self.options.add_run_config_entry("gpu_graph_id", "-1")
        self.now, self.next = ((session.io_binding(), one) for one in states)
        for (binding, before), after in zip((self.now, self.next), reversed(states), strict=True):
            for name, array in (feed | before).items():
                binding.bind_input(name, "cpu", 0, array.dtype.type, array.shape, array.ctypes.data)
            for name, array in (self.results | {f"{name[:-3]}_out": after[name] for name in after}).items():
                binding.bind_output(name, "cpu", 0, array.dtype.type, array.shape, array.ctypes.data)


def _has_steady_outputs(session: Any, fed: Any) -> bool:
    """Whether the session computes numbers on the CPU, in shapes that follow from that of the input `fed`."""
    inputs, outputs = session.get_inputs(), session.get_outputs()
    return (
        session.get_providers() == ["CPUExecutionProvider"]
        and all(item.type.startswith("tensor") and "string" not in item.type for item in (*inputs, *outputs))
        and {item.name for item in inputs}.isdisjoint(item.name for item in outputs)
        and all(item.shape for item in outputs)  # an unknown rank looks like a scalar
        and all(isinstance(size, int) or (size and size in fed.shape) for item in outputs for size in item.shape)
    )


def _open(path: str | os.PathLike[str]) -> Any:
    import onnxruntime  # here, since `import onnx_rnn` loads this file and most commands run the runtime apart

    options = onnxruntime.SessionOptions()
    options.enable_cpu_mem_arena = False  # for a frame's small buffers, the system's allocator is faster
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
