"""The two directions of a bidirectional node are joined with at most one copy."""

import keras
import pytest
from tf_keras import layers

from tests.helpers.arrays import every_mask, values
from tests.helpers.conversion import assert_converts
from tests.helpers.keras_models import chain, sequences


@pytest.mark.slow
def test_directions_are_joined_by_one_copy_and_ids_are_transposed(tmp_path):
    both = [keras.layers.Bidirectional(sequences(keras.layers.LSTM, width)) for width in (4, 3)]
    converted = assert_converts(
        chain(keras.layers.Embedding(9, 5), *both, shape=(None,), dtype="int32"), tmp_path, every_mask(3, 9) - 2
    )
    assert converted.ops == ["Transpose", "Gather", *["LSTM", "Transpose", "Reshape"] * 2]
    shape = converted.graph.output[0].type.tensor_type.shape
    assert [size.dim_param or size.dim_value for size in shape.dim] == ["batch", "time", 6]


@pytest.mark.slow
def test_fixed_sizes_join_directions_without_a_copy(tmp_path):
    model = chain(layers.Bidirectional(sequences(layers.LSTM, 4)), layers.GRU(2))
    assert "Transpose" not in assert_converts(model, tmp_path, values(1, 6, 3), shape={"x": [1, 6, 3]}).ops
