"""Transposes between recurrent layers are removed, where the ops between them allow it."""

import pytest
from tf_keras import layers

from tests.helpers.arrays import values
from tests.helpers.conversion import assert_converts
from tests.helpers.keras_models import chain, sequences
from tests.helpers.passes import tidied


@pytest.mark.slow
def test_a_stack_stays_time_major_through_dense_and_batch_norm(tmp_path):
    between = [layers.BatchNormalization(), layers.Dense(6), layers.BatchNormalization(), layers.ReLU()]
    model = chain(sequences(layers.LSTM, 5), *between, layers.GRU(4))
    converted = assert_converts(model, tmp_path, values(2, 7, 3))
    assert converted.ops == ["Transpose", "LSTM", "Squeeze", "MatMul", "Add", "Relu", "GRU", "Squeeze"]


@pytest.mark.parametrize(("axis", "expected"), [(2, ["Softmax"]), (0, ["Transpose", "Softmax", "Transpose"])])
def test_transposes_cancel_only_around_ops_that_keep_steps_apart(tmp_path, axis, expected):
    body = f"t = Transpose<perm=[1,0,2]>(x) s = Softmax<axis={axis}>(t) y = Transpose<perm=[1,0,2]>(s)"
    assert tidied(tmp_path, body, {}) == expected
