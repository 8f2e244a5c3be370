"""Seeded inputs made for recurrent models: several batch sizes and lengths, and every kind of padding."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from onnx_rnn.core.array import Array
from onnx_rnn.core.inputs import Feed, InputSpec

Padding = Literal["none", "right", "left", "gaps", "empty"]

_ELEMENT_BUDGET = 2_000_000


@dataclass(frozen=True)
class Plan:
    """The recipe for one probe. The fields after `scale` are varied for a model that rejects the plain form."""

    name: str
    batch: int
    time: int
    padding: Padding = "none"
    scale: float = 1.0
    same_times: bool = False
    is_positive: bool = False
    length_share: float = 1.0
    size_is_time: bool = False


# ONNX Runtime takes different paths for batches of 1, of 3, and of 5 or more. The first plans matter most.
_PLANS = (
    Plan("batch of 3", 3, 12),
    Plan("right-padded", 5, 14, "right"),
    Plan("single sequence", 1, 23),
    Plan("left-padded", 3, 9, "left"),
    Plan("gaps", 4, 11, "gaps"),
    Plan("empty row", 3, 7, "empty"),
    Plan("long", 6, 64),
    Plan("large values", 2, 6, scale=3.0),
    Plan("one step", 2, 1),
)


PADDED_PROBES = [plan.name for plan in _PLANS if plan.padding != "none"]


def plans(specs: Sequence[InputSpec]) -> list[Plan]:
    """The plans that mean something for these inputs."""
    kinds: set[Padding] = {"none"}
    if any(spec.role == "lengths" for spec in specs):
        kinds |= {"right", "empty"}
    if any(spec.pad is not None or spec.role == "mask" for spec in specs):
        kinds |= {"right", "left", "gaps", "empty"}
    has_values = any(spec.role == "values" for spec in specs)
    has_free_time = any(spec.time_axis is not None and isinstance(spec.shape[spec.time_axis], str) for spec in specs)
    return [
        plan
        for plan in _PLANS
        if plan.padding in kinds and (has_values or plan.scale == 1) and (has_free_time or plan.time > 1)
    ]


def variations(plan: Plan, specs: Sequence[InputSpec]) -> Iterator[Plan]:
    """The plan, and then others like it. A graph does not state what it requires of its inputs, so we try."""
    roles = {spec.role for spec in specs}
    names = {size for spec in specs for size in spec.shape if isinstance(size, str)}
    free = names - {"batch"}
    # Convolutions and pooling need a least length, or a multiple; audio needs thousands of samples.
    times = [plan.time * factor for factor in ((1, 8, 64, 1024) if free and plan.time > 1 else (1,))]
    for time, positive, same, share, is_time in itertools.product(
        times,
        (False, True) if "values" in roles else (False,),
        (False, True) if len(free) > 1 else (False,),
        (1.0, 0.2) if "lengths" in roles else (1.0,),
        (False, True) if "size" in roles else (False,),
    ):
        yield replace(plan, time=time, same_times=same, is_positive=positive, length_share=share, size_is_time=is_time)
    if "batch" in names and plan.batch > 1:
        yield replace(plan, batch=1)


def make_feed(plan: Plan, specs: Sequence[InputSpec], random: np.random.Generator) -> Feed:
    shapes = _shapes(plan, specs)
    sequences = [
        (shapes[spec.name][spec.batch_axis], shapes[spec.name][spec.time_axis])
        for spec in specs
        if spec.batch_axis is not None and spec.time_axis is not None and _is_sequence(spec)
    ]
    batch, steps = min(sequences, key=lambda sizes: sizes[1], default=(plan.batch, plan.time))
    patterns = {
        sizes: _real_steps(plan.padding, *sizes, random) for sizes in dict.fromkeys([*sequences, (batch, steps)])
    }
    feed = {}
    for spec in specs:
        shape = shapes[spec.name]
        if spec.role == "size":
            array = np.asarray(steps if plan.size_is_time else batch)
        elif spec.role == "lengths":
            array = np.resize(np.ceil(patterns[batch, steps].sum(axis=1) * plan.length_share), shape)
        else:
            array = _draw(plan, spec, shape, random)
            if (
                spec.batch_axis is not None
                and spec.time_axis is not None
                and (spec.pad is not None or spec.role == "mask")
            ):
                rows = np.moveaxis(array, (spec.batch_axis, spec.time_axis), (0, 1))
                rows[~patterns[rows.shape[0], rows.shape[1]]] = spec.pad or 0
        feed[spec.name] = np.asarray(array).astype(spec.dtype)
    return feed


def _is_sequence(spec: InputSpec) -> bool:
    """A matrix of values with a fixed width is a state or a vector of features, unless it is masked."""
    if spec.role == "values" and spec.pad is None:
        return len(spec.shape) > 2 or isinstance(spec.shape[-1], str)
    return spec.role != "lengths"


def _shapes(plan: Plan, specs: Sequence[InputSpec]) -> dict[str, tuple[int, ...]]:
    batch_names = {spec.shape[spec.batch_axis] for spec in specs if spec.batch_axis is not None}
    free = dict.fromkeys(size for spec in specs for size in spec.shape if isinstance(size, str))
    others = [name for name in free if name not in batch_names]
    sizes = {name: plan.time + (0 if plan.same_times else 2 * rank) for rank, name in enumerate(others)}

    def resolved(batch: int) -> dict[str, tuple[int, ...]]:
        return {
            s.name: tuple(sizes.get(size, batch) if isinstance(size, str) else size for size in s.shape) for s in specs
        }

    per_row = sum(math.prod(shape) for shape in resolved(1).values())
    return resolved(max(min(plan.batch, 2), min(plan.batch, _ELEMENT_BUDGET // max(per_row, 1))))


def element_count(plan: Plan, specs: Sequence[InputSpec]) -> int:
    return sum(math.prod(shape) for shape in _shapes(plan, specs).values())


def _draw(plan: Plan, spec: InputSpec, shape: tuple[int, ...], random: np.random.Generator) -> Array:
    if spec.role == "mask":
        return np.ones(shape, bool) if len(shape) > 1 else np.asarray(random.random(shape) < 0.5)
    if spec.role == "ids":
        limit = min(spec.limit or 2, _largest_exact_id(np.dtype(spec.dtype)))
        ids = np.asarray(random.integers(0, limit, shape))
        return np.where(ids == spec.pad, (ids + 1) % limit, ids)  # padding goes only where the plan puts it
    return np.asarray(random.uniform(0.1, 1, shape) if plan.is_positive else random.standard_normal(shape)) * plan.scale


def _largest_exact_id(dtype: np.dtype[Any]) -> int:
    return int(np.iinfo(dtype).max) if dtype.kind in "iu" else 2048 if dtype == np.float16 else 1 << 24


def _real_steps(padding: Padding, batch: int, steps: int, random: np.random.Generator) -> Array:
    if padding == "none":
        return np.ones((batch, steps), bool)
    if padding == "gaps":
        real = random.random((batch, steps)) < 0.6
        real[:, steps // 2] = True
        real[0, [0, -1]] = steps < 3
        return real
    lengths = random.integers(1, max(steps, 2), batch)
    if batch > 1:
        lengths[0] = steps
    if padding == "empty":
        lengths[batch // 2] = 0
    real = np.arange(steps) < lengths[:, None]
    return real[:, ::-1] if padding == "left" else real
