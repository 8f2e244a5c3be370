"""Add to a report how well its probes test the weights, and find further probes where they do not."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from onnx_rnn.core.inputs import InputSpec
from onnx_rnn.core.notes import Notes
from onnx_rnn.gate.judgement.criteria import Criteria, is_strict
from onnx_rnn.gate.judgement.matching import match_reference
from onnx_rnn.gate.layers.pairing import pair_layers
from onnx_rnn.gate.layers.reading import places
from onnx_rnn.gate.power.meter import Meter
from onnx_rnn.gate.probes.feeds import redrawn
from onnx_rnn.gate.probes.plans import other_ranges
from onnx_rnn.gate.reference import Probe, Reference
from onnx_rnn.gate.report import Report
from onnx_rnn.gate.settings import Tolerances
from onnx_rnn.onnx_file.file import OnnxFile
from onnx_rnn.onnx_file.runtimes.runtime import Runtime

_ADVICE = "Give real inputs with --data"


class Measurement:
    """The power of the references that a file has passed against."""

    def __init__(self, file: OnnxFile, first: Reference, report: Report, cpu: Runtime) -> None:
        """The `first` reference and its report decide what is compared, and how closely."""
        self._file, self._first = file, first
        matched = match_reference(file, self._first, Notes())
        paired = pair_layers(file, matched, cpu, Notes())
        self._tolerances = Tolerances(report.tolerance, report.tolerances)
        layers = [name for name in places(paired) if name in matched.layers]
        self._meter = Meter(paired, Criteria(paired, matched, layers, self._tolerances), cpu)

    def count(self, reference: Reference, report: Report) -> None:
        """Take into account the probes that the report has judged."""
        judged = {result.probe for result in report.results}
        self._meter.count([probe for probe in self._matched(reference) if probe.name in judged])

    def _matched(self, reference: Reference) -> list[Probe]:
        return match_reference(self._file, reference, Notes()).probes

    def further_probes(self, specs: Sequence[InputSpec], seed: int) -> list[Probe]:
        """Probes that would test more of the weights, going by the file. Only their names and inputs mean anything."""
        if self._meter.is_satisfied:
            return []
        candidates = {probe.name: probe for probe in self._candidates(specs, seed)}
        matched = self._matched(replace(self._first, probes=list(candidates.values())))
        useful = dict.fromkeys(probe.name for probe in self._meter.useful(matched))
        self._meter.unload()  # the original is opened again to run these
        return [candidates[name] for name in useful]

    def _candidates(self, specs: Sequence[InputSpec], seed: int) -> Iterator[Probe]:
        """Other values in the sizes of the first probe, which the original is known to accept."""
        like = self._first.probes[0]
        for number, plan in enumerate(other_ranges(specs)):
            feed = redrawn(plan, specs, like.inputs, np.random.default_rng([seed, number, len(specs)]))
            yield Probe(plan.name, feed, like.outputs, like.layers, is_extreme=True, heads=like.heads)

    def added_to(self, report: Report) -> Report:
        """The report with the power, and not verified if a recurrent layer's weights go untested."""
        power, notes, unmet = self._meter.power, Notes(report.notes), list(report.unmet)
        # The first release's references were not made to meet this, and a wider tolerance is the user's own choice.
        tolerances = [self._tolerances.general, *self._tolerances.named.values()]
        is_required = self._first.version > 1 and all(map(is_strict, tolerances))
        required = self._meter.untested_recurrent if is_required else []
        if required:
            unmet.append(
                f"No probe tests these recurrent weights, so a fault in them would pass: {', '.join(required)}. "
                f"The model probably expects other values than the generated ones. {_ADVICE} to `convert`, or to "
                "`verify --source`."
            )
        if others := [name for name in power.untested if name not in required]:
            notes.add(
                "warning" if is_required else "info",
                f"A small fault in these weights would pass: {', '.join(others)}. {_ADVICE} to test them.",
            )
        if power.inert:
            notes.add("info", f"Even a drastic change to these weights affects no result: {', '.join(power.inert)}.")
        return replace(report, power=power, notes=notes, unmet=unmet)
