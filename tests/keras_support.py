"""What the Keras tests share. The oracle is always Keras's own prediction, never the converter's reference."""

import json
import zipfile
from pathlib import Path

import h5py
import keras
import numpy as np
import onnx
import onnxruntime
import pytest
import tensorflow as tf
import tf_keras
from typer.testing import CliRunner

import onnx_rnn
from onnx_rnn.cli.app import app

MODELS = Path(__file__).parent.parent / "models"
CASES = Path(__file__).parent / "cases"
RECURRENT_OPS = ("LSTM", "GRU", "RNN")

both_generations = pytest.mark.parametrize("package", [tf_keras, keras], ids=["keras2", "keras3"])


def run_convert(*words):
    return CliRunner().invoke(app, ["convert", *map(str, words)])


def randomized(model, seed=0):
    """Non-zero biases, and weights small enough to keep the gates unsaturated."""
    rng = np.random.default_rng(seed)
    model.set_weights([rng.uniform(-0.6, 0.6, array.shape).astype(array.dtype) for array in model.get_weights()])
    return model


def chain(package, *layers, shape=(None, 3), batch=None, dtype="float32"):
    """A model that applies `layers` in turn to an input named x."""
    x = y = package.Input(batch_shape=(batch, *shape), dtype=dtype, name="x")
    for layer in layers:
        y = layer(y)
    return randomized(package.Model(x, y))


def padded_sequences(seed=0, steps=6, features=3):
    """Five rows: complete, right-padded, left-padded, with holes, and empty."""
    time = np.arange(steps)
    real = np.stack([time >= 0, time < steps - 2, time >= 2, time % 2 == 1, time < 0])
    return np.where(real[..., None], np.random.default_rng(seed).normal(size=(5, steps, features)), 0).astype("float32")


def saved(model, folder, suffix=None):
    path = folder / f"source{suffix or ('.keras' if isinstance(model, keras.Model) else '.h5')}"
    model.save(str(path))
    return path


def edit_architecture(path, edit, version=None):
    """Apply `edit` to the list of layers in a saved file. `version` relabels an HDF5 file."""

    def edited(document):
        config = json.loads(document)
        edit(config["config"]["layers"])
        return json.dumps(config)

    if path.suffix == ".h5":
        with h5py.File(path, "r+") as file:
            file.attrs["model_config"] = edited(file.attrs["model_config"])
            file.attrs["keras_version"] = version or file.attrs["keras_version"]
        return path
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, edited(content) if name == "config.json" else content)
    return path


def converted(source, folder, **options):
    return onnx_rnn.convert(source, folder / "model.onnx", options=onnx_rnn.SourceOptions(**options))


def open_session(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def run_onnx(path, *inputs):
    session = open_session(path)
    return session.run(None, {item.name: array for item, array in zip(session.get_inputs(), inputs, strict=True)})


def predict(model, *inputs):
    return tf.nest.flatten(model.predict_on_batch(list(inputs) if len(inputs) > 1 else inputs[0]))


def assert_close(actual, expected, atol=1e-5):
    assert [array.shape for array in actual] == [array.shape for array in expected]
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=atol, equal_nan=False)


def assert_matches(conversion, model, *inputs):
    inputs = inputs or (padded_sequences(),)
    assert_close(run_onnx(conversion.path, *inputs), predict(model, *inputs))


def all_nodes(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from all_nodes(attribute.g)


def recurrences(path):
    """The op types of a file's recurrent nodes and loops."""
    return [
        node.op_type for node in all_nodes(onnx.load(path).graph) if node.op_type in (*RECURRENT_OPS, "Loop", "Scan")
    ]
