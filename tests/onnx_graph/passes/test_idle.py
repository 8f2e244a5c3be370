"""Nodes that change nothing are removed, and similar ones that do change something stay."""

import pytest

from tests.helpers.passes import tidied


@pytest.mark.parametrize(("start", "step", "is_idle"), [(0, 1, True), (0, 2, False), (1, 1, False)])
def test_taking_every_step_in_order_is_dropped(tmp_path, start, step, is_idle):
    body = "s = Shape(x) n = Gather(s, one) r = Range(start, n, step) g = Gather<axis=1>(x, r) y = Neg(g)"
    assert (tidied(tmp_path, body, {"one": 1, "start": start, "step": step}) == ["Neg"]) == is_idle


def test_adding_zeros_stays_where_it_broadcasts(tmp_path):
    body = "m = ReduceMax<axes=[1]>(x) s = Shape(x) z = ConstantOfShape(s) wide = Add(m, z) y = Add(wide, z)"
    assert tidied(tmp_path, body, {}).count("Add") == 1
