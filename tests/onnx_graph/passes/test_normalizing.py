"""Layer normalization between recurrent layers needs no transpose."""

import keras
import pytest
import tf_keras

from tests.helpers.arrays import values
from tests.helpers.conversion import assert_converts
from tests.helpers.keras_models import chain, sequences


@pytest.mark.parametrize(("generation", "opset"), [(keras, 17), (tf_keras, 14), (tf_keras, 18)])
@pytest.mark.slow
def test_a_stack_stays_time_major_through_layer_norm(tmp_path, generation, opset):
    kinds, x = generation.layers, values(2, 7, 3)
    model = chain(sequences(kinds.GRU, 4), kinds.LayerNormalization(), kinds.LSTM(2))
    converted = assert_converts(model, tmp_path, x, opset=opset)
    assert converted.ops.count("Transpose") == 1 and not {"Shape", "Reshape"} & set(converted.ops)
