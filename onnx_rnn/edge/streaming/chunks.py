"""Check on a reference's probes that chunks, with the state carried, give what the whole sequence gives."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, cycle, pairwise, takewhile

from onnx_rnn.core.inputs import Feed
from onnx_rnn.core.notes import Notes
from onnx_rnn.edge.streaming.chunked_run import ChunkedRun, steps_of
from onnx_rnn.gate.judgement.criteria import Criteria
from onnx_rnn.gate.judgement.drift import compare
from onnx_rnn.gate.judgement.matching import match_reference
from onnx_rnn.gate.judgement.noise import may_be_rounding
from onnx_rnn.gate.judgement.providers import choose_providers
from onnx_rnn.gate.layers.interface import WINDOW
from onnx_rnn.gate.reference import Probe, Reference
from onnx_rnn.gate.report import Comparison, ProbeResult, Report
from onnx_rnn.gate.settings import Gate, Tolerances
from onnx_rnn.onnx_file.file import OnnxFile
from onnx_rnn.onnx_file.metadata import Timing
from onnx_rnn.onnx_file.runtimes.runtime import Runtime, RuntimeFailure

_CHUNK_SIZES = ((1,), (2,), (3, 1, 7, 2, 16))
_MOST_CHUNKS = 256
"""The rest of a very long probe goes in one chunk."""
_STEP_FOR_STEP = Timing({}, period=1, shortest=1, flush=False, buffers=[])


def without_short_probes(file: OnnxFile, reference: Reference) -> Reference:
    """Leave out what is too short for the model. TensorFlow may take that all the same, and make up a step."""
    if not (file.metadata and (timing := file.metadata.timing)):
        return reference
    pairs = zip(reference.probes, match_reference(file, reference, Notes()).probes, strict=True)
    kept = [probe for probe, matched in pairs if steps_of(file, matched.inputs) >= timing.shortest]
    return replace(reference, probes=kept or reference.probes)


def with_chunks(report: Report, file: OnnxFile, reference: Reference, cpu: Runtime, gate: Gate) -> Report:
    """The report, with one more result for each probe, on the CPU and on each target, if the model streams."""
    # An optimized file is left out: its int8 scales depend on the chunk, and its budget does not cover states.
    if not (report.passed and (metadata := file.metadata) and metadata.streaming) or file.is_optimized:
        return report
    matched, timing = match_reference(file, reference, Notes()), metadata.timing or _STEP_FOR_STEP
    criteria = Criteria(file, matched, [], Tolerances(report.tolerance, report.tolerances))
    on_cpu, judged = ChunkedRun(file, metadata, cpu), {result.probe for result in report.results}
    probes = [probe for probe in matched.probes if probe.name in judged and steps_of(file, probe.inputs) > 1]
    results = _Judge(on_cpu, timing, criteria, report).judge_all(probes, "cpu")
    notes, unmet = Notes(report.notes), list(report.unmet)
    needed = max((pace.first + timing.period for pace in timing.outputs.values()), default=0)
    if needed > max((steps_of(file, probe.inputs) for probe in probes), default=0):
        unmet.append(f"No probe is long enough to show that the model streams. Give --data of at least {needed} steps.")
    elif not results:
        notes.add("warning", "No probe of the reference has more than one step, so running in chunks is not tested.")
    ran = {run.name for run in report.providers if run.ran}.intersection(gate.targets)
    for target in (one for one in choose_providers(gate, *cpu.describe()[1:]) if one.name in ran):
        try:
            with target.started(gate.timeout) as runtime:
                judge = _Judge(ChunkedRun(file, metadata, runtime), timing, criteria, report)
                results += judge.judge_all(probes, target.name)
        except RuntimeFailure as failure:
            unmet.append(f"{target.name} did not run the model in chunks: {failure}")
    return replace(report, results=[*report.results, *results], notes=notes, unmet=unmet)


@dataclass(frozen=True)
class _Judge:
    model: ChunkedRun
    timing: Timing
    criteria: Criteria
    report: Report

    def judge_all(self, probes: Sequence[Probe], provider: str) -> list[ProbeResult]:
        chaotic = {result.probe for result in self.report.results if result.windowed}
        return [replace(self.judge(probe, probe.name in chaotic), provider=provider) for probe in probes]

    def judge(self, probe: Probe, is_chaotic: bool) -> ProbeResult:
        name, has_noise = f"{probe.name}, in chunks", any([*probe.layer_noise.values(), *probe.output_noise.values()])
        try:
            deciding = comparisons = _worst(self.over_all_steps(probe))
            failed = [comparison for comparison in comparisons if not comparison.agrees]
            is_rounding = all(may_be_rounding(probe, c) if has_noise else is_chaotic and not c.mismatch for c in failed)
            if failed and is_rounding:  # chunks round differently, and a model may amplify that
                deciding = _worst(self.over_windows(probe.inputs))
        except RuntimeFailure as failure:
            return ProbeResult(name, "unverified", [], explanation=str(failure))
        windowed = [] if deciding is comparisons else deciding
        if wrong := next((comparison for comparison in deciding if not comparison.agrees), None):
            problem = wrong.mismatch or f"is off by {wrong.max_error:.2g} against the whole sequence"
            return ProbeResult(name, "drift", comparisons, windowed, f"'{wrong.name}' {problem}.")
        return ProbeResult(name, "pass", comparisons, windowed)

    def over_all_steps(self, probe: Probe) -> Iterator[Comparison]:
        """Compare each way of cutting the probe with the reference, and with the file's own whole run."""
        steps = steps_of(self.model.file, probe.inputs)
        whole = self.model.run(probe.inputs, [0, steps])
        # Where the whole run is off too, the gate has shown that to be amplified rounding.
        calm = {one.name for one in self.criteria.compare(probe, Probe("", {}, whole)) if one.agrees}
        for number, sizes in enumerate(self.chunk_sizes):
            flushes_alone = self.model.has_flush and number % 2 == 0
            cuts = sorted(
                {*_cuts(0, steps, sizes), *[steps - 1] * (sizes == (1,))}
            )  # so that the last may give no step
            results = self.model.each(probe.inputs, [*cuts, *[steps] * flushes_alone])
            pieces = self.model.joined(results)
            yield from (one for one in self.criteria.compare(probe, Probe("", {}, pieces)) if one.name in calm)
            yield from self.against(whole, pieces)
            yield from self.too_late(results[-1]) if flushes_alone else ()

    def over_windows(self, feed: Feed) -> Iterator[Comparison]:
        for start, stop in pairwise(_cuts(0, steps_of(self.model.file, feed), [WINDOW * self.timing.period])):
            whole = self.model.run(feed, [start, stop])
            for sizes in self.chunk_sizes:
                yield from self.against(whole, self.model.run(feed, _cuts(start, stop, sizes)))
            feed = feed | self.model.carried(whole)

    @property
    def chunk_sizes(self) -> list[Sequence[int]]:
        """With strides: chunks that give no step, that give exactly one, and that end at ever other places in it."""
        period = self.timing.period
        return [*_CHUNK_SIZES] if period == 1 else [(1,), (period,), (3 * period + 1, 2, period - 1, 7 * period + 3)]

    def against(self, whole: Feed, pieces: Feed) -> Iterator[Comparison]:
        """A buffer is left out. It holds inner values such as a spectrum, whose rounding the tolerance is not for."""
        buffers = {f"{name}_out" for name in self.timing.buffers}
        for name in (name for name in whole if name not in buffers):
            yield compare(name, "output", pieces[name], whole[name], self.report.tolerance)

    def too_late(self, flushed: Feed) -> Iterator[Comparison]:
        for name, pace in self.timing.outputs.items():
            if pace.axis is not None and (late := flushed[name].shape[pace.axis]) > pace.delay:
                problem = f"holds back {late} steps until the flush, though its delay is stated as {pace.delay}"
                yield Comparison(name, "output", float("inf"), float("inf"), problem)


def _cuts(start: int, stop: int, sizes: Sequence[int]) -> list[int]:
    return [*list(takewhile(lambda cut: cut < stop, accumulate(cycle(sizes), initial=start)))[:_MOST_CHUNKS], stop]


def _worst(comparisons: Iterable[Comparison]) -> list[Comparison]:
    return list({item.name: item for item in sorted(comparisons, key=lambda item: item.excess)}.values())
