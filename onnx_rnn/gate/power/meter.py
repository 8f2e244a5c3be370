"""Change each weight tensor of an ONNX file a little, and see whether the gate would call that drift."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from onnx_rnn.core.array import Array
from onnx_rnn.gate.judgement.criteria import Criteria
from onnx_rnn.gate.judgement.noise import is_window_rounding, may_be_rounding
from onnx_rnn.gate.layers.reading import LayerReader
from onnx_rnn.gate.power.weights import Weight, make_replaceable
from onnx_rnn.gate.reference import Probe
from onnx_rnn.gate.report import Comparison, Power
from onnx_rnn.onnx_file.file import OnnxFile
from onnx_rnn.onnx_file.large_weights import is_stub
from onnx_rnn.onnx_file.runtimes.runtime import Runtime, RuntimeFailure

_SURE_EXCESS = 2
"""The file may itself be off by the tolerance, in the other direction. So a change must move a result twice as far."""
_CHAOTIC_ERROR = 1e-2

Part = tuple[Weight, int]
"""A weight, and one of its directions."""


class Meter:
    """Keeps track of the weights that no probe has tested yet."""

    def __init__(self, file: OnnxFile, criteria: Criteria, runtime: Runtime) -> None:
        self._file, self._criteria, self._runtime = file.light_copy(), criteria, runtime
        self._weights = make_replaceable(self._file.proto)
        self._stored = {tensor.name: tensor for tensor in file.whole.graph.initializer}
        self._stored |= {tensor.name: tensor for tensor in self._file.proto.graph.initializer if not is_stub(tensor)}
        self._unnoticed: list[Part] = [(weight, way) for weight in self._weights for way in range(weight.directions)]
        self._effective: set[Part] = set()
        """Those on which a drastic change has shown."""

    @cached_property
    def _reader(self) -> LayerReader:
        return LayerReader(self._file, self._criteria.layers, self._runtime, self._criteria.head_ops)

    def unload(self) -> None:
        """Give back the memory of its model in the runtime, until that is needed again."""
        vars(self).pop("_reader", None)
        self._runtime.unload_unused()

    @property
    def is_satisfied(self) -> bool:
        return not self._unnoticed

    def useful(self, probes: Iterable[Probe]) -> list[Probe]:
        """Those of the probes that would test a weight which is still untested. This changes no count."""
        runs = _Runs(self._reader, probes)
        self._look_for_effects(runs)
        hopeful = [part for part in self._unnoticed if part in self._effective]
        return list(self._first_to_notice(hopeful, runs, is_drastic=False).values())

    def count(self, probes: Sequence[Probe]) -> None:
        """Take into account probes on which the file agrees with its reference."""
        cheapest_first = sorted(probes, key=lambda probe: sum(array.size for array in probe.inputs.values()))
        runs = _Runs(self._reader, cheapest_first)
        noticed = self._first_to_notice(self._unnoticed, runs, is_drastic=False)
        self._unnoticed = [part for part in self._unnoticed if part not in noticed]
        self._look_for_effects(runs)

    def _look_for_effects(self, runs: _Runs) -> None:
        """Find out which of the untested weights can affect a result at all."""
        doubtful = [part for part in self._unnoticed if part not in self._effective]
        self._effective |= set(self._first_to_notice(doubtful, runs, is_drastic=True))

    def _first_to_notice(self, parts: Sequence[Part], runs: _Runs, is_drastic: bool) -> dict[Part, Probe]:
        found = {}
        for weight, direction in parts:
            changed = {
                weight.name: weight.changed(self._stored[weight.name], self._file.path.parent, direction, is_drastic)
            }
            if probe := next((probe for probe, own in runs if self._shows(own, changed, is_drastic)), None):
                found[weight, direction] = probe
        return found

    def _shows(self, own: Probe, changed: dict[str, Array], is_drastic: bool) -> bool:
        try:
            comparisons = self._criteria.compare(own, self._reader.run(own.inputs, changed))
        except RuntimeFailure:  # a file that does not run is not verified either
            return True
        moved = (comparison for comparison in comparisons if comparison.excess > _SURE_EXCESS)
        return any(is_drastic or not _may_be_excused(own, comparison) for comparison in moved)

    @property
    def power(self) -> Power:
        untested = {weight for weight, way in self._unnoticed if (weight, way) in self._effective}
        inert = {weight for weight, _ in self._unnoticed} - untested
        # One idle direction does not make a tensor inert.
        inert = {w for w in inert if all((w, way) in self._unnoticed for way in range(w.directions))}
        groups = ([w for w in self._weights if w not in untested | inert], untested, inert)
        return Power(*([weight.name for weight in self._weights if weight in group] for group in groups))

    @property
    def untested_recurrent(self) -> list[str]:
        untested = self.power.untested
        return [weight.name for weight in self._weights if weight.is_recurrent and weight.name in untested]


def _may_be_excused(probe: Probe, comparison: Comparison) -> bool:
    """Whether the gate might take the error for rounding.

    A chaotic model's noise is as large as any error. Its ordinary probes are judged over windows, and pass only there.
    """
    if probe.is_extreme:
        return may_be_rounding(probe, comparison)
    return is_window_rounding(probe, comparison) and comparison.max_error < _CHAOTIC_ERROR


class _Runs:
    """Each probe with the unchanged file's results, of those that the probe holds. A probe runs when first needed."""

    def __init__(self, reader: LayerReader, probes: Iterable[Probe]) -> None:
        self._reader, self._waiting = reader, iter(probes)
        self._done: list[tuple[Probe, Probe]] = []

    def __iter__(self) -> Iterator[tuple[Probe, Probe]]:
        yield from self._done
        for probe in self._waiting:
            try:
                own = self._reader.run(probe.inputs)
            except RuntimeFailure:
                continue
            if probe.is_extreme and any(np.isnan(array).any() for array in own.outputs.values()):
                continue  # the original would reject it
            held = {key: _among(getattr(own, key), getattr(probe, key)) for key in ("outputs", "layers", "heads")}
            self._done.append((probe, replace(probe, **held)))
            yield self._done[-1]


def _among(results: dict[str, Array], names: Iterable[str]) -> Any:
    return {name: results[name] for name in names if name in results}
