"""`Stream` and the deployment examples, against Keras on the whole sequence."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

import onnx_rnn
from tests.helpers.arrays import assert_close, values
from tests.helpers.paths import ROOT
from tests.helpers.skipping import skip_outside_ci


def test_a_stream_resets_single_rows_and_survives_a_bad_chunk(speech):
    model, path, _ = speech
    stream, x = onnx_rnn.Stream(path), values(2, 9, 3)
    stream(x[:, :4])
    for bad in (x[:1], x[:, :0], x[0]):
        with pytest.raises(ValueError):
            stream(bad)
    stream.reset([1])
    (y,) = stream(np.stack([x[0, 4:], x[1, :5]])).values()
    assert_close(y, [model(x)[0, 4:], model(x)[1, :5]])


@pytest.mark.parametrize("command", [[sys.executable, "stream.py"], ["node", "stream.cjs"]], ids=["python", "node"])
def test_the_examples_need_no_onnx_rnn(command, speech, tmp_path):
    if command[0] == "node" and not (shutil.which("node") and os.environ.get("NODE_PATH")):
        skip_outside_ci("needs Node, and onnxruntime-web under NODE_PATH")
    model, path, _ = speech
    x = values(1, 9, 3)
    (tmp_path / "frames.json").write_text(json.dumps(x[0].tolist()))
    printed = subprocess.check_output([*command, path, tmp_path / "frames.json"], cwd=ROOT / "examples", text=True)
    assert_close([json.loads(line) for line in printed.splitlines()], model(x)[0])
