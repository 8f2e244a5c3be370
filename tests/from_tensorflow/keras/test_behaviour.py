"""A model computes what the Keras version that saved it computed."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.helpers.arrays import assert_all_close, padded_sequences
from tests.helpers.commands import said
from tests.helpers.conversion import convert
from tests.helpers.keras_models import chain, saved, sequences
from tests.helpers.onnx_files import run_onnx


@pytest.mark.slow
def test_keras_version_decides_whether_a_mask_gets_past_a_layer(tmp_path):
    layers = keras.layers
    first, second = sequences(layers.GRU, 4), layers.LSTM(2)
    source, x = saved(chain(layers.Masking(), first, second), tmp_path), padded_sequences()
    mask = tf.constant(x.any(axis=2))
    hidden = np.asarray(first(x, mask=mask))

    dropping = convert(source, tmp_path, keras_version="3.16.0")
    assert_all_close(run_onnx(dropping.path, x), [np.asarray(second(hidden))])
    assert "does not pass a mask on" in said(dropping, "warning")
    passing = convert(source, tmp_path, keras_version="3.15.0")
    assert_all_close(run_onnx(passing.path, x), [np.asarray(second(hidden, mask=mask))])
