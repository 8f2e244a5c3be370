"""A Dense layer is applied to a sequence without flattening it."""

import pytest

from tests.helpers.arrays import values
from tests.helpers.passes import tidied


@pytest.mark.parametrize(("order", "is_dense"), [([0, 1], True), ([1, 0], False)])
def test_flattening_goes_only_where_the_same_axes_come_back(tmp_path, order, is_dense):
    body = "f = Reshape(x, flat) m = MatMul(f, w) s = Shape(x) l = Gather(s, order) "
    body += "t = Concat<axis=0>(l, n) y = Reshape(m, t)"
    constants = {"flat": [-1, 3], "w": values(3, 2), "order": order, "n": [2]}
    assert (tidied(tmp_path, body, constants) == ["MatMul"]) == is_dense
