"""`Stream` and the deployment examples, against Keras on the whole sequence."""

import copy
import json
import os
import shutil
import subprocess
import sys
from unittest.mock import Mock

import numpy as np
import onnx
import pytest

import onnx_rnn
from tests.helpers.arrays import assert_close, values
from tests.helpers.onnx_files import open_session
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


def frames(stream, x):
    """Feed `x` a step at a time, and join the first outputs only afterwards."""
    return np.concatenate([next(iter(stream(step).values())) for step in np.split(x, x.shape[1], axis=1)], axis=1)


def test_a_steady_stream_is_bound_and_never_changes_what_the_caller_holds(speech):
    session, x = Mock(wraps=open_session(speech[1])), values(2, 70, 3)
    stream, (expected,) = onnx_rnn.Stream(session), onnx_rnn.Stream(speech[1])(x).values()
    assert_close(frames(stream, x[:, :11].astype(np.float64)), expected[:, :11])
    assert (session.run.call_count, session.run_with_iobinding.call_count) == (8, 3)
    saved = stream.state
    assert_close(frames(stream, x[:, 11:23]), expected[:, 11:23])
    fork = copy.copy(stream)
    assert_close(frames(stream, x[:, 23:34]), expected[:, 23:34])
    with pytest.raises(ValueError, match="another batch size"):
        stream(x[:1, :1])
    assert_close(frames(stream, x[:, 34:45]), expected[:, 34:45])
    assert_close(*stream(x[:, 45:50]).values(), expected[:, 45:50])
    assert_close(frames(stream, x[:, 50:]), expected[:, 50:])
    assert_close(frames(fork, x[:, 23:]), expected[:, 23:])
    stream.state = saved
    assert_close(frames(stream, x[:, 11:22]), expected[:, 11:22])
    stream.reset([1])
    assert_close(frames(stream, np.stack([x[0, 22:32], x[1, :10]])), [expected[0, 22:32], expected[1, :10]])
    for array in stream.state.values():
        array[...] = 0
    assert_close(frames(stream, x[:, :3]), expected[:, :3])


def test_a_bound_run_that_fails_keeps_the_state(tmp_path):
    text = """<ir_version: 8, opset_import: ["": 17]>
        g (int64[batch, time] x, int64[batch, 1] sum_in) => (int64[batch, time] y, int64[batch, 1] sum_out)
        <int64[3] table = {10, 20, 30}> {sum_out = Add(sum_in, x) found = Gather(table, x) y = Add(found, sum_out)}"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "m.onnx")
    stream = onnx_rnn.Stream(tmp_path / "m.onnx")
    assert frames(stream, np.ones((1, 10), np.int64)).tolist() == [list(range(21, 31))]
    with pytest.raises(RuntimeError, match="out of data bounds"):
        stream(np.array([[7]]))
    assert stream(np.array([[2]]))["y"].tolist() == [[42]]


def test_outputs_whose_length_varies_are_not_bound(delayed):
    model, converted = delayed
    stream, x = onnx_rnn.Stream(converted.path), values(2, 25, 3)
    assert_close(np.concatenate([frames(stream, x), stream.flush()["upper"]], axis=1), model(x))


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


def test_inputs_that_stream_must_have_as_many_steps_as_each_other(tmp_path):
    text = """<ir_version: 8, opset_import: ["": 17]>
        g (float[batch, time] a, float[batch, time] b, float[1] s_in) => (float[batch, time] y, float[1] s_out)
        {s_out = Neg(s_in) y = Add(a, b)}"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "m.onnx")
    stream = onnx_rnn.Stream(tmp_path / "m.onnx")
    assert stream({"a": [[1, 2]], "b": [[3, 4]]})["y"].tolist() == [[4, 6]]
    with pytest.raises(ValueError, match="'b' has 1, not 2"):
        stream({"a": [[1, 2]], "b": [[3]]})
