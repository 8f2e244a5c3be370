"""What `weights` reads, writes and refuses."""

import json

import numpy as np
import pytest

import onnx_rnn
from onnx_rnn import RefusedError
from tests.helpers.commands import cli, cli_json
from tests.helpers.exported_weights import TF1_SOURCES, assert_same_arrays
from tests.helpers.graphs import dynamic, save_checkpoint
from tests.helpers.paths import CASES, CLASSIFIER, KERAS1_GRU


@pytest.mark.slow
def test_an_onnx_file_gives_its_sources_weights(tmp_path):
    source = CLASSIFIER
    converted = onnx_rnn.convert(source, tmp_path / "model.onnx").path
    assert_same_arrays(onnx_rnn.weights(converted).layers, onnx_rnn.weights(source).layers)


def test_the_command_writes_a_described_file(tmp_path):
    words = ("weights", CLASSIFIER, "--layout", "keras", "--layer", "summary")
    (shown,) = cli_json(*words, "-o", tmp_path / "w")[1]["weights"]["layers"]
    file = np.load(tmp_path / "w")
    manifest = json.loads(str(file["manifest"]))
    assert (manifest["version"], manifest["layers"]) == (1, [shown])
    assert shown["arguments"]["reset_after"] is True
    assert file["summary/forward/bias"].shape == (2, 30)


@pytest.mark.parametrize(
    ("source", "words", "message"),
    [
        (KERAS1_GRU, ["--layout", "pytorch"], "resets before"),
        (KERAS1_GRU, ["--layer", "lstm"], "It has gru"),
        (KERAS1_GRU, ["--forget-bias", "1"], "for weights alone"),
        (CASES / "graphs" / "update_gate_cell", [], "No LSTM, GRU or simple RNN"),
    ],
)
def test_a_refusal_leaves_the_old_file(tmp_path, source, words, message):
    (tmp_path / "w.npz").write_text("old")
    result = cli("weights", source, "-o", tmp_path / "w.npz", *words)
    assert (result.exit_code, (tmp_path / "w.npz").read_text()) == (2, "old")
    assert message in result.output


def test_the_source_is_never_written_over(tmp_path):
    prefix, _, _ = save_checkpoint(tmp_path, dynamic(TF1_SOURCES["tf1_gru"]), meta=False)
    for source in (prefix, tmp_path, f"{prefix}.data-00000-of-00001"):
        with pytest.raises(RefusedError, match="would replace"):
            onnx_rnn.weights(source, f"{prefix}.index")
