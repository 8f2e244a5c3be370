"""Probes fit another exporter's inputs, whichever axis is time and wherever the inputs are used."""

import pytest

from onnx_rnn.gate.onnx_runner import runnable_specs
from onnx_rnn.onnx_file.file import OnnxFile
from tests.helpers.onnx_loops import STEP, by_hand, loop, scan


def specs_of(folder, nodes, inputs):
    return {spec.name: spec for spec in runnable_specs(OnnxFile(by_hand(folder / "old.onnx", nodes, inputs=inputs)))}


@pytest.mark.parametrize(
    ("nodes", "axes"),
    [
        (loop(), (1, 0)),
        (loop().replace("Gather (x", "Gather <axis = 1> (x"), (0, 1)),
        ("z = Transpose <perm = [1, 0, 2]> (x)" + loop().replace("Gather (x", "Gather (z"), (0, 1)),
        (scan(), (1, 0)),
        (scan(", scan_input_axes = [-2]"), (0, 1)),
    ],
)
def test_batch_and_time_are_where_the_loop_reads_them(nodes, axes, tmp_path):
    spec = specs_of(tmp_path, nodes, "float[3, 3, 3] x")["x"]
    assert (spec.batch_axis, spec.time_axis) == axes


def test_a_state_has_no_time_and_an_unread_mask_goes_by_its_names(tmp_path):
    specs = specs_of(tmp_path, loop(start="given"), "float[T, B, 3] x, float[rows, 4] given, bool[T, B] mask")
    assert specs["given"].time_axis is None
    assert [spec.shape for spec in specs.values()] == [("T", "batch", 3), ("batch", 4), ("T", "batch")]


def test_ids_padding_and_lengths_are_found_inside_a_loop(tmp_path):
    step = f"id = Gather (ids, t) row = Gather (r, id) is_pad = Equal (id, one) real = Less (t, n) {STEP}"
    specs = specs_of(tmp_path, loop(step=step), "float[T, B, 3] x, int64[T, B] ids, int64[B, 1] n")
    assert (specs["ids"].limit, specs["ids"].pad, specs["n"].role) == (4, 1, "lengths")
