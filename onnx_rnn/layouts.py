"""Move a recurrent layer's weights from one framework's layout to another's, as NumPy arrays."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from onnx_rnn.core.array import Array
from onnx_rnn.core.errors import RefusedError, brief
from onnx_rnn.recurrence.packing import LAYOUTS, LayerWeights, check_layout, pack
from onnx_rnn.recurrence.unpacking import READERS, checked
from onnx_rnn.recurrence.value import DEFAULT_ACTIVATIONS, Kind

__all__ = ["LAYOUTS", "LayerWeights", "convert"]

_KERAS_ORDER = ("kernel", "recurrent_kernel", "bias")


def convert(
    kind: Kind, arrays: Mapping[str, ArrayLike] | Sequence[ArrayLike], source: str, target: str, **arguments: Any
) -> LayerWeights:
    """Repack one direction of one "LSTM", "GRU" or "RNN" layer, exactly, or raise RefusedError with the reason.

    `arrays` has the names that the `source` layout gives them; for Keras, the list from `get_weights()` will do.
    `arguments` are those of the source's constructor that change what it computes, such as `forget_bias`.
    """
    check_layout(source)
    if kind not in DEFAULT_ACTIVATIONS:
        raise RefusedError(f"There is no kind of cell {kind!r}. Choose one of {', '.join(DEFAULT_ACTIVATIONS)}.")
    if not isinstance(arrays, Mapping):
        if not source.startswith("keras") or len(arrays) > len(_KERAS_ORDER):
            raise RefusedError("A list stands only for one direction of a Keras layer. Give the arrays by name.")
        arrays = dict(zip(_KERAS_ORDER, arrays, strict=False))
    try:
        given = _Watched({name.removeprefix("forward/"): np.asarray(array) for name, array in arrays.items()})
        cell = checked(READERS[source](kind, given, **arguments))
    except KeyError as error:
        raise RefusedError(f"A {kind} in the {source} layout needs the array {error}. Add it.") from None
    except (ValueError, TypeError, IndexError, ZeroDivisionError) as error:
        raise RefusedError(
            f"This is no {kind} in the {source} layout: {brief(error)}. Check the kind, the arrays and the arguments."
        ) from error
    if unread := sorted(set(given) - given.read):
        raise RefusedError(
            f"One direction of a {kind} in the {source} layout has no place for {', '.join(unread)}. "
            "Convert each layer and each direction on its own."
        )
    return pack(target, [cell])


class _Watched(Mapping[str, Array]):
    """Records what is read, so that no array is dropped in silence."""

    def __init__(self, arrays: dict[str, Array]) -> None:
        self._arrays, self.read = arrays, set[str]()

    def __getitem__(self, name: str) -> Array:
        self.read.add(name)
        return self._arrays[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)
