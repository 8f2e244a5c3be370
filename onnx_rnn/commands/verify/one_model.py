"""Check one ONNX file: against its reference, on its labelled data, and against the model that it replaces."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from onnx_rnn.commands.shared.formats import open_source
from onnx_rnn.commands.shared.gating import Gating
from onnx_rnn.commands.shared.overwriting import Inputs
from onnx_rnn.commands.shared.verifying import Maker, verify_file
from onnx_rnn.commands.verify.staleness import note_stale_source
from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.notes import Notes
from onnx_rnn.core.option_table import OPTIONS, check_keywords
from onnx_rnn.core.options import SourceOptions
from onnx_rnn.edge.replacing import Limits, compare_at_rest, compare_running
from onnx_rnn.gate.labelled.reading import Labelled, open_labelled
from onnx_rnn.gate.labelled.scoring import Scorer
from onnx_rnn.gate.probes.data import Data
from onnx_rnn.gate.reference import Reference, load_reference, reference_path
from onnx_rnn.gate.report import Report
from onnx_rnn.gate.settings import Gate
from onnx_rnn.onnx_file.file import OnnxFile
from onnx_rnn.onnx_file.runtimes.runtime import IsolatedRuntime, RuntimeFailure


@dataclass(frozen=True)
class Check:
    """One model, and all that it is checked against."""

    model: Path
    gate: Gate
    source: object
    options: SourceOptions
    data: Data | None
    seed: int
    reference: Path | None
    labelled: Path | None
    previous: Path | None
    limits: Limits
    demanded: Sequence[str]
    """The limits that the caller gave. Those of the project also serve runs that have no previous model."""
    recorded_source: Path | None
    """What the project says that the reference was made from."""
    recorded_weights: Path | None
    is_alone: bool = True

    @property
    def inputs(self) -> Inputs:
        others = self.model, self.reference, self.data, self.labelled, self.previous, self.recorded_source
        return Inputs(self.source, self.options, *others, self.recorded_weights)


def check_model(check: Check) -> Report:
    gating = Gating(check.gate, check.inputs, check.model, check.is_alone)
    _refuse_idle_limits(check)
    with ExitStack() as resources:
        cpu = resources.enter_context(IsolatedRuntime(check.gate.timeout))  # it starts while the files are read
        file, old = OnnxFile(check.model), _previous(check)
        expected, maker = _expected(file, check)
        at_rest = compare_at_rest(old, file, check.limits) if old else None
        labelled = None if at_rest and at_rest.signature_changes else check.labelled  # it cannot fit both models
        data = resources.enter_context(open_labelled(labelled, old or file)) if labelled else None
        report, _ = verify_file(file, [expected], check.gate, cpu, maker)
        report = _with_measures(
            replace(gating.conclude(report), replacement=at_rest), file, old, data, check.limits, cpu
        )
    notes = Notes(report.notes)
    if check.recorded_source:
        note_stale_source(check.recorded_source, expected, file, notes, check.recorded_weights)
    if not old and check.limits != Limits():
        notes.add("warning", "The limits in pyproject.toml were not applied, since there is no --previous model.")
    report = replace(report, notes=list(notes))
    gating.write(report)
    return report


def _refuse_idle_limits(check: Check) -> None:
    if check.demanded and not check.previous:
        raise RefusedError(f"{OPTIONS[check.demanded[0]].flag} compares two models. Give the old one with --previous.")
    if "max_metric_drop" in check.demanded and not check.labelled:
        raise RefusedError("--max-metric-drop needs a metric. Give inputs and their labels with --labelled.")


def _previous(check: Check) -> OnnxFile | None:
    if not check.previous:
        return None
    if not check.previous.exists():
        raise RefusedError(
            f"The previous model '{check.previous}' does not exist. Check the path or, for a first version, "
            "copy the model there."
        )
    if check.previous.resolve() == check.model.resolve():
        raise RefusedError(f"--previous is '{check.model}' itself, so nothing could fail. Give the old model.")
    return OnnxFile(check.previous)


def _with_measures(
    report: Report, file: OnnxFile, old: OnnxFile | None, data: Labelled | None, limits: Limits, cpu: IsolatedRuntime
) -> Report:
    notes, unmet, scores, replacement = Notes(report.notes), list(report.unmet), report.scores, report.replacement
    try:
        if old and replacement and replacement.signature_changes:
            notes.add("info", "The two models were not run on the same data, since their inputs or outputs differ.")
        elif old and replacement:
            replacement, scores = compare_running(replacement, old, file, data, limits, cpu, notes)
        elif data:
            scores = Scorer(file, data, cpu, notes).score()
    except (RuntimeFailure, RefusedError) as error:
        if isinstance(error, RefusedError) and not (report.has_drifted or report.setbacks):
            raise  # otherwise it would hide that the model is wrong
        unmet.append(f"The model could not be {'compared with the previous one' if old else 'scored'}. {error}")
    return replace(report, notes=notes, unmet=unmet, scores=scores, replacement=replacement)


def _expected(file: OnnxFile, check: Check) -> tuple[Reference, Maker | None]:
    source, options, data, seed, reference = check.source, check.options, check.data, check.seed, check.reference
    if source is not None:
        if reference is not None:
            raise RefusedError("--reference and --source are two ways to say what is right. Give one of them.")
        check_keywords(seed=seed)
        with ExitStack() as resources:
            opened = open_source(source, options, resources).as_model()
            opened.timeout = check.gate.timeout
            return opened.reference(data, seed), Maker(partial(open_source, source, options), opened.specs, seed)
    if data is not None or seed or options != SourceOptions():
        raise RefusedError(
            "--data, --seed and the options for reading a model need --source, which computes the expected outputs. "
            "To score the model on labels, give them with --labelled."
        )
    path = reference_path(file.path) if reference is None else reference
    if reference is None and not path.exists():
        raise RefusedError(
            f"There is no '{path.name}' beside the model. Give --reference, or the original with --source."
        )
    return load_reference(path), None
