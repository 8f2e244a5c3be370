"""Choosing the outputs of a graph that does not name them."""

import pytest

from onnx_rnn import RefusedError
from tests.helpers.conversion import convert
from tests.helpers.graphs import save_trained


def test_ambiguous_outputs_are_listed(tmp_path):
    save_trained(tmp_path / "model", ["first", "second"])
    with pytest.raises(RefusedError, match=r"--outputs.*second"):
        convert(tmp_path / "model.meta", tmp_path)
