"""The meaning of an ONNX file's inputs follows from how the graph uses them."""

import onnx
import pytest

from onnx_rnn import InputSpec
from onnx_rnn.edge.feeds import plain_feed
from onnx_rnn.onnx_file.file import OnnxFile
from onnx_rnn.onnx_file.inputs import input_specs


@pytest.fixture
def opened(tmp_path):
    def open_text(text):
        onnx.save(onnx.parser.parse_model(f"<ir_version: 8> g {text}"), tmp_path / "m.onnx")
        return OnnxFile(tmp_path / "m.onnx")

    return open_text


def test_a_recurrent_node_shows_its_axes_its_lengths_and_its_state(opened):
    file = opened("(float[n, m, 3] x, int32[m] count, float[1, m, 4] h) => (float y) { y = GRU(x, W, R, B, count, h) }")
    assert input_specs(file) == [
        InputSpec("x", "float32", ("n", "m", 3), "values", 1, 0),
        InputSpec("count", "int32", ("m",), "lengths", 0, None),
        InputSpec("h", "float32", (1, "m", 4), "values", 1, None),
    ]
    feed = plain_feed(file, {})
    assert (feed["x"].shape, feed["count"].tolist(), feed["h"].shape) == ((100, 1, 3), [100], (1, 1, 4))


def test_ids_have_the_size_of_their_table_and_their_padding(opened):
    file = opened(
        """(int32[?, ?] ids) => (float y, bool pad) <float[3, 1] table = {1, 2, 3}, int64 two = {2}> {
            wide = Cast<to = 7>(ids)
            same = Identity(table)
            y = Gather(same, wide)
            pad = Equal(wide, two)
        }"""
    )
    assert input_specs(file) == [InputSpec("ids", "int32", ("ids_axis0", "ids_axis1"), "ids", 0, 1, 3, 2.0)]


def test_axes_go_by_their_names_and_a_streams_state_has_no_time(opened):
    file = opened(
        """(float[batch, 5, time] x, float[batch, 4] h_in) => (float y, float h_out) {
            y = Relu(x)
            h_out = Relu(h_in)
        }"""
    )
    assert [(spec.batch_axis, spec.time_axis) for spec in input_specs(file)] == [(0, 2), (0, None)]
