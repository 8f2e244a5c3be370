"""Small Keras models with random weights, and ways to look at what they become."""

import numpy as np
import onnx
import onnxruntime
import tf_keras


def build(shape, *layers, dtype="float32", batch=None, keras=tf_keras):
    x = y = keras.Input(shape, batch_size=batch, dtype=dtype, name="x")
    for layer in layers:
        y = layer(y)
    return randomised(keras.Model(x, y))


def randomised(model):
    random = np.random.default_rng(0)
    for weight in model.weights:
        is_variance = "variance" in weight.name
        weight.assign(random.uniform(0.5, 2, weight.shape) if is_variance else random.normal(0, 0.4, weight.shape))
    return model


def values(*shape):
    return np.random.default_rng(1).normal(size=shape).astype(np.float32)


def every_mask(steps, vocabulary):
    """Ids with one row for each pattern of padding."""
    real = (np.arange(2**steps)[:, None] >> np.arange(steps)) & 1
    return (real * np.random.default_rng(2).integers(1, vocabulary, real.shape)).astype(np.int32)


def ops(path):
    return [node.op_type for node in onnx.load(path).graph.node]


def run(path, **feed):
    return onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]).run(None, feed)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)
