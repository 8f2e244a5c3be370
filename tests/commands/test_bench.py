"""What `bench` reports and refuses."""

import json

import onnx
import pytest

import onnx_rnn
from onnx_rnn.edge.feeds import in_mid_stream, plain_feed
from onnx_rnn.onnx_file.file import OnnxFile
from onnx_rnn.onnx_file.runtimes.runtime import Runtime
from tests.helpers.commands import cli
from tests.helpers.wide_model import WIDE_FEATURES, write_wide_model


def test_bench_reports_each_thread_count(tmp_path):
    words = ("--threads", "1,2", "--shape", f"x=5,3,{WIDE_FEATURES}", "--seconds", "0.05", "--json")
    found = json.loads(cli("bench", write_wide_model(tmp_path), *words).stdout)["benchmark"]
    assert found["shapes"] == {"x": [5, 3, WIDE_FEATURES]}
    assert [(timing["provider"], timing["threads"]) for timing in found["timings"]] == [("cpu", 1), ("cpu", 2)]
    for timing in found["timings"]:
        assert 0 < timing["median_seconds"] <= timing["p90_seconds"] <= timing["p99_seconds"]
        assert timing["load_seconds"] > 0 and timing["rows_per_second"] > 0 and timing["runs"] >= 5
        assert timing["real_time_factor"] is None


@pytest.mark.parametrize(("shape", "steps"), [(None, 1), ({"x": [2, 7, 3]}, 7)])
def test_a_stream_is_timed_on_one_frame_unless_told_otherwise(speech, shape, steps):
    result = onnx_rnn.bench(speech[1], shape=shape, rate=50, seconds=0.01)
    (timing,) = result.timings
    assert result.shapes["x"][1] == steps
    assert timing.real_time_factor == pytest.approx(timing.median_seconds / (steps * 0.02))


@pytest.mark.slow
def test_a_stream_with_a_stride_is_timed_on_one_hop_that_gives_a_step(delayed):
    file = OnnxFile(delayed[1].path)
    done = cli("bench", file.path, "--rate", 16000, "--seconds", 0.01)
    assert done.exit_code == 0 and "x [1, 2, 3]" in done.output and "factor" in done.output
    runtime, first = Runtime(), plain_feed(file, {})
    feeds = first, in_mid_stream(file, first, runtime)
    assert [runtime.load(file).run(feed)["upper"].shape[1] for feed in feeds] == [0, 1]


def test_a_model_with_no_time_axis_has_no_real_time_factor(tmp_path):
    text = '<ir_version: 8, opset_import: ["": 17]> g (float[batch] x) => (float[batch] y) {y = Relu(x)}'
    onnx.save(onnx.parser.parse_model(text), tmp_path / "m.onnx")
    with pytest.raises(onnx_rnn.RefusedError, match="Leave out --rate"):
        onnx_rnn.bench(tmp_path / "m.onnx", rate=100)


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["--threads", "0"], 2, "--threads"),
        (["--threads", "two"], 2, "--threads"),
        (["--shape", "y=1"], 2, "The inputs are: x"),
        (["--shape", "x=5,1,7"], 2, "free sizes"),
        (["--seconds", "nan"], 2, "--seconds"),
        (["--rate", "0"], 2, "--rate"),
        (["--provider", "abacus"], 2, "no provider"),
        (["--provider", "migraphx"], 3, "not installed"),
    ],
)
def test_bench_refuses_what_it_cannot_time(tmp_path, words, status, message):
    done = cli("bench", write_wide_model(tmp_path), *words)
    assert done.exit_code == status and message in done.output
