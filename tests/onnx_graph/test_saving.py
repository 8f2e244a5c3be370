"""Weights that are too large for one ONNX file go to a second file."""

import tf_keras

import onnx_rnn
from onnx_rnn.onnx_graph import saving as export
from tests.helpers.conversion import convert
from tests.helpers.keras_models import chain


def test_large_weights_go_to_external_data_that_moves_with_the_model(tmp_path, monkeypatch):
    monkeypatch.setattr(export, "EXTERNAL_DATA_BYTES", 1000)
    model = chain(tf_keras.layers.LSTM(40))
    conversion = convert(model, tmp_path / "first")
    (data,) = (tmp_path / "first").glob("model.onnx.*.data")
    assert data.stat().st_size >= 4 * 40 * 160 > conversion.path.stat().st_size
    conversion.assert_matches(model)
    assert onnx_rnn.verify((tmp_path / "first").rename(tmp_path / "moved") / "model.onnx").passed
