"""What the user may say about a source and about a comparison."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from onnx_rnn.core.errors import RefusedError

PathLike = str | os.PathLike[str]
Dimension = int | str
"""A fixed size, or the name of a free one."""


@dataclass(frozen=True, kw_only=True)
class SourceOptions:
    """How to read a source. Each field is the command-line flag of the same name."""

    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()
    set: Mapping[str, Any] = field(default_factory=dict)
    shape: Mapping[str, Sequence[Dimension]] = field(default_factory=dict)
    signature: str | None = None
    weights: PathLike | None = None
    custom_objects: PathLike | Mapping[str, Any] | None = None
    allow_code: bool = False
    keras_version: str | None = None

    def __post_init__(self) -> None:
        for flag, names in (("inputs", self.inputs), ("outputs", self.outputs)):
            if isinstance(names, str):
                raise RefusedError(f"`{flag}` takes a list of names. Write {flag}=[{names!r}].")
            if len(names) != len({name.removesuffix(":0") for name in names}):
                raise RefusedError(f"--{flag} names a tensor twice. Give each one once.")
            object.__setattr__(self, flag, tuple(names))
        for name, sizes in self.shape.items():
            if not all(size if isinstance(size, str) else isinstance(size, int) and size > 0 for size in sizes):
                raise RefusedError(f"--shape for '{name}' must hold positive sizes and names, as in 1,time,40.")


@dataclass(frozen=True)
class Tolerance:
    """A value agrees when it is within `atol + rtol * abs(expected)` of the expected one."""

    atol: float = 1e-5
    rtol: float = 1e-4

    def __post_init__(self) -> None:
        if not all(math.isfinite(value) and value >= 0 for value in (self.atol, self.rtol)):
            raise RefusedError("--atol and --rtol must be finite and not negative. The defaults are 1e-5 and 1e-4.")

    def overridden(self, atol: float | None, rtol: float | None) -> Tolerance:
        return Tolerance(self.atol if atol is None else atol, self.rtol if rtol is None else rtol)
