"""Run the original on the CPU, and make the reference from what it computes."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from onnx_rnn.core.array import as_numbers
from onnx_rnn.core.errors import RefusedError, brief
from onnx_rnn.core.inputs import InputSpec
from onnx_rnn.core.notes import Notes
from onnx_rnn.core.options import SourceOptions
from onnx_rnn.core.version import __version__
from onnx_rnn.from_tensorflow.graph.graph import Graph
from onnx_rnn.from_tensorflow.graph.precision import has_half_precision, widen
from onnx_rnn.from_tensorflow.graph.prepare import Prepared
from onnx_rnn.from_tensorflow.graph.roles import input_specs
from onnx_rnn.from_tensorflow.graph.session import Session
from onnx_rnn.from_tensorflow.graph.taps import Tap, add_taps
from onnx_rnn.from_tensorflow.original.beams import expand_gather_trees
from onnx_rnn.from_tensorflow.original.cudnn import expand_cudnn
from onnx_rnn.from_tensorflow.original.graph import move_channels_last
from onnx_rnn.from_tensorflow.original.heads import mark_heads
from onnx_rnn.from_tensorflow.original.runner import GraphRunner
from onnx_rnn.gate.probes.data import Data
from onnx_rnn.gate.recording import record_probes
from onnx_rnn.gate.reference import FORMAT_VERSION, Probe, Reference
from onnx_rnn.gate.runner import Rejected


@dataclass(frozen=True)
class Original:
    """The source in a form that today's TensorFlow runs on a CPU, with each recurrent layer's sequence marked."""

    graph: Graph
    """It is in float32 where the source is in half precision."""
    specs: list[InputSpec]
    states: list[str]
    is_rewritten: bool
    """Whether any op had to be replaced to get there."""
    half_graph: Graph | None
    """For a source in half precision, the same graph in that precision."""
    half_outputs: dict[str, str]
    """The source's type for each output that `graph` gives in float32."""
    head_ops: dict[str, list[str]]
    is_batch_built_in: bool
    tokenizers: dict[str, dict[str, Any]]
    """As in `Prepared`."""

    def runner(self, resources: ExitStack) -> GraphRunner:
        return GraphRunner(self.graph, resources.enter_context(_session(self.graph)), self.specs, self.states)


def make_original(
    prepared: Prepared, is_rewritten: bool, taps: list[Tap], options: SourceOptions, notes: Notes
) -> Original:
    specs, graph = input_specs(prepared, options), prepared.graph.copy()
    add_taps(graph, taps)
    is_rewritten |= expand_cudnn(graph, notes, taps)
    is_rewritten |= expand_gather_trees(graph)
    move_channels_last(graph)
    half_graph = graph.copy() if has_half_precision(graph) else None
    half_outputs = widen(graph) if half_graph else {}
    is_rewritten |= half_graph is not None
    heads = mark_heads(graph)
    return Original(
        graph,
        specs,
        prepared.states,
        is_rewritten,
        half_graph,
        half_outputs,
        heads,
        prepared.is_batch_built_in,
        prepared.tokenizers,
    )


def make_reference(original: Original, data: Data | None, seed: int, notes: Notes) -> Reference:
    """The caller fills in what identifies the source."""
    with ExitStack() as resources:
        runner = original.runner(resources)
        probes = runner.with_noise(record_probes(runner, data, seed, notes), seed)
    if original.half_graph:
        _note_distance_from_half(original.half_graph, probes, notes)
    warn_of_constant_outputs(probes, notes)
    return Reference(
        probes,
        "cpu-rewritten" if original.is_rewritten else "cpu-original",
        "convert",
        device="CPU",
        versions={"onnx-rnn": __version__, "tensorflow": tf.__version__, "numpy": np.__version__},
        output_dtypes=original.half_outputs,
        notes=list(notes),
        head_ops=original.head_ops,
        version=FORMAT_VERSION,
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
            runner = GraphRunner(half_graph, session)
            distance = max(
                float(np.nanmax(np.abs(array.astype(np.float64) - probe.outputs[name]), initial=0))
                for probe in probes
                if not probe.is_extreme
                for name, array in runner.run(probe.name, probe.inputs).outputs.items()
                if array.dtype.kind != "U"
            )
        notes.add("info", f"The float32 evaluation is up to {distance:.1e} away from the half-precision original.")
    except Rejected:
        notes.add("info", "The half-precision original does not run on this CPU, so its distance is not known.")


def warn_of_constant_outputs(probes: list[Probe], notes: Notes) -> None:
    for name in probes[0].outputs:
        values = [as_numbers(probe.outputs[name]).astype(np.float64) for probe in probes if probe.outputs[name].size]
        if sum(array.size for array in values) > 1 and max(map(np.max, values)) == min(map(np.min, values)):
            notes.add(
                "warning",
                f"The output '{name}' is the same on every probe, which proves little. Add real inputs with --data.",
            )
