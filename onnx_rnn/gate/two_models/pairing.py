"""Pair the recurrences of two models."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Hashable, Sequence

import numpy as np

from onnx_rnn.recurrence.value import Recurrence

Pair = tuple[Recurrence | None, Recurrence | None]


def _fingerprint(recurrence: Recurrence) -> bytes:
    """A hash of the recurrent kernels that stays the same if their values are rearranged."""
    values = np.concatenate([gate.recurrent.ravel() for gate in recurrence.cell.gates.values()], dtype=np.float32)
    return hashlib.sha256(np.sort(values).data).digest()


def pair_up(first: Sequence[Recurrence], second: Sequence[Recurrence]) -> list[Pair]:
    """Give each recurrence of `first` its partner in `second`, followed by those of `second` that have none.

    Partners are found by their weights, then by name, then by order within each direction, and last by order alone.
    """
    prints = {id(recurrence): _fingerprint(recurrence) for recurrence in (*first, *second)}
    # Generated names, such as lstm_1, mean nothing unless both models use the same ones.
    names_count = {recurrence.name for recurrence in first} == {recurrence.name for recurrence in second}
    keys: list[Callable[[Recurrence], Hashable]] = [
        lambda r: (prints[id(r)], r.reverse, names_count and r.name),
        lambda r: (prints[id(r)], r.reverse),
        lambda r: prints[id(r)],  # the directions were swapped
        lambda r: r.name if names_count else id(r),
        lambda r: (r.reverse, r.cell.kind),
        lambda r: r.reverse,
        lambda r: None,
    ]
    partners: dict[int, Recurrence] = {}
    free = list(second)
    for key in keys:
        for index, recurrence in enumerate(first):
            if index not in partners and (match := next((r for r in free if key(r) == key(recurrence)), None)):
                partners[index] = match
                free.remove(match)
    return [*((recurrence, partners.get(index)) for index, recurrence in enumerate(first)), *((None, r) for r in free)]
