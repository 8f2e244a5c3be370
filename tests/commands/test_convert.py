"""The flags of `convert`: references, data, providers, and flags that do not fit the source."""

from dataclasses import replace

import numpy as np
import pytest

import onnx_rnn
from onnx_rnn.gate.reference import reference_path
from tests.helpers.commands import assert_refused, cli_json
from tests.helpers.keras_models import edit_architecture, with_settings
from tests.helpers.paths import CLASSIFIER, KERAS1_GRU
from tests.helpers.samples import NOT_INSTALLED, converted_sample, edit_reference


def test_convert_keeps_the_name_free_if_a_provider_is_missing(tmp_path):
    status, _ = cli_json("convert", KERAS1_GRU, "-o", tmp_path / "m.onnx", "--provider", NOT_INSTALLED)
    assert status == 3
    assert [path.name for path in tmp_path.glob("*.onnx")] == ["m.unverified.onnx"]


@pytest.mark.slow
def test_convert_must_match_a_given_reference_too(tmp_path):
    given, model = converted_sample("classifier", tmp_path), tmp_path / "new.onnx"
    words = ["convert", CLASSIFIER, "-o", model, "--reference", reference_path(given), "--require-gpu-reference"]
    assert cli_json(*words)[0] == 3
    edit_reference(given, lambda p: replace(p, outputs={"label": p.outputs["label"] + 0.1}), evidence="gpu-original")
    assert cli_json(*words)[0] == 1 and not model.exists()
    assert cli_json("verify", tmp_path / "new.unverified.onnx")[0] == 1
    edit_reference(given, lambda p: replace(p, outputs={"label": p.outputs["label"] - 0.1}))
    status, document = cli_json(*words)
    assert (status, document["conversion"]["report"]["evidence"]) == (0, "gpu-original")


def test_the_users_data_is_compared_and_mentioned(tmp_path):
    np.save(tmp_path / "ids.npy", np.array([[0, 0, 7, 99]]))
    conversion = onnx_rnn.convert(KERAS1_GRU, tmp_path / "model.onnx", data=tmp_path / "ids.npy")
    assert any("--data" in note.text for note in conversion.notes)
    with np.load(conversion.reference_path) as arrays:
        assert any(arrays[name].tolist() == [[0, 0, 7, 99]] for name in arrays)


@pytest.mark.slow
def test_the_summary_says_how_a_table_was_read(tmp_path):
    (tmp_path / "ids.csv").write_text("a,b,c\n1,2,3\n3,2,1\n")
    result = onnx_rnn.convert(CLASSIFIER, tmp_path / "m.onnx", data=tmp_path / "ids.csv")
    assert any("read as 2 rows of 3 numbers" in note.text for note in result.notes)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--outputs", "gur"], "gru"),
        (["--shape", "x=1,3"], "axes"),
        (["--shape", "x=1,time,9"], "--shape"),
        (["--keras-version", "3.10.0"], "from Keras 2"),
        (["--keras-version", "latest"], "not a version"),
        (["--signature", "serve"], "does not apply"),
        (["--opset", "9"], "--opset cannot be 9"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_a_flag_that_does_not_fit_the_source_is_refused(h5, flags, words):
    assert_refused(h5, words, *flags)


def test_require_canonical_refuses_a_loop(h5):
    assert_refused(edit_architecture(h5, with_settings(activation="selu")), "selu", "--require-canonical")
