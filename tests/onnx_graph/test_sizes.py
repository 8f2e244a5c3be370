"""Free sizes are followed through the graph, and keep their names."""

import pytest
from tf_keras import layers

from tests.helpers.arrays import values
from tests.helpers.conversion import assert_converts
from tests.helpers.keras_models import chain, sequences
from tests.helpers.passes import tidied


@pytest.mark.slow
def test_a_repeated_vector_keeps_the_name_of_the_batch(tmp_path):
    model = chain(layers.GRU(4), layers.RepeatVector(5), sequences(layers.GRU, 2))
    shape = assert_converts(model, tmp_path, values(2, 7, 3)).graph.output[0].type.tensor_type.shape
    assert [size.dim_param or size.dim_value for size in shape.dim] == ["batch", 5, 2]


def test_a_shape_is_followed_through_being_unstacked(tmp_path):
    body = "f = Reshape(x, flat) m = MatMul(f, w) s = Shape(x) p, q, r = Split(s) widest = Max(p, p) "
    body += "t = Concat<axis=0>(widest, q, n) y = Reshape(m, t)"
    assert tidied(tmp_path, body, {"flat": [-1, 3], "w": values(3, 2), "n": [2]}) == ["MatMul"]


def test_a_free_size_is_read_once(tmp_path):
    body = "s = Shape(x) n = Gather(s, one) m = Neg(x) t = Shape(m) k = Gather(t, one) "
    body += "sum = Add(n, k) f = Cast<to=1>(sum) y = Mul(m, f)"
    assert tidied(tmp_path, body, {"one": 1}).count("Shape") == 1
