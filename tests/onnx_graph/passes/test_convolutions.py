"""A Keras convolution becomes one Conv node, padding and dilation included."""

import pytest
from tf_keras import layers

from tests.helpers.arrays import values
from tests.helpers.conversion import assert_converts
from tests.helpers.keras_models import chain


def test_a_causal_convolution_with_batch_norm_is_one_node(tmp_path):
    front = [layers.Conv1D(4, 3, padding="causal", dilation_rate=2), layers.BatchNormalization(), layers.ReLU()]
    converted = assert_converts(chain(*front, layers.LSTM(5)), tmp_path, values(2, 9, 3))
    assert converted.ops == ["Transpose", "Conv", "Relu", "Transpose", "LSTM", "Squeeze"]


@pytest.mark.parametrize("padding", ["same", "valid"])
@pytest.mark.slow
def test_an_image_convolution_keeps_its_dilation_over_a_free_width(tmp_path, padding):
    model = chain(layers.Conv2D(2, (2, 3), padding=padding, dilation_rate=(3, 2)), shape=(None, 9, 1))
    found = assert_converts(model, tmp_path, values(2, 11, 9, 1)).ops
    assert found.count("Conv") == 1 and len(found) <= 3
