"""Fixtures that several test files use. conftest.py makes them available to every test."""

import json
import shutil

import keras
import pytest
import tf_keras

from onnx_rnn import SourceOptions
from onnx_rnn.from_tensorflow.original import gpu
from tests.helpers.arrays import SEQUENCES
from tests.helpers.commands import cli
from tests.helpers.conversion import convert
from tests.helpers.exported_weights import KERAS_SOURCES, TF1_SOURCES
from tests.helpers.graphs import clipped_block, dynamic, save_checkpoint
from tests.helpers.keras_models import chain, saved
from tests.helpers.streams import convert_streaming, delayed_model, speech_model
from tests.helpers.translators import dot, translator


@pytest.fixture(scope="session")
def speech(tmp_path_factory):
    """A streamable Keras model, the path of its streaming ONNX file, and the JSON that `convert` printed."""
    folder, model = tmp_path_factory.mktemp("speech"), speech_model()
    model.save(folder / "m.h5")
    words = ["convert", str(folder / "m.h5"), "-o", str(folder / "m.onnx"), "--streaming", "--json"]
    result = cli(*words)
    assert result.exit_code == 0, result.output
    return model, folder / "m.onnx", json.loads(result.stdout)["conversion"]


@pytest.fixture(scope="session")
def delayed(tmp_path_factory):
    """A Keras model with a stride and a look-ahead, and its conversion for streaming."""
    model = delayed_model()
    return model, convert_streaming(model, tmp_path_factory.mktemp("delayed"))


@pytest.fixture(scope="session")
def translation(tmp_path_factory):
    """A masked Keras translator with attention, and its conversion with --decoder."""
    model = translator(cell="GRU", attend=dot, masked=True)
    return model, convert(model, tmp_path_factory.mktemp("translation"), decoder="target")


@pytest.fixture
def translated(translation, tmp_path):
    """The path of a copy of that ONNX model, with copies of its other files, which the test may damage."""
    return shutil.copytree(translation[1].path.parent, tmp_path / "copy") / "model.onnx"


@pytest.fixture
def without_gpu(monkeypatch):
    """Behave the same on a machine that has a GPU."""
    monkeypatch.setattr(gpu, "has_gpu", lambda: False)


@pytest.fixture(scope="session")
def keras_files(tmp_path_factory):
    """A small model with the layers "gru" and "dense", saved by each Keras. The keys are ".h5" and ".keras"."""
    folder = tmp_path_factory.mktemp("keras_files")
    models = [chain(k.layers.GRU(4, name="gru"), k.layers.Dense(2, name="dense")) for k in (tf_keras, keras)]
    return {path.suffix: path for path in (saved(model, folder) for model in models)}


@pytest.fixture
def h5(keras_files, tmp_path):
    """A copy of the HDF5 file of `keras_files`, which the test may damage."""
    return shutil.copyfile(keras_files[".h5"], tmp_path / "source.h5")


@pytest.fixture(scope="session")
def cell_sources(tmp_path_factory):
    """By name: the source, its options, and what its own framework computes from SEQUENCES."""
    made = {}
    for name, layer in KERAS_SOURCES.items():
        model = chain(layer())
        made[name] = (model, SourceOptions(), model(SEQUENCES).numpy())
    for name, build in ({name: dynamic(cell) for name, cell in TF1_SOURCES.items()} | {"clip": clipped_block}).items():
        has_graph = name != "projection"
        prefix, _, y = save_checkpoint(tmp_path_factory.mktemp(name), build, meta=has_graph)
        made[name] = (prefix, SourceOptions(outputs=["y"] * has_graph), y)
    return made
