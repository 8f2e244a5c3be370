"""Decide whether an ONNX file matches a reference, on each provider."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from onnx_rnn.core.array import as_numbers
from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.notes import Notes
from onnx_rnn.core.version import __version__
from onnx_rnn.gate.judgement.constant_outputs import unproven_layers
from onnx_rnn.gate.judgement.masking import MASKED_STEPS, only_padding_drifts
from onnx_rnn.gate.judgement.matching import match_reference, output_aliases
from onnx_rnn.gate.judgement.placement import place
from onnx_rnn.gate.judgement.providers import Provider, choose_providers
from onnx_rnn.gate.judgement.target_notes import note_targets
from onnx_rnn.gate.judgement.verdicts import Case, ProviderJudge
from onnx_rnn.gate.layers.pairing import pair_layers
from onnx_rnn.gate.reference import Reference
from onnx_rnn.gate.report import ProbeResult, ProviderRun, Report
from onnx_rnn.gate.settings import Gate, Tolerances
from onnx_rnn.onnx_file.file import OnnxFile
from onnx_rnn.onnx_file.runtimes.runtime import IsolatedRuntime, RuntimeFailure


def judge(file: OnnxFile, reference: Reference, gate: Gate | None = None, cpu: IsolatedRuntime | None = None) -> Report:
    """Run the reference's probes on each of the gate's providers, and compare the results.

    `cpu` is a runtime that the caller has started early, so as not to wait for it.
    """
    gate = gate or Gate()
    if cpu is None:
        with IsolatedRuntime(gate.timeout) as cpu:
            return judge(file, reference, gate, cpu)
    notes = Notes(reference.notes)
    matched = _matched(file, reference, notes)
    tolerances = gate.tolerances_for(matched, notes, output_aliases(reference, matched))
    report = replace(empty_report(reference, tolerances, notes), model=file.path.name)
    try:
        version, installed, known = cpu.describe()
    except RuntimeFailure as failure:
        return replace(report, unmet=[str(failure)])

    providers = choose_providers(gate, installed, known)
    case = Case(pair_layers(file, matched, cpu, notes), matched, tolerances, cpu)
    case.criteria.add_notes(notes)
    versions = report.versions | {"onnxruntime": version}
    outcomes = [_run(case, provider, gate, notes, versions) for provider in providers]
    if gate.allow_fallback and not any(run.ran for run, _ in outcomes) and providers[0].name != "cpu":
        outcomes += [
            _run(case, provider, gate, notes, versions) for provider in choose_providers(Gate(), installed, known)
        ]
    runs, results = [run for run, _ in outcomes], [result for _, own in outcomes for result in own]
    _note_known_causes(case, results, notes)
    unmet = [*_unmet(runs, gate, notes), *unproven_layers(case.file, matched, notes)]
    note_targets(case.file, gate, runs, results, notes)
    return replace(report, results=results, providers=runs, unmet=unmet, versions=versions)


def empty_report(reference: Reference, tolerances: Tolerances, notes: Notes) -> Report:
    """A report that says what the model is judged against, and has no results yet."""
    return Report(
        reference.evidence,
        tolerances.general,
        [],
        notes,
        tolerances=tolerances.named,
        reference_device=reference.device,
        reference_versions=reference.versions,
        reference_kernels=reference.kernels,
        versions={"onnx-rnn": __version__},
    )


def _matched(file: OnnxFile, reference: Reference, notes: Notes) -> Reference:
    if file.metadata and reference.source_sha256 not in (None, file.metadata.source_sha256):
        notes.add("warning", "The reference was made from another source than the ONNX file was.")
    matched = match_reference(file, reference, notes)
    if not any(np.isfinite(as_numbers(output)).any() for probe in matched.probes for output in probe.outputs.values()):
        raise RefusedError(
            "The reference's outputs are all empty or NaN, so they prove nothing. Make it again with real inputs."
        )
    return matched


def _note_known_causes(case: Case, results: list[ProbeResult], notes: Notes) -> None:
    """Point out the two common causes of drift that lie in the reference, and not in the file."""
    if only_padding_drifts(case.file, case.reference, results):
        notes.add("info", f"Only probes with padding drift. {MASKED_STEPS}")
    arrays = (array for probe in case.reference.probes for array in (*probe.outputs.values(), *probe.layers.values()))
    if any(result.status == "drift" for result in results) and any(array.dtype == np.float16 for array in arrays):
        notes.add(
            "warning",
            "The reference holds float16 results, whose own rounding is about 1e-3 of each value and far outside the "
            "default tolerance. Use the reference that `convert` writes, or state what you accept with --atol.",
        )


def _run(
    case: Case, provider: Provider, gate: Gate, notes: Notes, versions: dict[str, str]
) -> tuple[ProviderRun, list[ProbeResult]]:
    """Judge every probe on one provider, and add its version. There are no results if it cannot run the model."""
    not_run = ProviderRun(provider.name, provider.is_requested, False, options=provider.options)
    if provider.missing:
        return replace(not_run, reason=provider.missing), []
    with ExitStack() as stack:
        try:
            is_shared = provider.is_plain_cpu
            runtime = case.cpu if is_shared else stack.enter_context(IsolatedRuntime(gate.timeout, provider.kind))
            is_software, machine = provider.select(runtime), runtime.machine()
            if provider.full_name is None:
                versions[provider.name] = runtime.describe()[0]
            own = ProviderJudge(case, provider.name, runtime)
            placements, fallback = place(provider, case.file, own.session.placements(case.reference.probes[0].inputs))
        except RuntimeFailure as failure:
            if provider.is_requested:
                case.file.refuse_if_invalid()
            return replace(not_run, reason=str(failure)), []
        results = own.judge_all()
    results = without_inconclusive(results, own.inconclusive, own.notes)
    statuses = {result.status for result in results}
    could_not_run = not any(result.comparisons for result in results) and provider.name != "cpu"
    if could_not_run or (not provider.is_requested and "unverified" in statuses and "drift" not in statuses):
        return replace(not_run, reason=next(r.explanation for r in results if r.status == "unverified")), []
    for note in own.notes:
        notes.add(note.kind, note.text)
    found = replace(not_run, ran=True, is_software=is_software, placements=placements, fallback=fallback)
    return replace(found, architecture=machine.architecture, is_emulated=machine.is_emulated), results


def without_inconclusive(results: list[ProbeResult], inconclusive: list[str], notes: Notes) -> list[ProbeResult]:
    """The results but for those of the `inconclusive` probes, unless too few would be left."""
    if not inconclusive or 2 * len(inconclusive) > len(results):
        return results
    notes.add(
        "info",
        "These probes lie far from real inputs, and rounding alone moves the results so much on them that they prove "
        f"nothing. They are not counted: {', '.join(inconclusive)}.",
    )
    return [result for result in results if result.probe not in inconclusive]


def _unmet(runs: list[ProviderRun], gate: Gate, notes: Notes) -> list[str]:
    """A sentence for each provider that was asked for and did not run the model itself."""
    unmet = []
    for run in runs:
        if run.is_requested and (run.fallback or not run.ran):
            problem = f"With {run.name}, {run.fallback}." if run.ran else f"{run.name} did not run: {run.reason}"
            if gate.allow_fallback and gate.may_fall_back(run.name, run.ran):
                notes.add("warning", f"{problem.rstrip('.')}. --allow-fallback accepts that.")
            else:
                unmet.append(f"{problem.rstrip('.')}.")
    return unmet
