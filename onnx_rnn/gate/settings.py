"""How strict the gate is and where it runs, from the caller's keywords and `[tool.onnx-rnn]` of pyproject.toml."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypedDict

from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.notes import Notes
from onnx_rnn.core.option_table import DEFAULT_TIMEOUT, check_keywords, plain_value
from onnx_rnn.core.options import PathLike, Tolerance
from onnx_rnn.gate.project import read_project
from onnx_rnn.gate.reference import Reference

Limits = Mapping[str, Mapping[str, float]]
"""By name of an output or layer, an `atol`, an `rtol` or both."""


class GateKeywords(TypedDict, total=False):
    """The further keywords of `convert` and `verify`. core/option_table.py describes each."""

    targets: Sequence[str]
    providers: Sequence[str]
    provider_options: Mapping[str, Mapping[str, object]]
    allow_fallback: bool
    timeout: float
    tolerances: Limits
    require_gpu_reference: bool
    baseline: PathLike | None
    reports: Sequence[PathLike]


@dataclass(frozen=True)
class Tolerances:
    """The tolerance of every output and layer of one model."""

    general: Tolerance
    named: dict[str, Tolerance] = field(default_factory=dict)

    def of(self, name: str) -> Tolerance:
        return self.named.get(name, self.general)


@dataclass(frozen=True)
class Gate:
    """The settings of a verification. `atol` or `rtol` is None if neither the caller nor the project has one."""

    providers: Sequence[str] = ()
    """The providers that must run the model. If it is empty, the CPU must."""
    targets: Sequence[str] = ()
    """The targets in which the model must be right as well."""
    requires_targets: bool = False
    """Whether a target that this machine lacks leaves the model unverified, and is not just listed as not run."""
    provider_options: Mapping[str, Mapping[str, object]] = field(default_factory=dict)
    allow_fallback: bool = False
    tries_installed: bool = False
    """Whether, with no `providers`, each installed GPU provider is tried as well."""
    timeout: float = DEFAULT_TIMEOUT
    atol: float | None = None
    rtol: float | None = None
    tolerances: Limits = field(default_factory=dict)
    project_tolerances: Limits = field(default_factory=dict)
    """Those of pyproject.toml. It serves many models, so they may name outputs that this one lacks."""
    uses_project: bool = False
    require_gpu_reference: bool = False
    baseline: PathLike | None = None
    reports: Sequence[PathLike] = ()

    def may_fall_back(self, provider: str, has_run: bool) -> bool:
        """Whether `allow_fallback` applies. It never excuses a target that did not run the model at all."""
        return provider != "cpu" and (has_run or provider not in self.targets)

    def applied_to(self, reference: Reference, aliases: Mapping[str, str] | None = None) -> Reference:
        """The reference with the tolerances that hold: the caller's, or else the project's, or else its own.

        `aliases` gives, for other spellings of its outputs' names, the name that the reference uses.
        """
        merged: dict[str, dict[str, float]] = {}
        aliases = aliases or {}
        for table in (reference.tolerances, self.project_tolerances, self.tolerances):
            for spelling in sorted(table, key=lambda spelling: spelling not in aliases):  # the proper name wins
                name = aliases.get(spelling, spelling)
                merged[name] = merged.get(name, {}) | dict(table[spelling])
        return replace(reference, tolerance=reference.tolerance.overridden(self.atol, self.rtol), tolerances=merged)

    def tolerances_for(
        self, reference: Reference, notes: Notes, aliases: Mapping[str, str] | None = None
    ) -> Tolerances:
        """The tolerances to judge by. Each one that is not the default gets a note."""
        names, applied = reference.compared_names, self.applied_to(reference, aliases)
        if unknown := [name for name in self.tolerances if (aliases or {}).get(name, name) not in names]:
            raise RefusedError(f"--tolerance names '{unknown[0]}'. The outputs and layers are: {', '.join(names)}.")
        general = applied.tolerance
        named = {name: replace(general, **limits) for name, limits in applied.tolerances.items() if name in names}
        unusual = {"": general} if general != Tolerance() else {}
        for whose, used in (unusual | {f" of '{name}'": used for name, used in named.items()}).items():
            notes.add(
                "info", f"The tolerance{whose} is not the default: {used.atol:g} + {used.rtol:g} * abs(expected)."
            )
        if self.uses_project:
            notes.add("info", "Tolerances were read from [tool.onnx-rnn] of pyproject.toml.")
        return Tolerances(general, named)


def make_gate(atol: float | None, rtol: float | None, keywords: GateKeywords, tries_installed: bool = False) -> Gate:
    """Check the caller's settings, and add the project's. Every command that judges a model starts here."""
    if unknown := set(keywords) - set(GateKeywords.__annotations__):
        raise TypeError(f"unexpected keyword argument '{min(unknown)}'")
    given: dict[str, Any] = {
        name: plain_value(value) for name, value in {"atol": atol, "rtol": rtol, **keywords}.items()
    }
    if isinstance(given.get("providers"), dict):  # its keys name them, as when it is also the `provider_options`
        given["providers"] = list(given["providers"])
    check_keywords(**{name: value for name, value in given.items() if name != "baseline"})
    project = read_project().tolerances
    given |= {name: project.get(name) for name in ("atol", "rtol") if given[name] is None}
    return Gate(
        project_tolerances=project.get("tolerances", {}),
        uses_project=bool(project),
        tries_installed=tries_installed,
        **given,
    )
