"""Only regular files are read."""

import os

import pytest

import onnx_rnn
from onnx_rnn import RefusedError
from onnx_rnn.gate.probes.arrays import read_arrays
from tests.helpers.internals import read_source


def test_a_pipe_is_refused_and_not_waited_on(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for reader in (read_source, read_arrays, lambda path: onnx_rnn.batch(path, tmp_path / "out")):
        with pytest.raises(RefusedError, match="not a regular file"):
            reader(tmp_path / "pipe")
