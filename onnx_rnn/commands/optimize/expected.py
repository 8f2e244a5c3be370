"""Choose the inputs on which `optimize` judges its budget, and the outputs that it expects for them."""

from __future__ import annotations

import numpy as np

from onnx_rnn.commands.shared.unmoved_outputs import unmoved_outputs
from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.inputs import Feed
from onnx_rnn.core.notes import Notes
from onnx_rnn.core.options import Tolerance
from onnx_rnn.edge.feeds import given_feeds
from onnx_rnn.gate.judgement.judge import judge
from onnx_rnn.gate.judgement.matching import match_reference
from onnx_rnn.gate.onnx_runner import OnnxRunner
from onnx_rnn.gate.probes.data import Data
from onnx_rnn.gate.recording import record_probes
from onnx_rnn.gate.reference import Probe, Reference
from onnx_rnn.gate.settings import Tolerances
from onnx_rnn.onnx_file.file import OnnxFile
from onnx_rnn.onnx_file.runtimes.runtime import IsolatedRuntime, RuntimeFailure


def budget_reference(
    file: OnnxFile, given: Reference | None, data: Data | None, seed: int, budget: Tolerance, runtime: IsolatedRuntime
) -> Reference:
    """A reference whose tolerance is the budget. It holds no layers and no noise: only the outputs count, in full."""
    notes = Notes()
    if given:
        if not (report := judge(file, given, cpu=runtime)).passed:
            raise report.as_error(f"The float model does not match its reference. {report.failure}")
        given = match_reference(file, given, Notes())
        notes += [note for note in given.notes if note.kind in ("assumption", "precondition")]

    fresh, stored = _probes(file, given, data, seed, notes, runtime)
    unmoved_outputs([*fresh, *stored], Tolerances(budget), notes)
    if fresh:
        checked = "which matches its own reference" if given else "which was not checked against an original"
        what = "the generated probes" if data is None else "your data"
        notes.add("info", f"The expected outputs for {what} are those of the float model, {checked}.")
    notes.add("info", "`optimize` wrote this reference. Its tolerance is a drift budget, and not that of a conversion.")
    return Reference(
        [Probe(p.name, p.inputs, p.outputs, is_user_data=p.is_user_data) for p in (*fresh, *stored)],
        given.evidence if given and not fresh else "supplied",
        "convert",  # so a later conversion to this name replaces it, and is never judged by the budget
        budget,
        file.metadata.source_sha256 if file.metadata else None,
        given.device if given else None,
        given.versions if given else {},
        given.output_dtypes if given else {},
        list(notes),
    )


def _probes(
    file: OnnxFile, given: Reference | None, data: Data | None, seed: int, notes: Notes, runtime: IsolatedRuntime
) -> tuple[list[Probe], list[Probe]]:
    """Those that the float model computes now, and those taken from the reference. Real inputs replace random ones."""
    stored = [probe for probe in given.probes if not probe.is_extreme] if given else []  # a budget is for real inputs
    real = [probe for probe in stored if probe.is_user_data]
    if data is not None or real:
        notes.add("info", "The reference holds your data. Keep that in mind before you share it.")
        if seed:
            notes.add("info", "The budget was judged on real inputs, so no probes were generated from --seed.")
        feeds = [] if data is None else given_feeds(file, data, notes)
        new = [feed for feed in feeds if not any(_are_equal(feed, probe.inputs) for probe in real)]
        return _on_data(file, new, runtime) if new else [], real
    notes.add("warning", "The budget was judged on random probes, which say little about real inputs. Give --data.")
    return _generated(file, seed, runtime) if seed or not given else [], stored


def _are_equal(one: Feed, other: Feed) -> bool:
    return one.keys() == other.keys() and all(np.array_equal(one[name], other[name]) for name in one)


def _own_outputs(file: OnnxFile) -> list[str]:
    """The outputs other than a stream's states, unless those are all that it has."""
    states = {f"{name}_out" for name in file.states}
    return [name for name in file.output_names if name not in states] or file.output_names


def _on_data(file: OnnxFile, feeds: list[Feed], runtime: IsolatedRuntime) -> list[Probe]:
    session = runtime.load(file)
    try:
        return [
            Probe(f"your data, batch {number}", feed, session.run(feed, _own_outputs(file)), is_user_data=True)
            for number, feed in enumerate(feeds, 1)
        ]
    except RuntimeFailure as failure:
        raise RefusedError(f"The model does not accept --data. {failure} Check its ids and lengths.") from failure


def _generated(file: OnnxFile, seed: int, runtime: IsolatedRuntime) -> list[Probe]:
    probes = record_probes(OnnxRunner(file, runtime), None, seed, Notes())
    return [
        Probe(f"{probe.name}, seed {seed}", probe.inputs, {name: probe.outputs[name] for name in _own_outputs(file)})
        for probe in probes
        if not probe.is_extreme
    ]
