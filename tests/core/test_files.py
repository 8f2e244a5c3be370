"""Only regular files are read or replaced, and no scratch files are left behind."""

import os
import shutil
import subprocess
import sys
import time

import pytest

import onnx_rnn
from onnx_rnn import RefusedError
from onnx_rnn.core import files
from onnx_rnn.gate.probes.arrays import read_arrays
from tests.helpers.commands import cli
from tests.helpers.internals import read_source
from tests.helpers.paths import CLASSIFIER, RELU_RNN


def test_a_pipe_is_refused_and_not_waited_on(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for reader in (read_source, read_arrays, lambda path: onnx_rnn.batch(path, tmp_path / "out")):
        with pytest.raises(RefusedError, match="not a regular file"):
            reader(tmp_path / "pipe")


@pytest.mark.parametrize(
    "words", ["convert {} -o pipe", "convert {} --report pipe.md", "record --standalone -o pipe.py"]
)
def test_a_pipe_is_never_replaced(tmp_path, monkeypatch, words):
    monkeypatch.chdir(tmp_path)
    os.mkfifo(pipe := words.split()[-1])
    result = cli(*(word.format(RELU_RNN) for word in words.split()))
    assert result.exit_code == 2 and "not a regular file" in result.stderr
    assert [(path.name, path.is_fifo()) for path in tmp_path.iterdir()] == [(pipe, True)]


def test_a_later_run_deletes_what_a_killed_one_left_but_not_what_is_in_use(tmp_path):
    with files.staging_folder(tmp_path / "a") as in_use:
        left, new = (shutil.copytree(in_use, in_use.with_name(f"{in_use.name}-{name}")) for name in ("left", "new"))
        (left / "model.onnx").write_text("half")
        for path in (*in_use.iterdir(), *left.iterdir()):
            os.utime(path, (0, 0))
        for path in new.iterdir():
            os.utime(path, (2**33, 2**33))
        with files.atomic_file(tmp_path / "b") as staged:
            staged.write_text("done")
        assert set(tmp_path.iterdir()) == {in_use, new, tmp_path / "b"}


@pytest.mark.slow
def test_sigterm_leaves_nothing_behind(tmp_path):
    with subprocess.Popen([sys.executable, "-m", "onnx_rnn", "convert", CLASSIFIER, "-o", tmp_path]) as process:
        while process.poll() is None and not list(tmp_path.glob("*/model.onnx")):
            time.sleep(0.002)
        process.terminate()
    assert (process.returncode, list(tmp_path.iterdir())) == (143, [])
