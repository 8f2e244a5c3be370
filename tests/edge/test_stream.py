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
from tests.helpers.streams import centred_denoiser, convert_streaming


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


def test_a_flush_gives_what_is_delayed_and_starts_again(delayed):
    model, converted = delayed
    stream, x = onnx_rnn.Stream(converted.path), values(2, 9, 3)
    for _ in range(2):
        pieces = [result["upper"] for result in (stream(x[:, :3]), stream(x[:, 3:]), stream.flush())]
        assert [piece.shape[1] for piece in pieces] == [0, 3, 1]
        assert_close(np.concatenate(pieces, axis=1), model(x))
    assert stream.flush() == {}
    stream(x)
    with pytest.raises(ValueError, match="All rows share"):
        stream.reset([0])


def test_a_model_that_goes_step_for_step_has_nothing_to_flush(speech):
    stream = onnx_rnn.Stream(speech[1])
    stream(values(2, 9, 3))
    assert json.loads(stream.session.get_modelmeta().custom_metadata_map["onnx_rnn"])["version"] == 1
    assert (stream.flush(), stream.state) == ({}, {})


@pytest.mark.slow
def test_the_cpp_example_streams_a_recording(tmp_path):
    if not (root := os.environ.get("ONNXRUNTIME")):
        skip_outside_ci("needs g++, and ONNX Runtime's headers and library under ONNXRUNTIME")
    flags = [f"-I{root}/include", f"-L{root}/lib", f"-Wl,-rpath,{root}/lib", "-lonnxruntime"]
    subprocess.run(
        ["g++", "-std=c++17", "-Wall", "-Werror", ROOT / "examples/stream.cpp", *flags], cwd=tmp_path, check=True
    )
    model, samples = centred_denoiser(), (values(200) * 8000).astype("<i2")
    path = convert_streaming(model, tmp_path).path
    for size in ("7", "50"):  # the second leaves the flush no samples
        printed = subprocess.check_output([tmp_path / "a.out", path, size], input=samples.tobytes())
        assert_close(np.array(printed.split(), np.float32), model(samples[None] / 32768)[0])
