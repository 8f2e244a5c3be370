"""A changed TensorFlow or Keras stops the conversion, and does not give a model that is wrong and verified."""

import importlib

import keras
import pytest
import tf_keras

import onnx_rnn
from tests.helpers.keras_models import chain, saved
from tests.helpers.paths import RELU_RNN


@pytest.mark.parametrize(
    ("package", "installed", "writer"),
    [
        ("keras", "3.15.1", keras),
        ("keras", "3.160.0", keras),
        ("tf-keras", "2.21.0", tf_keras),
        ("tensorflow", "2.23.0", tf_keras),
    ],
)
def test_an_untested_release_is_refused(tmp_path, monkeypatch, package, installed, writer):
    source = saved(chain(writer.layers.GRU(4)), tmp_path)
    monkeypatch.setattr(importlib.import_module(package.replace("-", "_")), "__version__", installed)
    with pytest.raises(onnx_rnn.RefusedError, match=f'{package} {installed} is installed.*pip install "{package}>='):
        onnx_rnn.convert(source, tmp_path / "m.onnx")
    assert not list(tmp_path.glob("*.onnx"))


def test_an_untested_tensorflow_is_refused_for_a_graph_too(tmp_path, monkeypatch):
    monkeypatch.setattr("tensorflow.__version__", "2.23.0")
    with pytest.raises(onnx_rnn.RefusedError, match=r"tensorflow 2\.23\.0 is installed"):
        onnx_rnn.convert(RELU_RNN, tmp_path / "m.onnx")


@pytest.mark.parametrize(("package", "attribute"), [(keras, "use_cudnn"), (tf_keras, "_could_use_gpu_kernel")])
def test_a_renamed_internal_is_reported_as_our_bug(tmp_path, package, attribute):
    model = chain(package.layers.LSTM(4))
    del vars(model.layers[-1])[attribute]
    with pytest.raises(onnx_rnn.OnnxRnnError, match=f"'{attribute}'.*no such attribute") as caught:
        onnx_rnn.convert(model, tmp_path / "m.onnx")
    assert caught.value.exit_status == 4
