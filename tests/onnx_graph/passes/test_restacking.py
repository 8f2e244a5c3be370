"""A sequence that is split into steps and stacked again is left whole."""

import pytest

from tests.helpers.passes import tidied


@pytest.mark.parametrize(
    ("steps", "axis", "is_whole"), [("p, q, r", 1, True), ("p, q, r", 2, True), ("q, p, r", 1, False)]
)
def test_steps_that_are_stacked_in_order_were_never_apart(tmp_path, steps, axis, is_whole):
    body = f"t = Reshape(x, by_step) p, q, r = Split<axis=1>(t) y = Concat<axis={axis}>({steps})"
    assert ("Split" not in tidied(tmp_path, body, {"by_step": [-1, 3, 1]})) == is_whole
