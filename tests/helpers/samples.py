"""ONNX files with references for the gate to judge. Each sample is converted once, and copied for each test."""

import functools
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import onnx_rnn
from onnx_rnn.gate.reference import load_reference, reference_path, save_reference
from tests.helpers.paths import CLASSIFIER, KERAS1_GRU


def _with_random_weights(model, gain=1.0):
    """Scale weights by their fan-in, so that a test can tune how chaotic a layer is."""
    random = np.random.default_rng(5)
    drawn = [random.normal(0, 0.3 if w.ndim == 1 else gain / np.sqrt(len(w)), w.shape) for w in model.get_weights()]
    model.set_weights(drawn)
    return model


def masked_model():
    """An LSTM named "lstm" behind a Masking layer."""
    import keras

    x = keras.Input((None, 3), name="x")
    y = keras.layers.LSTM(5, return_sequences=True, name="lstm")(keras.layers.Masking()(x))
    return _with_random_weights(keras.Model(x, y))


def _saturated_model():
    """Its softmax gives the same answer whatever the layers below it do."""
    import keras

    x = keras.Input((None, 3), name="x")
    y = keras.layers.SimpleRNN(4, return_sequences=True, name="rnn")(x)
    y = keras.layers.Dense(2, activation="softmax", name="label")(keras.layers.GRU(6, name="gru")(y))
    model = _with_random_weights(keras.Model(x, y))
    model.get_layer("label").bias.assign([40.0, -40.0])
    return model


def _chaotic_model():
    """Its first layer amplifies rounding errors from step to step, until two correct runs disagree."""
    import keras

    x = keras.Input((90, 2), name="x")
    y = keras.layers.SimpleRNN(48, return_sequences=True, name="chaos")(x)
    y = keras.layers.Dense(3, name="score")(keras.layers.LSTM(7, name="calm")(y))
    model = _with_random_weights(keras.Model(x, y))
    cell = model.get_layer("chaos").cell
    cell.recurrent_kernel.assign(cell.recurrent_kernel * 2.6)
    cell.kernel.assign(cell.kernel * 0.3)
    return model


def _decoder_model():
    """Its input is the same at every step, so it computes the same steps in either direction."""
    import keras

    x = keras.Input((3,), name="x")
    y = keras.layers.GRU(4, return_sequences=True, name="gru")(keras.layers.RepeatVector(5)(x))
    return _with_random_weights(keras.Model(x, y))


_SOURCES = {
    "decoder": _decoder_model,
    "classifier": lambda: CLASSIFIER,
    "hard_sigmoid": lambda: KERAS1_GRU,
    "masked": masked_model,
    "saturated": _saturated_model,
    "chaotic": _chaotic_model,
}


@functools.cache
def _converted(name):
    folder = tempfile.TemporaryDirectory()  # the cache keeps it until the tests end
    onnx_rnn.convert(_SOURCES[name](), Path(folder.name, "model.onnx"))
    return folder


def converted_sample(name, folder):
    """Copy a sample's model.onnx and its reference into `folder`. Returns the path of the model."""
    shutil.copytree(_converted(name).name, folder, dirs_exist_ok=True)
    return folder / "model.onnx"


def edit_reference(model, each_probe=lambda probe: probe, **fields):
    """Rewrite the reference beside a model, with each probe mapped and the given fields replaced."""
    reference = load_reference(reference_path(model))
    save_reference(replace(reference, probes=list(map(each_probe, reference.probes)), **fields), reference_path(model))


def small_model(path, nodes, arrays, x=None, y=None):
    """Write a graph from x to y with no metadata, as another converter might, and a reference beside it."""
    values = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, ["a", "b", "c"])] for name in "xy"]
    graph = helper.make_graph(nodes, "small", *values, [numpy_helper.from_array(a, name) for name, a in arrays.items()])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
    x = np.ones((2, 1, 3), np.float32) if x is None else x
    np.savez(reference_path(path), **{"in/x": x, "out/y": x if y is None else y})
    return path


NOT_INSTALLED = "cann"
"""A provider that ONNX Runtime knows, and that no test machine has."""
