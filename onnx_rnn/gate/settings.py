"""How strict the gate is, and where it runs: the caller's keywords over `[tool.onnx-rnn]` of pyproject.toml."""

from __future__ import annotations

import math
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypedDict

from onnx_rnn.core.errors import RefusedError, brief
from onnx_rnn.core.options import PathLike
from onnx_rnn.onnx_file.runtimes.isolation import DEFAULT_TIMEOUT

Limits = Mapping[str, Mapping[str, float]]
"""By name of an output or layer, an `atol`, an `rtol` or both."""


class GateKeywords(TypedDict, total=False):
    """What `convert` and `verify` both take. Each is the command-line flag of the like name."""

    providers: Sequence[str]
    provider_options: Mapping[str, Mapping[str, object]]
    allow_fallback: bool
    timeout: float
    tolerances: Limits
    require_gpu_reference: bool
    baseline: PathLike | None
    reports: Sequence[PathLike]


@dataclass(frozen=True)
class Gate:
    providers: Sequence[str] = ()
    """Those that must run. With none, the CPU."""
    provider_options: Mapping[str, Mapping[str, object]] = field(default_factory=dict)
    allow_fallback: bool = False
    tries_installed: bool = False
    """Whether, with no `providers`, each installed GPU provider is tried as well."""
    timeout: float = DEFAULT_TIMEOUT
    atol: float | None = None
    rtol: float | None = None
    tolerances: Limits = field(default_factory=dict)
    project_tolerances: Limits = field(default_factory=dict)
    """A project's settings serve many models, so these may name what this one lacks."""
    uses_project: bool = False
    require_gpu_reference: bool = False
    baseline: PathLike | None = None
    reports: Sequence[PathLike] = ()

    def named_limits(self, stored: Limits) -> dict[str, dict[str, float]]:
        merged: dict[str, dict[str, float]] = {}
        for table in (stored, self.project_tolerances, self.tolerances):
            for name, limits in table.items():
                merged[name] = merged.get(name, {}) | dict(limits)
        return merged


def make_gate(atol: float | None, rtol: float | None, keywords: GateKeywords, tries_installed: bool = False) -> Gate:
    if unknown := set(keywords) - set(GateKeywords.__annotations__):
        raise TypeError(f"unexpected keyword argument '{min(unknown)}'")
    for name, value in keywords.items():
        if name in ("providers", "reports") and isinstance(value, str | Path):
            raise RefusedError(f"`{name}` takes a list. Write {name}=[{str(value)!r}].")
    if not keywords.get("timeout", 1) > 0:
        raise RefusedError(f"--timeout must be a positive number of seconds. The default is {DEFAULT_TIMEOUT:g}.")
    _check_table(keywords.get("tolerances", {}), "--tolerance")
    project = _project_settings(Path.cwd())
    return Gate(
        atol=project.get("atol") if atol is None else atol,
        rtol=project.get("rtol") if rtol is None else rtol,
        project_tolerances=project.get("tolerances", {}),
        uses_project=bool(project),
        tries_installed=tries_installed,
        **keywords,
    )


def _project_settings(start: Path) -> dict[str, Any]:
    """From the nearest pyproject.toml."""
    path = next((p for folder in (start, *start.parents) if (p := folder / "pyproject.toml").is_file()), None)
    if path is None:
        return {}
    try:
        tools = tomllib.loads(path.read_bytes().decode("utf-8-sig")).get("tool", {})
        settings: dict[str, Any] = {**tools.get("onnx-rnn", {})}
    except (OSError, ValueError, AttributeError, TypeError, RecursionError) as error:
        raise RefusedError(f"Cannot read '{path}' for its [tool.onnx-rnn]: {brief(error)}. Correct it.") from error
    if "onnx_rnn" in tools:
        raise RefusedError(f"'{path}' has a table [tool.onnx_rnn]. Name it [tool.onnx-rnn].")
    where = f"[tool.onnx-rnn] of '{path}'"
    _check_limits({key: value for key, value in settings.items() if key != "tolerances"}, where)
    _check_table(settings.get("tolerances", {}), where)
    return settings


def _check_table(table: object, where: str) -> None:
    if not isinstance(table, Mapping) or not all(isinstance(limits, Mapping) for limits in table.values()):
        raise RefusedError(f"In {where}, tolerances go by name, as in logits = {{atol = 1e-4}}. Correct that.")
    for limits in table.values():
        _check_limits(limits, where)


def _check_limits(limits: Mapping[str, object], where: str) -> None:
    for key, value in limits.items():
        if key not in ("atol", "rtol"):
            raise RefusedError(f"In {where}, '{key}' is not a setting. A tolerance has an atol and an rtol.")
        if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < math.inf:
            raise RefusedError(f"In {where}, {key} is {value!r}. Give a number that is finite and not negative.")
