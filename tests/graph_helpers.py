"""Convert a graph, and compare the file with an oracle that shares no code with the converter."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
import tensorflow as tf

import onnx_rnn

v1 = tf.compat.v1


def weights(*shape, seed=None):
    random = np.random.default_rng(shape if seed is None else [seed, *shape])
    return random.uniform(-0.6, 0.6, shape).astype(np.float32)


@dataclass
class Converted:
    conversion: onnx_rnn.Conversion

    @property
    def graph(self):
        return onnx.load(self.conversion.path).graph

    @property
    def ops(self):
        return Counter(node.op_type for node in self.graph.node)

    @property
    def recurrent_ops(self):
        return [node.op_type for node in self.graph.node if node.op_type in ("LSTM", "GRU", "RNN", "Loop", "Scan")]

    @property
    def reasons(self):
        return [layer.reason for layer in self.conversion.layers if layer.reason]

    def notes(self, kind):
        return " ".join(note.text for note in self.conversion.notes if note.kind == kind)

    def run(self, *arrays):
        session = onnxruntime.InferenceSession(self.conversion.path, providers=["CPUExecutionProvider"])
        return session.run(None, {item.name: array for item, array in zip(session.get_inputs(), arrays, strict=True)})

    def assert_gives(self, expected, *arrays):
        for actual, wanted in zip(self.run(*arrays), tf.nest.flatten(expected), strict=True):
            np.testing.assert_allclose(actual, wanted, rtol=1e-4, atol=1e-5)


def convert(source, folder, **options):
    return Converted(onnx_rnn.convert(source, folder / "model.onnx", options=onnx_rnn.SourceOptions(**options)))


def convert_function(function, folder, *arrays, free=(0, 1)):
    """Convert `function` for inputs like `arrays`, and check the file against TensorFlow's own result for them."""
    specs = [
        tf.TensorSpec(
            [None if axis in free and axis < max(a.ndim - 1, 1) else n for axis, n in enumerate(a.shape)], a.dtype
        )
        for a in arrays
    ]
    traced = tf.function(function, input_signature=specs)
    converted = convert(traced, folder)
    converted.assert_gives(traced(*arrays), *arrays)
    return converted


def write_graph(build, path):
    with tf.Graph().as_default() as graph:
        build()
    path.write_bytes(graph.as_graph_def().SerializeToString())
    return path
