"""Record the unchanged model, on the GPU where there is one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import tensorflow as tf

from onnx_rnn.core.array import Array
from onnx_rnn.core.errors import UnverifiedError
from onnx_rnn.core.notes import Notes
from onnx_rnn.core.options import SourceOptions
from onnx_rnn.from_tensorflow.graph.cudnn import CUDNN_OPS, Geometry, geometry, pack_buffers
from onnx_rnn.from_tensorflow.graph.graph import Graph
from onnx_rnn.from_tensorflow.graph.inline import splice
from onnx_rnn.from_tensorflow.graph.prepare import prepare
from onnx_rnn.from_tensorflow.graph.session import Session
from onnx_rnn.from_tensorflow.graph.taps import HIDDEN, REAL, CudnnTap, Tap, add_taps
from onnx_rnn.from_tensorflow.keras.model import KerasModel, Visit, call_name
from onnx_rnn.from_tensorflow.keras.tracing import trace
from onnx_rnn.from_tensorflow.original.heads import mark_heads
from onnx_rnn.from_tensorflow.original.references import Original
from onnx_rnn.from_tensorflow.original.runner import GraphRunner
from onnx_rnn.from_tensorflow.patching import patched
from onnx_rnn.gate.reference import Evidence, Reference
from onnx_rnn.gate.runner import Rejected
from onnx_rnn.standalone.recorder import gpu_used

_OLD_STACK = "`onnx-rnn record --standalone -o recorder.py` writes a recorder that runs on the stack that trained it."


def has_gpu() -> bool:
    return bool(tf.config.list_physical_devices("GPU"))


def require_gpu_for_cudnn() -> None:
    if not has_gpu():
        raise UnverifiedError(
            "The model's cuDNN ops run only on an NVIDIA GPU, and TensorFlow sees none here. Run this command on a "
            f"machine with one, after `pip install 'tensorflow[and-cuda]'`; or {_OLD_STACK} "
            "With no GPU, `onnx-rnn convert` verifies against a rewritten model instead."
        )


def rerun_unchanged(reference: Reference, unchanged_graph: Callable[[], Graph | None], of_loading: Notes) -> Reference:
    """A reference from the CPU, with its results computed again by the unchanged model if there is a GPU.

    The inputs and the noise stay those of the CPU's run. `of_loading` are the notes that hold for both runs.
    """
    notes, graph = Notes(reference.notes), unchanged_graph() if has_gpu() else None
    if graph is None:
        if reference.evidence == "cpu-rewritten":
            notes.add("warning", f"This TensorFlow cannot run the model unchanged. {_OLD_STACK}")
        return replace(reference, notes=list(notes))

    # What the rewritten model had to assume, the unchanged one does not.
    notes = Notes(note for note in notes if note.kind != "assumption" or note in of_loading)
    probes, rejections = [], {}
    with _without_tf32(), _TracedSession(graph) as session:
        for probe in reference.probes:
            try:
                ran = GraphRunner(graph, session).run(probe.name, probe.inputs)
                probes.append(replace(probe, outputs=ran.outputs, layers=ran.layers, heads=ran.heads))
            except Rejected as rejection:
                rejections[probe.name] = str(rejection)
    if not probes:
        raise UnverifiedError(f"The unchanged model does not run here: {min(rejections.values())} {_OLD_STACK}")
    for name, reason in rejections.items():
        notes.add("warning", f"The probe '{name}' is left out, since the unchanged model fails on it: {reason}")
    gpu = None if None in session.gpus else min(filter(None, session.gpus))
    if gpu is None:
        notes.add("warning", "There is a GPU, but TensorFlow did not run all of the recurrent ops on it.")
    evidence: Evidence = "gpu-original" if gpu else "cpu-original"
    return replace(reference, probes=probes, evidence=evidence, device=gpu or "CPU", notes=list(notes))


class _TracedSession(Session):
    """A session that may use the GPU, and notes for each run which GPU ran the recurrent ops, if one did."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph, graph.producer, use_gpu=True)
        self.gpus: set[str | None] = set()

    def __enter__(self) -> _TracedSession:
        return self

    def run(self, tensors: Sequence[str], feed: Mapping[str, Array] | None = None, **options: Any) -> list[Array]:
        metadata, asked = tf.compat.v1.RunMetadata(), tf.compat.v1.RunOptions(output_partition_graphs=True)
        results = super().run(tensors, feed, options=asked, run_metadata=metadata)
        self.gpus.add(gpu_used(metadata.partition_graphs))
        return results


@contextmanager
def _without_tf32() -> Iterator[None]:
    was_on = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(was_on)


def cudnn_layers(source: KerasModel) -> list[Visit]:
    return [visit for visit in source.recurrent_layers() if source.is_cudnn(visit.layer) and visit.layer.built]


def unchanged_keras_graph(model: KerasModel, original: Original, options: SourceOptions) -> Graph | None:
    """The model's own ops, with its layers marked. None if even loading it changed what it computes with."""
    if not cudnn_layers(model):
        return None if original.is_rewritten else original.graph
    has_old_masks = model.version.bidirectional_repeats and any(mark.startswith(REAL) for mark in original.graph.marks)
    if model.stored or model.is_altered or has_old_masks:
        return None
    raw = trace(model, options, Notes(), partial(_tapping_cudnn_layers, model))
    graph = prepare(raw, options, Notes()).graph
    mark_heads(graph)
    return graph


@contextmanager
def _tapping_cudnn_layers(source: KerasModel, marks: dict[str, Any]) -> Iterator[None]:
    """Mark the sequence of each cuDNN layer: the first output of the op that the layer's own code builds."""
    calls: Counter[str] = Counter()
    top = tf.compat.v1.get_default_graph()

    def tapped(path: str, process: Callable[..., Any], *arguments: Any) -> Any:
        before = len(top.get_operations())
        result = process(*arguments)
        for op in top.get_operations()[before:]:
            if op.type in CUDNN_OPS:
                marks[HIDDEN + call_name(path, calls[path])] = op.outputs[0]
        calls[path] += 1
        return result

    with ExitStack() as stack:
        for visit in cudnn_layers(source):
            process = partial(tapped, visit.path, visit.layer._process_batch)
            stack.enter_context(patched(visit.layer, _process_batch=process))
        yield


def unchanged_graph(source: Graph, taps: list[Tap]) -> Graph:
    """A copy of a graph with its cuDNN ops as they are, and with its layers marked."""
    graph, packed = source.copy(), source.copy()
    add_taps(graph, taps)
    mark_heads(graph)
    pack_buffers(packed)
    for node in graph.with_op(*CUDNN_OPS):
        node.attrs["dropout"] = 0.0  # a graph saved for training would otherwise give random results
        sizes = geometry(packed, packed.nodes[node.name])
        for tap in (tap for tap in taps if isinstance(tap, CudnnTap) and tap.node == node.name):
            direction = tap.index - (sizes.layers - 1) * sizes.directions
            if direction >= 0:  # cuDNN shows only the top layer of a stack
                read = partial(_top_layer, sizes, direction)
                hidden, real = splice(graph, "tap", read, [node.output(), *node.inputs[4:]])
                graph.marks |= {HIDDEN + tap.name: hidden, REAL + tap.name: real}
    graph.prune()
    return graph


def _top_layer(sizes: Geometry, direction: int, y: Any, lengths: Any = None) -> list[Any]:
    y = tf.split(y if sizes.is_time_major else tf.transpose(y, [1, 0, 2]), sizes.directions, axis=2)[direction]
    steps = tf.shape(y)[0]
    lengths = tf.fill(tf.shape(y)[1:2], steps) if lengths is None else lengths
    real = tf.transpose(tf.sequence_mask(lengths, steps))
    return [tf.reverse_sequence(y, lengths, seq_axis=0, batch_axis=1) if direction else y, real]
