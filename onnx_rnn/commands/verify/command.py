"""`onnx_rnn.verify`."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack, overload

from onnx_rnn.commands.shared.gating import check_reports
from onnx_rnn.commands.shared.overwriting import Inputs
from onnx_rnn.commands.verify.finding import Found, find_models, refuse_shared_namesakes
from onnx_rnn.commands.verify.one_model import Check, check_model
from onnx_rnn.core.errors import OnnxRnnError, RefusedError, UnverifiedError, brief
from onnx_rnn.core.option_table import check_keywords
from onnx_rnn.core.options import PathLike, SourceOptions
from onnx_rnn.edge.replacing import Limits
from onnx_rnn.gate.probes.data import Data
from onnx_rnn.gate.project import LIMIT_KEYS, Project, read_project
from onnx_rnn.gate.reference import reference_path
from onnx_rnn.gate.report import EXIT_STATUSES, Report
from onnx_rnn.gate.reports.writing import write_report
from onnx_rnn.gate.settings import GateKeywords, make_gate
from onnx_rnn.gate.verdict import ModelResult, Verdict


@overload
def verify(model: PathLike, reference: PathLike | None = None, **keywords: Any) -> Report: ...
@overload
def verify(model: Iterable[PathLike] | None = None, reference: None = None, **keywords: Any) -> Verdict: ...
def verify(  # type: ignore[misc]  # the overloads leave the keywords to this signature
    model: PathLike | Iterable[PathLike] | None = None,
    reference: PathLike | None = None,
    *,
    source: object = None,
    options: SourceOptions | None = None,
    data: Data | None = None,
    seed: int = 0,
    atol: float | None = None,
    rtol: float | None = None,
    labelled: PathLike | None = None,
    previous: PathLike | None = None,
    max_metric_drop: float | None = None,
    max_slowdown: float | None = None,
    max_growth: float | None = None,
    progress: Callable[[str], None] | None = None,
    **keywords: Unpack[GateKeywords],
) -> Report | Verdict:
    """Compare an ONNX file with a stored reference, by default the one beside it, or with a `source` run now.

    The CPU must agree, or else the `providers`, and so must the `targets`. With neither, each installed GPU provider
    is tried as well. `labelled` scores the model on its task, and it must be no worse than `previous`.
    For a list of files, a folder, or with no model those of pyproject.toml, the result is one `Verdict`.
    Drift is a result and not an error: look at `passed`.
    """
    limits = {"max_metric_drop": max_metric_drop, "max_slowdown": max_slowdown, "max_growth": max_growth}
    check_keywords(**limits)
    project, gate = read_project(), make_gate(atol, rtol, keywords)
    named = {"reference": reference, "labelled": labelled, "previous": previous, "atol": atol, "rtol": rtol}
    given: dict[str, Any] = {
        name: value for name, value in {**named, **limits, **keywords}.items() if value is not None
    }
    given |= {name: getattr(gate, name) for name in keywords if name in given}  # an iterator is used up by now
    given |= {"source": source, "options": options or SourceOptions(), "data": data, "seed": seed}
    if isinstance(model, str | os.PathLike) and not os.path.isdir(model):
        return check_model(_check(Found(Path(model), Path(model).parent), given, project))
    paths = [model] if isinstance(model, str | os.PathLike) else model
    old = None if previous is None else Path(previous)
    found = find_models(None if paths is None else list(map(Path, paths)), project, old)
    if len(found) > 1 and (reference is not None or source is not None or (old and not old.is_dir())):
        raise RefusedError(
            "--reference, --source and a --previous file each belong to one model, and there are several. Give "
            "--previous a folder, or give each model its own in [[tool.onnx-rnn.models]] of pyproject.toml."
        )
    if old and old.is_dir():
        refuse_shared_namesakes(found, old)
    return _verify_many(found, given, project, progress or (lambda step: None))


def _check(found: Found, given: dict[str, Any], project: Project) -> Check:
    """The model's settings: the caller's, or else those of its entry in the project, or else the project's own."""
    entry = dict(project.entry_for(found.path))
    if given["source"] is not None:
        entry.pop("reference", None)
    values: dict[str, Any] = {**project.limits, **entry, **given}
    values["tolerances"] = {**entry.get("tolerances", {}), **given.get("tolerances", {})}
    keywords: Any = {name: values[name] for name in GateKeywords.__annotations__ if name in values}
    gate = make_gate(values.get("atol"), values.get("rtol"), keywords, tries_installed=True)
    paths = {name: Path(values[name]) for name in ("reference", "labelled", "previous") if name in values}
    if "previous" in paths and paths["previous"].is_dir():
        paths["previous"] = found.namesake_in(paths["previous"])
    return Check(
        found.path,
        replace(gate, requires_targets=True),
        **{name: given[name] for name in ("source", "options", "data", "seed")},
        limits=Limits(**{name: values[name] for name in LIMIT_KEYS if name in values}),
        demanded=[name for name in LIMIT_KEYS if name in given],
        recorded_source=entry.get("source"),
        recorded_weights=entry.get("weights"),
        reference=paths.get("reference"),
        labelled=paths.get("labelled"),
        previous=paths.get("previous"),
    )


def _verify_many(
    found: Sequence[Found], given: dict[str, Any], project: Project, announce: Callable[[str], None]
) -> Verdict:
    checks = [_check(one, given | {"reports": ()}, project) for one in found]
    reports = [Path(path) for path in given.get("reports", ())]
    for check in checks:
        check_reports(reports, check.inputs, Inputs(None, None, reference_path(check.model), check.gate.baseline))
    results = []
    for check in checks:
        announce(f"Verifying {check.model.as_posix()}")
        results.append(_attempt(replace(check, is_alone=len(checks) == 1)))
    verdict = Verdict(results)
    for path in reports:
        write_report(verdict, path)
    return verdict


def _attempt(check: Check) -> ModelResult:
    """Whatever goes wrong with one model is that model's result, so that the others are still checked."""
    name = check.model.as_posix()
    try:
        if name.endswith(".unverified.onnx"):
            raise UnverifiedError("A conversion that failed its check left this file. Convert again, or delete it.")
        report = replace(check_model(check), model=name)
    except OnnxRnnError as error:
        return ModelResult(name, error.exit_status, str(error))
    except MemoryError:
        return ModelResult(name, RefusedError.exit_status, "There is not enough memory. Use a machine with more.")
    except Exception as error:
        fault = f"This is a fault in onnx-rnn. {type(error).__name__}: {brief(error)}"
        advice = "Please report it, with the output of --verbose for this model alone."
        return ModelResult(name, OnnxRnnError.exit_status, f"{fault} {advice}")
    return ModelResult(name, EXIT_STATUSES[report.status], report.failure, report)
