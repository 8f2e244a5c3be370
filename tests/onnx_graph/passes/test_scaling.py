"""A constant scale and shift are folded into a Dense layer, unless that would lose precision."""

import numpy as np
import pytest

from tests.helpers.arrays import values
from tests.helpers.passes import tidied


@pytest.mark.parametrize(("mean", "expected"), [(1, ["MatMul", "Add"]), (1000, ["Mul", "Add", "MatMul"])])
def test_a_large_shift_is_not_folded(tmp_path, mean, expected):
    constants = {"scale": values(3), "shift": np.float32([mean, 0.5, 1]), "w": values(3, 2)}
    assert tidied(tmp_path, "s = Mul(x, scale) t = Add(s, shift) y = MatMul(t, w)", constants) == expected
