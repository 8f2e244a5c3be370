"""Notice an error that is still within tolerance, but has grown markedly since a stored report."""

from __future__ import annotations

import math
from collections.abc import Iterable
from pathlib import Path

from pydantic import AliasChoices, AliasPath, BaseModel, Field

from onnx_rnn.core import files
from onnx_rnn.core.notes import Notes
from onnx_rnn.core.stored import read_document
from onnx_rnn.gate.project import is_same_path
from onnx_rnn.gate.report import FORMAT_VERSION, ProbeResult, Report

GROWTH = 4
FLOOR = 1e-6
"""Errors below this differ between two processors, so their growth means nothing."""

Errors = dict[tuple[str, str, str], dict[tuple[str, bool], float]]
"""By provider, kind and name, the error on each probe, which was judged either whole or over windows."""


class _Comparison(BaseModel):
    kind: str
    name: str
    max_error: float | None = Field(ge=0, allow_inf_nan=False)


class _Result(BaseModel):
    provider: str
    probe: str
    status: str
    comparisons: list[_Comparison]
    windowed: list[_Comparison]


class _Report(BaseModel):
    model: str = ""
    results: list[_Result]


class _Model(BaseModel):
    report: _Report | None


class _Baseline(BaseModel):
    """What is needed from a JSON report, or from the output of `verify --json` or `convert --json`."""

    held: _Report | list[_Model] = Field(
        validation_alias=AliasChoices(AliasPath("conversion", "report"), "report", AliasPath("verdict", "models"))
    )


def load_baseline(path: Path, model: Path | None = None, is_alone: bool = True) -> Errors:
    """The errors stored for `model`. A report of one model serves under any name, unless several are being checked."""
    with files.reading(path):
        text = path.read_bytes()
    held = read_document(
        _Baseline, text, FORMAT_VERSION, f"The baseline '{path}'", "Write one with --report FILE.json."
    ).held
    if isinstance(held, _Report):
        reports = [held] if is_alone or (model and held.model == model.name) else []
    else:
        reports = [one.report for one in held if one.report and model and is_same_path(Path(one.report.model), model)]
    results = (result for report in reports for result in report.results)
    return _errors(result for result in results if result.status == "pass")  # a failure sets no standard


def _errors(results: Iterable[_Result | ProbeResult]) -> Errors:
    errors: Errors = {}
    for result in results:
        for item in result.windowed or result.comparisons:
            if item.max_error is not None and math.isfinite(item.max_error):
                by_probe = errors.setdefault((result.provider, item.kind, item.name), {})
                by_probe[result.probe, bool(result.windowed)] = item.max_error
    return errors


def regressions(report: Report, baseline: Errors, notes: Notes) -> list[str] | None:
    """A sentence for each output or layer whose largest error has grown, over the probes that both runs have.

    None if the two runs have nothing in common.
    """
    found, compared = [], 0
    for (provider, kind, name), errors in _errors(report.results).items():
        earlier = baseline.get((provider, kind, name), {})
        if not (shared := errors.keys() & earlier.keys()):
            if kind != "head":  # its output is listed too, and the first release compared no heads
                notes.add("warning", f"The baseline has nothing for the {kind} '{name}' with {provider}.")
            continue
        compared += 1
        now, then = (max(table[probe] for probe in shared) for table in (errors, earlier))
        if now > max(GROWTH * then, FLOOR):
            found.append(
                f"With {provider}, the error of the {kind} '{name}' has grown from {then:.1e} in the baseline to "
                f"{now:.1e}. If that is expected, store a new baseline."
            )
    return found if compared else None
