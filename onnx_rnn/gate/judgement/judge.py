"""Decide whether an ONNX file matches a reference, on each provider."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.notes import Notes
from onnx_rnn.core.options import Tolerance
from onnx_rnn.core.version import __version__
from onnx_rnn.gate.judgement.masking import MASKED_STEPS, only_padding_drifts
from onnx_rnn.gate.judgement.matching import match_reference, output_aliases
from onnx_rnn.gate.judgement.pairing import has_constant_outputs, lost_layers, pair_layers
from onnx_rnn.gate.judgement.providers import Provider, choose_providers, place
from onnx_rnn.gate.judgement.verdicts import Case, ProviderJudge
from onnx_rnn.gate.reference import Reference
from onnx_rnn.gate.report import ProbeResult, ProviderRun, Report
from onnx_rnn.gate.settings import Gate
from onnx_rnn.onnx_file.file import OnnxFile
from onnx_rnn.onnx_file.runtimes.isolation import IsolatedRuntime, RuntimeFailure


def judge(
    file: OnnxFile,
    reference: Reference,
    tolerance: Tolerance,
    gate: Gate | None = None,
    cpu: IsolatedRuntime | None = None,
) -> Report:
    """`cpu` is a runtime that the caller started early, so as not to wait for it."""
    gate, notes = gate or Gate(), Notes(reference.notes)
    with ExitStack() as stack:
        cpu = cpu or stack.enter_context(IsolatedRuntime(gate.timeout))
        if file.metadata and reference.source_sha256 not in (None, file.metadata.source_sha256):
            notes.add("warning", "The reference was made from another source than the ONNX file was.")
        given, reference = reference, match_reference(file, reference, notes)
        if not any(np.isfinite(output).any() for probe in reference.probes for output in probe.outputs.values()):
            raise RefusedError(
                "The reference's outputs are all empty or NaN, so they prove nothing. Make it again with real inputs."
            )
        tolerances = _tolerances(reference, output_aliases(given, reference), tolerance, gate, notes)
        heading = Report(
            reference.evidence,
            tolerance,
            [],
            notes,
            tolerances=tolerances,
            model=file.path.name,
            reference_device=reference.device,
            reference_versions=reference.versions,
            versions={"onnx-rnn": __version__},
        )
        try:
            version, installed, known = cpu.call("start", "describe")
        except RuntimeFailure as failure:
            return replace(heading, unmet=[str(failure)])
        providers = choose_providers(gate, installed, known)
        file = pair_layers(file, reference, cpu, notes)
        case = Case(file, reference, lambda name: tolerances.get(name, tolerance), cpu)
        outcomes = [_run(case, provider, gate, notes) for provider in providers]
        if gate.allow_fallback and not any(run.ran for run, _ in outcomes) and providers[0].name != "cpu":
            outcomes += [_run(case, provider, gate, notes) for provider in choose_providers(Gate(), installed, known)]
    runs, results = [run for run, _ in outcomes], [result for _, own in outcomes for result in own]
    if only_padding_drifts(file, reference, results):
        notes.add("info", f"Only probes with padding drift. {MASKED_STEPS}")
    if any(result.status == "drift" for result in results) and _is_half_precision(reference):
        notes.add(
            "warning",
            "The reference holds float16 results, whose own rounding is about 1e-3 of each value and far outside the "
            "default tolerance. Use the reference that `convert` writes, or state what you accept with --atol.",
        )
    return replace(
        heading,
        results=results,
        providers=runs,
        unmet=[*_unmet(runs, gate, notes), *_unproven(file, reference, notes)],
        versions=heading.versions | {"onnxruntime": version},
    )


def _is_half_precision(reference: Reference) -> bool:
    return any(a.dtype == np.float16 for p in reference.probes for a in (*p.outputs.values(), *p.layers.values()))


def _tolerances(
    reference: Reference, aliases: dict[str, list[str]], tolerance: Tolerance, gate: Gate, notes: Notes
) -> dict[str, Tolerance]:
    """Those of single outputs and layers. Every departure from the default is noted."""
    names = list(dict.fromkeys(name for probe in reference.probes for name in (*probe.outputs, *probe.layers)))
    spellings = {name: [name, *(alias for alias in aliases.get(name, ()) if alias not in aliases)] for name in names}
    if unknown := [name for name in gate.tolerances if not any(name in known for known in spellings.values())]:
        raise RefusedError(f"--tolerance names '{unknown[0]}'. The outputs and layers are: {', '.join(names)}.")
    own: dict[str, Tolerance] = {}
    for table in (reference.tolerances, gate.project_tolerances, gate.tolerances):
        for name, known in spellings.items():
            if spelling := next((spelling for spelling in known if spelling in table), None):
                own[name] = replace(own.get(name, tolerance), **table[spelling])
    for whose, used in {"": tolerance, **{f" of '{name}'": used for name, used in own.items()}}.items():
        if used != Tolerance() or whose:
            notes.add(
                "info", f"The tolerance{whose} is not the default: {used.atol:g} + {used.rtol:g} * abs(expected)."
            )
    if gate.uses_project:
        notes.add("info", "Tolerances were read from [tool.onnx-rnn] of pyproject.toml.")
    return own


def _run(case: Case, provider: Provider, gate: Gate, notes: Notes) -> tuple[ProviderRun, list[ProbeResult]]:
    not_run = ProviderRun(provider.name, provider.is_requested, False, options=provider.options)
    if provider.full_name is None:
        return replace(not_run, reason=provider.how_to_install), []
    with ExitStack() as stack:
        is_plain_cpu = provider.name == "cpu" and not provider.options
        runtime = case.cpu if is_plain_cpu else stack.enter_context(IsolatedRuntime(gate.timeout))
        try:
            is_software = runtime.call(f"start {provider.name}", "use", provider.full_name, provider.options)
            own = ProviderJudge(case, provider.name, runtime)
            placements, fallback = place(provider.name, _nodes(case, provider, own))
        except RuntimeFailure as failure:
            if provider.is_requested:
                case.file.refuse_if_invalid()
            return replace(not_run, reason=str(failure)), []
        results = [own.judge(probe) for probe in case.reference.probes]
    statuses = {result.status for result in results}
    could_not_run = not any(result.comparisons for result in results) and provider.name != "cpu"
    if could_not_run or (not provider.is_requested and "unverified" in statuses and "drift" not in statuses):
        return replace(not_run, reason=next(r.explanation for r in results if r.status == "unverified")), []
    for note in own.notes:
        notes.add(note.kind, note.text)
    return replace(not_run, ran=True, is_software=is_software, placements=placements, fallback=fallback), results


def _nodes(case: Case, provider: Provider, own: ProviderJudge) -> list[tuple[str, str, str]] | None:
    """An older ONNX Runtime tells where the nodes went only in a profile. On the CPU that is not worth a run."""
    nodes, path = own.session.placements(), case.file.path
    if nodes is None and provider.name != "cpu":
        feed = case.reference.probes[0].inputs
        nodes = own.runtime.call("run the model", "profile", str(path), str(path.parent), feed) or None
    return nodes


def _unproven(file: OnnxFile, reference: Reference, notes: Notes) -> list[str]:
    """Outputs that never change say nothing of the layers, so those have to be compared themselves."""
    lost = lost_layers(file, reference)
    if (any(probe.layers for probe in reference.probes) and not lost) or not has_constant_outputs(reference):
        return []
    constant = "The reference's outputs are the same for every input"
    remedy = "Use a reference whose inputs move the outputs, such as one of real inputs."
    if lost:
        return [f"{constant}, and these layers are not compared, so nothing tests them: {', '.join(lost)}. {remedy}"]
    notes.add("warning", f"{constant}, and it holds no layers, so it proves little. {remedy}")
    return []


def _unmet(runs: list[ProviderRun], gate: Gate, notes: Notes) -> list[str]:
    unmet = []
    for run in runs:
        if run.is_requested and (run.fallback or not run.ran):
            problem = f"With {run.name}, {run.fallback}." if run.ran else f"{run.name} did not run: {run.reason}"
            if run.name == "cpu":
                unmet.append(problem)
            elif gate.allow_fallback:
                notes.add("warning", f"{problem.rstrip('.')}. --allow-fallback accepts that.")
            else:
                unmet.append(f"{problem.rstrip('.')}. To accept that, give --allow-fallback.")
    return unmet
