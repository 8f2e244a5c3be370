"""Slices and indexing are written in their simplest form."""

import onnx
import pytest

from tests.helpers.passes import tidied


@pytest.mark.parametrize(("axis", "is_last"), [(1, True), (3, False)])
def test_the_last_position_needs_no_length(tmp_path, axis, is_last):
    body = "w = Unsqueeze(x, wide) s = Shape(w) n = Gather(s, axis) i = Sub(n, one) y = Gather<axis=1>(w, i)"
    tidy = tidied(tmp_path, body, {"wide": [3], "axis": axis, "one": 1})
    assert "Shape" not in tidy and (index_in(tmp_path / "after.onnx") == -1) == is_last


def index_in(path):
    graph = onnx.load(path).graph
    return next(onnx.numpy_helper.to_array(t) for t in graph.initializer if t.name == graph.node[-1].input[1])
