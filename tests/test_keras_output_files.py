"""Which files `convert` writes, and which it never touches."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import tf_keras
from keras_support import CASES, MODELS, assert_matches, chain, converted, run_convert

import onnx_rnn
from onnx_rnn.onnx_graph import saving as export
from onnx_rnn.recurrence import layouts

SOURCE = MODELS / "keras1_gru.h5"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_the_default_name_is_the_sources_in_the_current_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = run_convert(SOURCE, "--json")
    assert json.loads(result.stdout)["exit_status"] == result.exit_code == 0
    assert set(contents(tmp_path)) == {"keras1_gru.onnx", "keras1_gru.reference.npz"}
    assert onnx_rnn.verify("keras1_gru.onnx").passed


def test_a_failed_conversion_replaces_nothing(tmp_path, monkeypatch):
    converted(SOURCE, tmp_path)
    before = contents(tmp_path)
    monkeypatch.setitem(layouts.ONNX, "GRU", layouts.ONNX["GRU"][::-1])
    with pytest.raises(onnx_rnn.DriftError) as raised:
        converted(SOURCE, tmp_path)
    assert raised.value.conversion.path == tmp_path / "model.unverified.onnx"
    assert {name: content for name, content in contents(tmp_path).items() if "unverified" not in name} == before
    assert not onnx_rnn.verify(tmp_path / "model.unverified.onnx").passed


def test_a_users_reference_is_verified_against_and_kept(tmp_path):
    case, reference = CASES / "keras" / "k22_cudnn_stack", tmp_path / "model.reference.npz"
    shutil.copyfile(case / "samples" / "0.npz", reference)
    before = reference.read_bytes()
    assert converted(case / "model.h5", tmp_path).report.passed
    assert reference.read_bytes() == before

    with np.load(reference) as arrays:
        wrong = {name: array + 0.01 * name.startswith("out/") for name, array in arrays.items()}
    np.savez(reference, **wrong)
    assert run_convert(case / "model.h5", "-o", tmp_path / "model.onnx").exit_code == 1


def test_the_source_is_never_overwritten(tmp_path):
    source = shutil.copyfile(SOURCE, tmp_path / "model.onnx")
    assert run_convert(source, "-o", source).exit_code == 2
    assert contents(tmp_path) == {"model.onnx": SOURCE.read_bytes()}


def test_the_users_data_is_compared_and_mentioned(tmp_path):
    np.save(tmp_path / "ids.npy", np.array([[0, 0, 7, 99]]))
    conversion = onnx_rnn.convert(SOURCE, tmp_path / "model.onnx", data=tmp_path / "ids.npy")
    assert any("--data" in note.text for note in conversion.notes)
    with np.load(conversion.reference_path) as arrays:
        assert any(arrays[name].tolist() == [[0, 0, 7, 99]] for name in arrays)


def test_large_weights_go_to_external_data_that_moves_with_the_model(tmp_path, monkeypatch):
    monkeypatch.setattr(export, "EXTERNAL_DATA_BYTES", 1000)
    model = chain(tf_keras, tf_keras.layers.LSTM(40))
    conversion = converted(model, tmp_path / "first")
    (data,) = (tmp_path / "first").glob("model.onnx.*.data")
    assert data.stat().st_size >= 4 * 40 * 160 > conversion.path.stat().st_size
    assert_matches(conversion, model)
    assert onnx_rnn.verify((tmp_path / "first").rename(tmp_path / "moved") / "model.onnx").passed


def test_the_same_input_gives_the_same_bytes_under_any_hash_seed(tmp_path):
    """The other process has another hash seed, and unlike this one has built no Keras layer yet."""
    names = ["k22_cudnn_encoder_decoder/model.h5", "k224_masked_stack/model.h5", "k315_masked_merges/model.keras"]
    sources = [str(CASES / "keras" / name) for name in names]
    script = "import sys, onnx_rnn\nfor i, path in enumerate(sys.argv[1:]): onnx_rnn.convert(path, f'{i}.onnx')"
    environment = os.environ | {"PYTHONHASHSEED": "2" if os.environ.get("PYTHONHASHSEED") == "1" else "1"}
    subprocess.run([sys.executable, "-c", script, *sources], cwd=tmp_path, env=environment, check=True)
    for index, source in enumerate(sources):
        assert converted(source, tmp_path).path.read_bytes() == (tmp_path / f"{index}.onnx").read_bytes()


@pytest.mark.parametrize(("source", "name"), [(SOURCE, "m" * 243), ("m" * 300, "m"), (SOURCE, "d" * 300 + "/m")])
def test_a_name_that_is_too_long_is_refused(tmp_path, source, name):
    assert run_convert(source, "-o", tmp_path / f"{name}.onnx").exit_code == 2
    assert not contents(tmp_path)


def test_the_summary_says_how_a_table_was_read(tmp_path):
    (tmp_path / "ids.csv").write_text("a,b,c\n1,2,3\n3,2,1\n")
    result = onnx_rnn.convert(MODELS / "cudnn_lstm_classifier.h5", tmp_path / "m.onnx", data=tmp_path / "ids.csv")
    assert any("read as 2 rows of 3 numbers" in note.text for note in result.notes)
