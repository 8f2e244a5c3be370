"""Check on a reference's probes that the encoder and the step, run as `Decoder` runs them, equal the whole model."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from os.path import exists

import numpy as np

from onnx_rnn.core.array import Array
from onnx_rnn.core.errors import RefusedError, brief
from onnx_rnn.core.inputs import Feed
from onnx_rnn.core.notes import Note, Notes
from onnx_rnn.core.options import Tolerance
from onnx_rnn.edge.decoder import BATCH, Hypotheses, Part, part_paths
from onnx_rnn.edge.decoding.parts import Entry, load_parts
from onnx_rnn.gate.judgement.drift import compare, describe
from onnx_rnn.gate.judgement.matching import match_reference
from onnx_rnn.gate.judgement.noise import may_be_rounding
from onnx_rnn.gate.judgement.providers import choose_providers
from onnx_rnn.gate.layers.interface import WINDOW
from onnx_rnn.gate.reference import Probe, Reference
from onnx_rnn.gate.report import Comparison, ProbeResult, Report
from onnx_rnn.gate.settings import Gate
from onnx_rnn.onnx_file.file import OnnxFile
from onnx_rnn.onnx_file.inputs import declared
from onnx_rnn.onnx_file.runtimes.runtime import Runtime, RuntimeFailure

_STEPPED = "a token at a time"
_BEAMS = 3
_SMALLEST = 1e-30
"""A probability below this may have been rounded to zero."""


def with_steps(report: Report, file: OnnxFile, reference: Reference, cpu: Runtime, gate: Gate) -> Report:
    """The report, with more results for each probe and provider, if the model has an encoder and a step beside it."""
    if not report.passed:
        return report
    try:
        parts = load_parts(file.path)
    except RefusedError as error:
        return replace(report, unmet=[*report.unmet, str(error)])
    if parts is None:
        paths = part_paths(file.path)
        foreign = f"'{paths[0].name}' and '{paths[1].name}' are not checked: they are damaged, or not from --decoder."
        return replace(report, notes=[*report.notes, Note("warning", foreign)]) if all(map(exists, paths)) else report
    probes = match_reference(file, reference, Notes()).probes
    results = list(report.results)
    # The CPU may have run in place of a provider that is missing.
    known = {one.name: one for asked in (Gate(), gate) for one in choose_providers(asked, *cpu.describe()[1:])}
    for provider in (known[run.name] for run in report.providers if run.ran and run.is_requested):
        try:
            with nullcontext(cpu) if provider.is_plain_cpu else provider.started(gate.timeout) as runtime:
                results += _Stepper(file, *parts, runtime, report, provider.name).judge_all(probes)
        except RuntimeFailure as failure:
            results.append(ProbeResult(_STEPPED, "unverified", [], explanation=str(failure), provider=provider.name))
    return replace(report, results=results)


class _Stepper:
    def __init__(
        self,
        whole: OnnxFile,
        encoder: OnnxFile,
        step: OnnxFile,
        entry: Entry,
        runtime: Runtime,
        report: Report,
        provider: str,
    ) -> None:
        self._whole, self._encoder, self._step = runtime.load(whole), _part(encoder, runtime), _part(step, runtime)
        self._entry, self._provider = entry, provider
        self._tolerance = report.tolerances.get(entry.scores, report.tolerance)
        self._judged = {result.probe for result in report.results if result.provider == provider}
        shapes = {name: shape or () for name, _, shape in map(declared, (*encoder.inputs, *step.inputs))}
        shapes |= {name: shape or () for name, _, shape in map(declared, step.proto.graph.output)}
        self._rows = {name: shape.index(BATCH) for name, shape in shapes.items() if BATCH in shape}
        self._rows |= dict.fromkeys(entry.lengths, 0)

    def judge_all(self, probes: Sequence[Probe]) -> list[ProbeResult]:
        judged = [probe for probe in probes if probe.name in self._judged]
        results = [self._judge(probe, beams) for probe in judged for beams in (1, _BEAMS)[: 2 - probe.is_extreme]]
        if max((self._tokens(probe.inputs).shape[1] for probe in judged), default=0) < 2:
            problem = "the decoder's input has one step, as in all probes. Its state is tested only by longer ones."
            results[:1] = [replace(result, status="unverified", explanation=problem) for result in results[:1]]
        return results

    def _judge(self, probe: Probe, beams: int) -> ProbeResult:
        name = f"{probe.name}, {_STEPPED}" + " in beams" * (beams > 1)
        try:
            whole, stepped = self._run(probe.inputs, beams)
        except RuntimeFailure as failure:
            return ProbeResult(name, "unverified", [], explanation=str(failure), provider=self._provider)
        except (KeyError, ValueError) as error:  # `Decoder` would fail in the same way
            why = f"the encoder and the step do not fit their metadata or the model: {brief(error)}"
            return ProbeResult(name, "drift", [], explanation=why, provider=self._provider)
        comparisons, windowed = self._compare(whole, stepped), []
        failed = [comparison for comparison in comparisons if not comparison.agrees]
        # Single steps round differently. A model that amplifies rounding is judged before that has had time to grow.
        if failed and all(may_be_rounding(probe, comparison) for comparison in failed):
            windowed = self._compare(whole[:, :WINDOW], stepped[:, :WINDOW])
        wrong = next((comparison for comparison in windowed or comparisons if not comparison.agrees), None)
        explanation = f"{describe(wrong)} against one whole run." if wrong else None
        return ProbeResult(name, "drift" if wrong else "pass", comparisons, windowed, explanation, self._provider)

    def _tokens(self, feed: Feed) -> Array:
        """The decoder's input, with the rows first and the steps second."""
        return np.moveaxis(feed[self._entry.input], self._rows[self._entry.input], 0)

    def _run(self, feed: Feed, beams: int) -> tuple[Array, Array]:
        """The scores of the whole model and of the steps, as [rows, steps, classes].

        Each beam of a sentence reads the steps in another order, and the beams change places after every step.
        """
        entry, given = self._entry, self._tokens(feed)
        tokens = np.stack([np.roll(given, beam, 1) for beam in range(beams)], 1).reshape(-1, *given.shape[1:])
        rows, steps = tokens.shape[:2]
        repeated = {name: feed[name].repeat(beams, axis) for name, axis in self._rows.items() if name in feed}
        repeated |= {name: np.full_like(repeated[name], steps) for name in entry.lengths}
        repeated[entry.input] = self._as_input(tokens)
        whole = self._whole.run(feed | repeated, [entry.scores])[entry.scores]

        source = {name: feed[name] for name in self._encoder.inputs}
        hypotheses = Hypotheses(self._encoder, self._step, entry.model_dump(), source, beams)
        held, stepped = np.arange(rows), []
        turn = np.roll(held.reshape(-1, beams), 1, 1).ravel()
        for position in range(steps):
            stepped.append(hypotheses.advance(self._as_input(tokens[held, position : position + 1]))[np.argsort(held)])
            hypotheses.keep(turn)
            held = held[turn]
        return np.moveaxis(whole, self._rows[entry.scores], 0).reshape(rows, steps, -1), np.stack(stepped, 1)

    def _as_input(self, tokens: Array) -> Array:
        return np.ascontiguousarray(np.moveaxis(tokens, 0, self._rows[self._entry.input]))

    def _compare(self, whole: Array, stepped: Array) -> list[Comparison]:
        name, tolerance = self._entry.scores, self._tolerance
        comparisons = [compare(name, "output", whole, stepped, tolerance)]  # in this order, `whole` may be float16
        if self._entry.probabilities and comparisons[0].agrees and whole.dtype != np.float16:
            # Among many classes, each probability may be smaller than the tolerance. Their logarithms differ as the
            # logits do, so the logits' spread sets the scale.
            ours, theirs = (np.log(np.maximum(np.nan_to_num(scores), _SMALLEST)) for scores in (stepped, whole))
            scaled = Tolerance(tolerance.atol + tolerance.rtol * float(np.ptp(theirs, axis=-1).max()), 0)
            comparisons.append(compare(name, "head", ours, theirs, scaled))
        return comparisons


def _part(file: OnnxFile, runtime: Runtime) -> Part:
    inputs = {name: (dtype, shape or ()) for name, dtype, shape in map(declared, file.inputs)}
    return Part(inputs, runtime.load(file).run)
