"""Run changed copies of a model in a child process, to learn how far they drift and how fast they are."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import onnx

from onnx_rnn.core.inputs import Feed
from onnx_rnn.core.options import Tolerance
from onnx_rnn.edge.feeds import timed_feed
from onnx_rnn.edge.smaller.metric_budget import MetricBudget
from onnx_rnn.edge.timing import latency_of_each
from onnx_rnn.gate.judgement.drift import compare
from onnx_rnn.gate.reference import Probe
from onnx_rnn.onnx_file.file import OnnxFile
from onnx_rnn.onnx_file.runtimes.runtime import IsolatedRuntime, RuntimeFailure, Session

_HEADROOM = 0.9
"""The share of the budget that may be used. Another CPU rounds differently, and must pass the replay too."""
_TIMING_SECONDS = 0.4


@dataclass(frozen=True)
class Trials:
    """Each method raises `RuntimeFailure` if the runtime crashes or hangs."""

    file: OnnxFile
    probes: Sequence[Probe]
    budget: Tolerance
    runtime: IsolatedRuntime
    metric: MetricBudget | None = None

    def over_budget(self, trial: onnx.ModelProto) -> str | None:
        """How `trial` fails the budget, as the end of a sentence, or None if it does not."""
        try:
            session = self.runtime.load(self.file, trial)
            return self._drift(session) or (self.metric.problem(session, _HEADROOM) if self.metric else None)
        except RuntimeFailure as failure:
            if self.runtime.has_died:
                raise
            return f"does not run: {failure}"

    def _drift(self, session: Session) -> str | None:
        scored = self.metric.outputs if self.metric else ()
        for probe in self.probes:
            for name, actual in session.run(probe.inputs, list(probe.outputs)).items():
                found = compare(name, "output", actual, probe.outputs[name], self.budget)
                if name not in scored and (found.mismatch or found.excess > _HEADROOM):
                    return f"breaks the budget: '{name}' {found.mismatch or f'moves by {found.max_error:.2g}'}"
        return None

    def latencies(self, models: Sequence[onnx.ModelProto]) -> list[float]:
        """The seconds that each takes on one thread."""
        loaders = [partial(self.runtime.load, self.file, model, threads=1) for model in models]
        turn = partial(Session.timed_turn, feed=self._timed)
        return latency_of_each(loaders, _TIMING_SECONDS, copies=3, turn=turn)

    @cached_property
    def _timed(self) -> Feed:
        return timed_feed(self.file, self.probes[0].inputs, self.runtime)
