"""`rewrite` turns the weights of cuDNN layers into weights that standard layers load."""

import keras
import numpy as np
import pytest
import tf_keras
from tf_keras.src.layers import CuDNNGRU, CuDNNLSTM

import onnx_rnn
from onnx_rnn import RefusedError
from tests.helpers.arrays import SEQUENCES
from tests.helpers.keras_models import chain

L = tf_keras.layers


def test_weights_alone_load_into_standard_layers(tmp_path):
    chain(CuDNNLSTM(4, return_sequences=True), L.Bidirectional(CuDNNGRU(5)), L.Dense(2)).save_weights(
        tmp_path / "gpu.h5"
    )
    assert onnx_rnn.rewrite(tmp_path / "gpu.h5", tmp_path / "cpu.h5").target == "weights"
    outputs = []
    for framework, name in ((tf_keras, "gpu.h5"), (keras, "cpu.h5")):  # only tf-keras converts as it loads
        layers = framework.layers
        model = chain(layers.LSTM(4, return_sequences=True), layers.Bidirectional(layers.GRU(5)), layers.Dense(2))
        model.load_weights(tmp_path / name)
        outputs.append(model(SEQUENCES))
    np.testing.assert_allclose(*outputs, 1e-4, 1e-5)
    with pytest.raises(RefusedError, match="holds no cuDNN"):
        onnx_rnn.rewrite(tmp_path / "cpu.h5", tmp_path / "again.h5")
