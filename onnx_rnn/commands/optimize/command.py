"""`onnx_rnn.optimize`."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import get_args

import onnx

from onnx_rnn.commands.optimize.expected import budget_reference
from onnx_rnn.commands.optimize.scored import with_own_outputs
from onnx_rnn.commands.shared.outputs import output_path, protected_reference, publish
from onnx_rnn.commands.shared.overwriting import Inputs
from onnx_rnn.core import files
from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.notes import Notes
from onnx_rnn.core.option_table import check_keywords
from onnx_rnn.core.options import PathLike, Tolerance
from onnx_rnn.edge.smaller.choosing import Choice, Goal, choose
from onnx_rnn.edge.smaller.metric_budget import MetricBudget
from onnx_rnn.edge.smaller.quantizing import needs_onnxruntime
from onnx_rnn.edge.smaller.trials import Trials
from onnx_rnn.gate.judgement.judge import judge
from onnx_rnn.gate.judgement.providers import require_providers
from onnx_rnn.gate.labelled.reading import Labelled, open_labelled
from onnx_rnn.gate.labelled.scoring import DEFAULT_METRIC_DROP, Scorer, note_doubts
from onnx_rnn.gate.probes.data import Data
from onnx_rnn.gate.reference import Reference, load_reference, reference_path, save_reference
from onnx_rnn.gate.report import Report
from onnx_rnn.gate.settings import Gate
from onnx_rnn.onnx_file.file import OnnxFile
from onnx_rnn.onnx_file.metadata import OPTIMIZATION_KEY
from onnx_rnn.onnx_file.runtimes.runtime import IsolatedRuntime, RuntimeFailure

DEFAULT_BUDGET = Tolerance(atol=1e-2, rtol=0.0)
FORMAT_VERSION = 1


@dataclass(frozen=True)
class Optimization:
    """What `optimize` wrote, and what it gained."""

    path: Path
    reference_path: Path
    goal: Goal
    layers: list[Choice]
    bytes_before: int
    bytes_after: int
    seconds_before: float
    """For one run on one thread, of the first row of the data, or of one frame of a streaming model."""
    seconds_after: float
    needs_onnxruntime: bool
    """Whether the result has operators that only ONNX Runtime knows."""
    report: Report
    """The result against its reference, whose tolerance is the budget."""


def optimize(
    model: PathLike,
    output: PathLike,
    *,
    goal: Goal = "speed",
    data: Data | None = None,
    reference: PathLike | None = None,
    seed: int = 0,
    atol: float | None = None,
    rtol: float | None = None,
    labelled: PathLike | None = None,
    max_metric_drop: float | None = None,
    providers: Sequence[str] = (),
    targets: Sequence[str] = (),
    progress: Callable[[str], None] | None = None,
) -> Optimization:
    """Write a faster or smaller model whose outputs stay within `atol + rtol * abs(expected)`, by default 0.01.

    The budget is judged on `data` or, without real inputs, on random probes, to which a non-zero `seed` adds new ones.
    The reference that is written beside it holds that budget, so `verify` replays the judgement.
    An output that has labels in `labelled` may move freely, as long as its metric stays within `max_metric_drop`.
    With `targets`, the result is written to be right in each of them, and is judged in those that this machine has.
    """
    if goal not in get_args(Goal):
        raise RefusedError(f"There is no goal '{goal}'. Choose speed or size.")
    check_keywords(seed=seed, providers=providers, targets=targets, max_metric_drop=max_metric_drop)
    if max_metric_drop is not None and labelled is None:
        raise RefusedError("--max-metric-drop needs a metric. Give inputs and their labels with --labelled.")
    budget, announce = DEFAULT_BUDGET.overridden(atol, rtol), progress or (lambda step: None)
    file = _open(Path(model))
    stored = reference_path(file.path) if reference is None else Path(reference)
    target = output_path(file.path, output, Inputs(file.path, None, stored, data, labelled))
    if protected_reference(target):
        raise RefusedError(f"'{reference_path(target)}' was not made by a conversion. Move it, or choose another -o.")
    require_providers(providers)

    given = load_reference(stored) if reference or stored.exists() else None
    announce("Running the float model")
    opening = nullcontext() if labelled is None else open_labelled(Path(labelled), file)
    with IsolatedRuntime() as runtime, opening as rows:
        data = rows.read_inputs(next(rows.pieces())) if rows and data is None else data
        expected = _expected(file, given, data, seed, budget, runtime)
        notes = Notes(expected.notes)
        metric = _metric_budget(file, rows, max_metric_drop, runtime, notes) if rows else None
        trials = Trials(file, expected.probes, budget, runtime, metric)
        adapted = _written_for(targets, file, notes) if targets else file
        with _explaining_failures():
            if problem := trials.over_budget(file.proto):
                raise RefusedError(
                    f"The float model itself {problem}. Give a larger --atol, or real inputs with --data."
                )
            smaller, choices = choose(adapted, goal, trials, announce, targets)
            before, after = trials.latencies([file.proto, smaller])
        scores = []
        if rows and metric:
            scores = metric.scores(result := runtime.load(file, smaller))
            note_doubts(scores, rows.rows, notes)
            expected = with_own_outputs(expected, result, metric, scores, notes)
        notes += _mark_as_optimized(smaller, goal, budget, choices)
        announce("Verifying")
        report = _write(smaller, replace(expected, notes=list(notes)), target, Gate(providers, targets), runtime)
    report = replace(report, scores=scores)
    sizes = file.path.stat().st_size, target.stat().st_size
    return Optimization(
        target, reference_path(target), goal, choices, *sizes, before, after, needs_onnxruntime(smaller), report
    )


def _open(path: Path) -> OnnxFile:
    file = OnnxFile(path)
    if path.name.endswith(".unverified.onnx"):
        raise RefusedError(f"'{path}' failed its verification. Start from a model that `convert` verified.")
    if file.is_optimized:
        raise RefusedError(f"'{path}' is optimized already, and budgets would add up. Start from the float model.")
    if any(tensor.data_location == onnx.TensorProto.EXTERNAL for tensor in file.proto.graph.initializer):
        raise RefusedError(f"'{path}' keeps its weights in another file. `optimize` takes one file, of under 2 GB.")
    return file


def _metric_budget(
    file: OnnxFile, rows: Labelled, limit: float | None, runtime: IsolatedRuntime, notes: Notes
) -> MetricBudget:
    scorer = Scorer(file, rows, runtime, notes)
    return MetricBudget(scorer, list(rows.labels), DEFAULT_METRIC_DROP if limit is None else limit)


def _written_for(targets: Sequence[str], file: OnnxFile, notes: Notes) -> OnnxFile:
    if not find_spec("onnx_ir"):  # an installation without TensorFlow lacks it too
        raise RefusedError("`optimize --target` needs onnx-ir, which is not installed. Run: pip install onnx-ir")
    from onnx_rnn.onnx_graph.forms.adapting import adapted_copy

    return adapted_copy(file, targets, notes)


def _expected(
    file: OnnxFile, given: Reference | None, data: Data | None, seed: int, budget: Tolerance, runtime: IsolatedRuntime
) -> Reference:
    try:
        return budget_reference(file, given, data, seed, budget, runtime)
    except RuntimeFailure:
        file.refuse_if_invalid()
        raise


@contextmanager
def _explaining_failures() -> Iterator[None]:
    try:
        yield
    except RuntimeFailure as failure:
        raise RuntimeFailure(
            f"{str(failure).rstrip('.')}. Nothing was written. `optimize` times a single row, so check with "
            "`onnx-rnn bench` that the float model runs on one. If it does, try the other --goal."
        ) from failure


def _mark_as_optimized(model: onnx.ModelProto, goal: Goal, budget: Tolerance, choices: list[Choice]) -> Notes:
    """Record the changes in the model's metadata. Returns what the user should know about them."""
    notes = Notes()
    if changed := {choice.layer: choice.form for choice in choices if choice.form != "float32"}:
        record = {"version": FORMAT_VERSION, "goal": goal, "budget": asdict(budget), "layers": changed}
        model.metadata_props.add(key=OPTIMIZATION_KEY, value=json.dumps(record))
    else:
        notes.add("warning", f"No change helps the {goal} within the budget, so the weights are as they were.")
    if needs_onnxruntime(model):
        notes.add("warning", "The result runs only in ONNX Runtime, on a CPU: it uses that runtime's own int8 LSTM.")
    return notes


def _write(model: onnx.ModelProto, reference: Reference, target: Path, gate: Gate, runtime: IsolatedRuntime) -> Report:
    with files.staging_folder(target) as folder:
        staged, staged_reference = folder / "model.onnx", folder / "reference.npz"
        with files.writing(target):
            staged.write_bytes(model.SerializeToString())
            save_reference(reference, staged_reference)
        report = judge(OnnxFile(staged), load_reference(staged_reference), gate, runtime)
        if not report.passed:
            raise report.as_error(
                f"The result is not shown to stay within the budget, so nothing was written. {report.failure}"
            )
        publish(staged, staged_reference, target)
    return replace(report, model=target.name)
