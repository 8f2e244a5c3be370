"""`onnx_rnn.optimize`."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, get_args

import onnx

from onnx_rnn.commands.shared.outputs import output_path, protected_reference, publish, read_paths
from onnx_rnn.core import files
from onnx_rnn.core.errors import DriftError, RefusedError, UnverifiedError
from onnx_rnn.core.notes import Notes
from onnx_rnn.core.options import PathLike, SourceOptions, Tolerance
from onnx_rnn.edge.feeds import first_row, given_feeds, state_names
from onnx_rnn.edge.smaller.choosing import Choice, Goal, choose, latencies, over_budget
from onnx_rnn.edge.smaller.quantizing import needs_onnxruntime
from onnx_rnn.gate.judgement.judge import judge
from onnx_rnn.gate.judgement.matching import match_reference
from onnx_rnn.gate.probes.data import Data
from onnx_rnn.gate.reference import Probe, Reference, load_reference, reference_path, save_reference
from onnx_rnn.gate.report import Report
from onnx_rnn.gate.settings import Gate
from onnx_rnn.onnx_file.file import OnnxFile
from onnx_rnn.onnx_file.metadata import OPTIMIZATION_KEY
from onnx_rnn.onnx_file.runtimes.isolation import DEFAULT_TIMEOUT, IsolatedRuntime, RuntimeFailure
from onnx_rnn.onnx_file.runtimes.session import Session

DEFAULT_BUDGET = Tolerance(atol=1e-2, rtol=0.0)
FORMAT_VERSION = 1


@dataclass(frozen=True)
class Optimization:
    path: Path
    reference_path: Path
    goal: Goal
    layers: list[Choice]
    bytes_before: int
    bytes_after: int
    seconds_before: float
    """For one run on one thread, of the first row of the data."""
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
    atol: float | None = None,
    rtol: float | None = None,
    providers: Sequence[str] = (),
    progress: Callable[[str], None] | None = None,
) -> Optimization:
    """Write a faster or smaller model whose outputs stay within `atol + rtol * abs(expected)`, by default 0.01.

    The reference that is written beside it holds that budget, so `verify` replays the judgement.
    """
    if goal not in get_args(Goal):
        raise RefusedError(f"There is no goal '{goal}'. Choose speed or size.")
    budget, announce = DEFAULT_BUDGET.overridden(atol, rtol), progress or (lambda step: None)
    file = _open(Path(model))
    stored = reference_path(file.path) if reference is None else Path(reference)
    target = output_path(file.path, Path(output), [file.path, stored, *read_paths(None, SourceOptions(), data)])
    if protected_reference(target):
        raise RefusedError(f"'{reference_path(target)}' was not made by a conversion. Move it, or choose another -o.")
    from onnx_rnn.edge.measuring import installed_providers  # it loads ONNX Runtime, which `import onnx_rnn` must not

    installed_providers(providers)
    announce("Running the float model")
    try:
        expected = _expected(file, load_reference(stored) if reference or stored.exists() else None, data, budget)
    except RuntimeFailure:
        file.refuse_if_invalid()
        raise
    if problem := over_budget(file, file.proto, expected.probes, budget):
        raise RefusedError(f"The float model itself {problem}. Give a larger --atol, or real inputs with --data.")
    timed = first_row(file, expected.probes[0].inputs)
    smaller, choices = choose(file, goal, expected.probes, budget, timed, announce)
    seconds, notes = latencies([file.proto, smaller], timed), Notes(expected.notes)
    if changed := {choice.layer: choice.form for choice in choices if choice.form != "float32"}:
        record = {"version": FORMAT_VERSION, "goal": goal, "budget": asdict(budget), "layers": changed}
        smaller.metadata_props.add(key=OPTIMIZATION_KEY, value=json.dumps(record))
    else:
        notes.add("warning", f"No change helps the {goal} within the budget, so the model is as it was.")
    if needs_onnxruntime(smaller):
        notes.add("warning", "The result runs only in ONNX Runtime, on a CPU: it uses that runtime's own int8 LSTM.")
    announce("Verifying")
    report = _write(smaller, replace(expected, notes=list(notes)), target, Gate(providers=providers))
    sizes = file.path.stat().st_size, target.stat().st_size
    return Optimization(
        target,
        reference_path(target),
        goal,
        choices,
        *sizes,
        seconds[0],
        seconds[1],
        needs_onnxruntime(smaller),
        report,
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


def _expected(file: OnnxFile, given: Reference | None, data: Data | None, budget: Tolerance) -> Reference:
    """Outputs alone: the budget is for what the user sees, and nothing in it is put down to rounding."""
    if given is None and data is None:
        raise RefusedError(
            f"There is no '{reference_path(file.path).name}' beside the model. Give --data or --reference."
        )
    notes, probes = Notes(), []
    if given:
        _require(judge(file, given, given.tolerance), "The float model does not match its reference.")
        given = match_reference(file, given, Notes())
        probes = [probe for probe in given.probes if probe.is_user_data]
        notes += [note for note in given.notes if note.kind in ("assumption", "precondition")]
    if given and data is None and not probes:
        probes = given.probes
        notes.add("warning", "The budget was judged on random probes, which say little about real inputs. Give --data.")
    if data is not None:
        probes = [*_float_results(file, data), *probes]
        checked = "which matches its own reference" if given else "which was not checked against an original"
        notes.add("info", f"The expected outputs for your data are those of the float model, {checked}.")
    if any(probe.is_user_data for probe in probes):
        notes.add("info", "The reference holds your data. Keep that in mind before you share it.")
    notes.add("info", "`optimize` wrote this reference. Its tolerance is a drift budget, and not that of a conversion.")
    return Reference(
        [Probe(probe.name, probe.inputs, probe.outputs, is_user_data=probe.is_user_data) for probe in probes],
        given.evidence if given and data is None else "supplied",
        "convert",  # so a later conversion to this name replaces it, and is never judged by the budget
        budget,
        file.metadata.source_sha256 if file.metadata else None,
        given.device if given else None,
        given.versions if given else {},
        given.output_dtypes if given else {},
        list(notes),
    )


def _float_results(file: OnnxFile, data: Data) -> list[Probe]:
    feeds, states = given_feeds(file, data), {f"{name}_out" for name in state_names(file)}
    names = [value.name for value in file.proto.graph.output if value.name not in states] or None
    with IsolatedRuntime(DEFAULT_TIMEOUT) as runtime:
        session = Session(file, runtime=runtime)
        try:
            results = [session.run(feed, names) for feed in feeds]
        except RuntimeFailure as failure:
            raise RefusedError(f"The model does not accept --data. {failure} Check its ids and lengths.") from failure
    return [
        Probe(f"your data, batch {number}", feed, outputs, is_user_data=True)
        for number, (feed, outputs) in enumerate(zip(feeds, results, strict=True), 1)
    ]


def _write(model: Any, reference: Reference, target: Path, gate: Gate) -> Report:
    with files.staging_folder(target) as folder:
        staged, staged_reference = folder / "model.onnx", folder / "reference.npz"
        with files.writing(target):
            staged.write_bytes(model.SerializeToString())
            save_reference(reference, staged_reference)
        report = judge(OnnxFile(staged), load_reference(staged_reference), reference.tolerance, gate)
        _require(report, "The result is not shown to stay within the budget, so nothing was written.")
        publish(staged, staged_reference, target)
    return replace(report, model=target.name)


def _require(report: Report, problem: str) -> None:
    if not report.passed:
        raise (DriftError if report.status == "drift" else UnverifiedError)(f"{problem} {report.failure}")
