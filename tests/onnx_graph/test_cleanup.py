"""The passes together leave a graph as short as one built by hand."""

import numpy as np
from tf_keras import layers

from tests.helpers.arrays import values
from tests.helpers.conversion import assert_converts
from tests.helpers.keras_models import chain, sequences


def test_fixed_sizes_leave_no_shape_arithmetic_and_no_transpose(tmp_path):
    model = chain(layers.Masking(), sequences(layers.GRU, 4), layers.TimeDistributed(layers.Dense(2)))
    found = assert_converts(
        model, tmp_path, values(1, 6, 3) * np.float32([0, 1, 1, 0, 1, 0])[:, None], shape={"x": [1, 6, 3]}
    ).ops
    assert not {"Shape", "Range", "Transpose"} & set(found)
