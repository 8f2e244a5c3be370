"""Make the reference for a source."""

from __future__ import annotations

import sys

import numpy as np
import tensorflow as tf

from onnx_rnn.core.errors import RefusedError, UnverifiedError, brief
from onnx_rnn.core.notes import Notes
from onnx_rnn.core.options import Tolerance
from onnx_rnn.core.version import __version__
from onnx_rnn.from_tensorflow.branches import Branches
from onnx_rnn.from_tensorflow.graph.graph import Graph
from onnx_rnn.from_tensorflow.graph.session import Session
from onnx_rnn.from_tensorflow.original.recording import Recorder, Rejected
from onnx_rnn.gate.probes.data import Data, load_data
from onnx_rnn.gate.reference import Probe, Reference


def make_reference(branches: Branches, data: Data | None, seed: int, tolerance: Tolerance) -> Reference:
    if seed < 0:
        raise RefusedError("--seed must not be negative. The default is 0.")
    original, notes = branches.original, branches.notes
    feeds = [] if data is None else load_data(data, original.specs, original.states, notes)
    with _session(original.graph) as session:
        recorder = Recorder(original.graph, session)
        supplied = recorder.supplied(feeds)
        try:
            generated = recorder.generated(original.specs, seed, notes)
        except UnverifiedError as error:
            if branches.options.shape and not supplied:
                raise RefusedError(f"The model does not seem to allow this --shape. {error}") from error
            if not supplied:
                raise
            generated = []
            notes.add("warning", "The original accepts none of the generated probes, so only your data was compared.")
        probes = recorder.with_noise([*generated, *supplied], seed)
    if original.half_graph:
        _note_distance_from_half(original.half_graph, probes, notes)
    _warn_of_constant_outputs(probes, notes)
    versions = {name: sys.modules[name].__version__ for name in ("tensorflow", "numpy")}
    return Reference(
        probes,
        "cpu-rewritten" if original.is_rewritten else "cpu-original",
        "convert",
        tolerance,
        branches.source.sha256,
        "CPU",
        {"onnx-rnn": __version__, "producer": branches.source.producer, **versions},
        original.half_outputs,
        list(notes),
    )


def _session(graph: Graph) -> Session:
    try:
        return Session(graph, graph.producer)
    except (tf.errors.OpError, ValueError) as error:
        raise RefusedError(
            f"TensorFlow rejects the graph: {brief(error)}. Check --shape, --set and --inputs."
        ) from error


def _note_distance_from_half(half_graph: Graph, probes: list[Probe], notes: Notes) -> None:
    try:
        with _session(half_graph) as session:
            recorder = Recorder(half_graph, session)
            distance = max(
                float(np.nanmax(np.abs(array.astype(np.float64) - probe.outputs[name]), initial=0))
                for probe in probes
                for name, array in recorder.run(probe.name, probe.inputs).outputs.items()
            )
        notes.add("info", f"The float32 evaluation is up to {distance:.1e} away from the half-precision original.")
    except Rejected:
        notes.add("info", "The half-precision original does not run on this CPU, so its distance is not known.")


def _warn_of_constant_outputs(probes: list[Probe], notes: Notes) -> None:
    for name in probes[0].outputs:
        values = [probe.outputs[name].astype(np.float64) for probe in probes if probe.outputs[name].size]
        if sum(array.size for array in values) > 1 and max(map(np.max, values)) == min(map(np.min, values)):
            notes.add(
                "warning",
                f"The output '{name}' is the same on every probe, which proves little. Add real inputs with --data.",
            )
