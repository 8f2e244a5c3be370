"""What a case is, and the values that cases are made of."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import kernels, op_def_registry

FLOATS = ("float32", "float64")
INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
TYPES = (*FLOATS, *INTEGERS, "bool")
INF, NAN = float("inf"), float("nan")


@dataclass(eq=False)
class Case:
    """A function of tensors, and what to feed it.

    An input is an array, or a list with an array for each of several runs. A size that differs between them is free.
    """

    name: str
    function: Callable
    inputs: tuple
    settings: dict = field(default_factory=dict)
    oracle: Callable | None = None
    """What computes the expected result, if that is not `function` in eager TensorFlow."""
    refusal: str | None = None
    """Words of the message, if the case is refused."""

    def refused(self, words, when=True):
        return replace(self, refusal=words) if when else self

    @property
    def runs(self):
        return max(len(given) if isinstance(given, list) else 1 for given in self.inputs)

    def feed(self, run):
        return [np.asarray(given[run % len(given)] if isinstance(given, list) else given) for given in self.inputs]

    def specs(self):
        for arrays in zip(*map(self.feed, range(self.runs)), strict=True):
            sizes = zip(*(array.shape for array in arrays), strict=True)
            yield tf.TensorSpec([found[0] if len(set(found)) == 1 else None for found in sizes], arrays[0].dtype)

    def __str__(self):
        inputs = [f"{spec.dtype.name}{spec.shape.as_list()}" for spec in self.specs()]
        settings = [f"{name}={' '.join(str(value).split())[:40]}" for name, value in self.settings.items()]
        return f"{self.name}({', '.join(inputs + settings)})"


def op(name, *inputs, **settings):
    """A case of one op. `settings` are its attributes and constant inputs, and `inputs` are fed to the others."""
    build = getattr(tf.raw_ops, name)
    named = zip(inspect.signature(build).parameters, op_def_registry.get(name).input_arg, strict=False)
    is_list = {key: bool(argument.number_attr) for key, argument in named if key not in settings}
    lists = sum(is_list.values())
    share = (len(inputs) - len(is_list) + lists) // max(lists, 1)

    def function(*tensors):
        rest = iter(tensors)
        fed = {key: [next(rest) for _ in range(share)] if many else next(rest) for key, many in is_list.items()}
        return build(**fed, **settings)

    return Case(name, function, inputs, settings)


def formula(name, function, *inputs, oracle=None):
    """A case of several ops."""
    return Case(name, function, inputs, oracle=oracle)


def types_of(name, among=TYPES):
    """The types for which TensorFlow runs the op on a CPU."""
    definition = op_def_registry.get(name)
    attribute = next(a for a in definition.attr if a.name in ("T", "Tparams", "Ta"))
    found = set()
    for kernel in kernels.get_registered_kernels_for_op(name).kernel:
        if kernel.device_type == "CPU" and not kernel.label:
            limits = [limit.allowed_values.list.type for limit in kernel.constraint if limit.name == attribute.name]
            found |= set(limits[0] if limits else range(100))
    found &= set(attribute.allowed_values.list.type or found)
    return [dtype for dtype in among if tf.as_dtype(dtype).as_datatype_enum in found]


def edges(dtype):
    """Zero, small values of both signs, halves, and neighbours that a narrower type cannot tell apart."""
    if dtype == "bool":
        return np.array([False, True])
    if dtype in FLOATS:
        sizes = [0, 1e-20, 1e-6, 0.1, 0.5, 1, 1.5, 2.5, 3, 7, 20, 100, 1000.3, 2**24 + 2, 1e20, INF]
        return np.array([sign * size for size in sizes for sign in (1, -1)], dtype)
    limits = np.iinfo(dtype)
    sizes = [0, 1, 2, 3, 7, 100, *(2**bits + more for bits in (24, 31, 32, 53) for more in (0, 1))]
    listed = {limits.min + 1, limits.max - 1, limits.max, *sizes, *(-size for size in sizes)}
    return np.array(sorted(value for value in listed if limits.min <= value <= limits.max), dtype)


def finite(dtype):
    return edges(dtype)[np.isfinite(edges(dtype))]


def pairs(left, right):
    """Each value of `left` with each of `right`, by broadcasting."""
    return left[:, None], right[None, :]


def drawn(*shape, dtype="float32", seed=0):
    """Random values: normal floats, or small whole numbers, among which there are ties."""
    random = np.random.default_rng([seed, *shape])
    if dtype in FLOATS:
        return np.asarray(random.normal(size=shape), dtype)
    return np.asarray(random.integers(-4 if dtype.startswith("int") else 0, 2 if dtype == "bool" else 5, shape), dtype)


def extreme(*shape, dtype="float32", seed=0):
    """A random choice of `edges`."""
    return np.asarray(np.random.default_rng([seed, *shape]).choice(edges(dtype), shape))


def sequences(*features, dtype="float32", steps=(5, 1, 8), seed=0):
    """Runs with a free batch and a free length."""
    return [drawn(2 + run % 2, length, *features, dtype=dtype, seed=seed) for run, length in enumerate(steps)]


def ints(values, dtype="int32"):
    return np.array(values, dtype)


def is_wide(array):
    """Whether these are integers that float32 cannot hold."""
    return array.dtype.kind in "iu" and array.itemsize > 2
