"""Write a source's original as a SavedModel in standard ops, and run that as plain TensorFlow does."""

from __future__ import annotations

from contextlib import ExitStack
from pathlib import Path

import numpy as np
import tensorflow as tf

from onnx_rnn.core.errors import OnnxRnnError, brief
from onnx_rnn.core.inputs import Feed
from onnx_rnn.core.notes import Notes
from onnx_rnn.core.options import SourceOptions
from onnx_rnn.from_tensorflow.branches import Branches, Original
from onnx_rnn.from_tensorflow.graph.graph import Graph
from onnx_rnn.from_tensorflow.graph.protos import is_bulky, write_graph
from onnx_rnn.from_tensorflow.graph.session import Session
from onnx_rnn.from_tensorflow.original.graph import expand_block_ops
from onnx_rnn.from_tensorflow.original.recording import Recorder, Rejected
from onnx_rnn.from_tensorflow.source_side import SourceSide
from onnx_rnn.gate.reference import Probe
from onnx_rnn.gate.two_models.sides import CannotRun, Side
from onnx_rnn.onnx_file.file import OnnxFile

SIGNATURE = "serving_default"


def standard_graph(original: Original) -> Graph:
    graph = original.graph.copy()
    expand_block_ops(graph)
    if left := [node.op for node in graph if "Cudnn" in node.op or "BlockLSTM" in node.op or "BlockCell" in node.op]:
        raise OnnxRnnError(f"The rewritten graph still holds {left[0]}.")
    # TensorFlow's optimizer fuses layer normalization around this op, and in a loop gets another result.
    for node in graph.with_op("Rsqrt"):
        root = graph.add(f"{node.name}/root", "Sqrt", node.inputs, **node.attrs)
        node.become("Reciprocal", [root.output()], **node.attrs)
    for name in original.half_outputs:
        graph.outputs[name] = graph.add(
            "as_half", "Cast", [graph.outputs[name]], SrcT=tf.float32, DstT=tf.float16
        ).output()
    return graph


def write_saved_model(graph: Graph, folder: Path) -> None:
    """Large constants become variables, since a graph's file cannot exceed 2 GB."""
    graph, v1 = graph.copy(), tf.compat.v1
    graph.marks = {}
    graph.outputs = {
        k: graph.add("output", "Identity", [t], T=graph.dtype(t)).output() for k, t in graph.outputs.items()
    }
    graph.prune()
    bulky = {node.name: node for node in graph if is_bulky(node)}
    graph_def = write_graph(graph, graph.producer, bulky)
    with tf.Graph().as_default(), v1.Session(config=v1.ConfigProto(device_count={"GPU": 0})) as session:
        variables = {
            name: v1.get_variable(
                graph.unused_name(f"weights_{index}"), node.value.shape, node.attrs["dtype"], v1.zeros_initializer()
            )
            for index, (name, node) in enumerate(bulky.items())
        }
        reads = {f"{name}:0": variable.read_value() for name, variable in variables.items()}
        ends = [*graph.inputs.values(), *graph.outputs.values()]
        tensors = dict(zip(ends, tf.graph_util.import_graph_def(graph_def, reads, ends, name=""), strict=True))
        for name, variable in variables.items():
            session.run(variable.initializer, {variable.initializer.inputs[1]: bulky[name].value})
        inputs, outputs = ({name: tensors[t] for name, t in table.items()} for table in (graph.inputs, graph.outputs))
        builder = v1.saved_model.Builder(str(folder))
        signature = v1.saved_model.predict_signature_def(inputs, outputs)
        builder.add_meta_graph_and_variables(session, [tf.saved_model.SERVING], {SIGNATURE: signature})
        builder.save()


class SavedModelSide(Side):
    """Outputs come from the files. Layers, which those do not show, come from the graph that was written."""

    def __init__(self, folder: Path, graph: Graph, source: SourceSide, resources: ExitStack) -> None:
        self.specs, self.outputs, self.layers, self.notes = source.specs, source.outputs, (), Notes()
        self._folder, self._resources = folder, resources
        self._loaded = tf.saved_model.load(str(folder))
        self._recorder = Recorder(graph, resources.enter_context(Session(graph, graph.producer)))

    def run(self, name: str, feed: Feed) -> Probe:
        try:
            with tf.device("CPU"):
                results = self._loaded.signatures[SIGNATURE](**{key: tf.constant(array) for key, array in feed.items()})
            layers = self._recorder.run(name, feed).layers
        except (tf.errors.OpError, Rejected) as error:
            raise CannotRun(brief(error)) from error
        return Probe(name, feed, {key: np.asarray(tensor) for key, tensor in results.items()}, layers)

    def as_onnx(self) -> OnnxFile:
        return SourceSide(Branches(self._folder, SourceOptions()), self._resources).as_onnx()
