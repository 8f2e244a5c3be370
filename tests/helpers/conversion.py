"""Convert a source, and compare the ONNX file with an oracle that shares no code with the converter.

A differential test is one line:

    assert assert_converts(chain(layers.GRU(4)), tmp_path).recurrent_ops == ["GRU"]
"""

import inspect
from dataclasses import fields

import onnx
import tensorflow as tf

import onnx_rnn
from tests.helpers.arrays import assert_all_close, padded_sequences
from tests.helpers.keras_models import predict
from tests.helpers.onnx_files import ops, recurrent_ops, run_onnx


class Converted:
    """An `onnx_rnn.Conversion`, with further ways to look at its file and to run it."""

    def __init__(self, conversion):
        self._conversion = conversion

    def __getattr__(self, name):
        return getattr(self._conversion, name)

    @property
    def graph(self):
        return onnx.load(self.path).graph

    @property
    def ops(self):
        return ops(self.path)

    @property
    def recurrent_ops(self):
        return recurrent_ops(self.path)

    @property
    def reasons(self):
        """Why each layer that is no standard recurrent node is not one."""
        return [layer.reason for layer in self.layers if layer.reason]

    def run(self, *inputs):
        return run_onnx(self.path, *inputs)

    def assert_gives(self, expected, *inputs):
        """The file computes `expected`, an array or a list of them, from `inputs`."""
        assert_all_close(self.run(*inputs), tf.nest.flatten(expected))

    def assert_matches(self, source, *inputs):
        """The file computes what a Keras model or tf.function does, by default from `padded_sequences()`."""
        inputs = inputs or [padded_sequences()]
        self.assert_gives(predict(source, *inputs) if hasattr(source, "predict") else source(*inputs), *inputs)


def convert(source, folder, **keywords):
    """Convert to model.onnx in `folder`. A keyword is one of `onnx_rnn.convert` or a field of `SourceOptions`."""
    names = [field.name for field in fields(onnx_rnn.SourceOptions)]
    options = onnx_rnn.SourceOptions(**{name: keywords.pop(name) for name in names if name in keywords})
    return Converted(onnx_rnn.convert(source, folder / "model.onnx", options=options, **keywords))


def assert_converts(source, folder, *inputs, free=(0, 1), **keywords):
    """Convert a Keras model or a function, and check the file against the source's own result for `inputs`.

    A plain Python function is first traced for arrays like `inputs`, with any size along the axes in `free`.
    """
    if inspect.isfunction(source):
        source = tf.function(source, input_signature=[_spec(array, free) for array in inputs])
    converted = convert(source, folder, **keywords)
    converted.assert_matches(source, *inputs)
    return converted


def _spec(array, free):
    """The last axis of a matrix or sequence holds the features, so it is never free."""
    may_be_free = range(max(array.ndim - 1, 1))
    sizes = [None if axis in free and axis in may_be_free else size for axis, size in enumerate(array.shape)]
    return tf.TensorSpec(sizes, array.dtype)
