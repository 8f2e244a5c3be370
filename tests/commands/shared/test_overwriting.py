"""No command writes over any part of what it reads, and a second run may replace the results of the first."""

import os
import shutil

import numpy as np
import onnx
import pytest

import onnx_rnn
from onnx_rnn.gate.reference import reference_path
from tests.helpers.commands import cli
from tests.helpers.paths import CASES, CHECKPOINT, KERAS1_GRU, SAVED_MODEL
from tests.helpers.samples import converted_sample


def everything(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def sources(tmp_path, keras_files, monkeypatch):
    """Sources of several files each, in the current folder."""
    shutil.unpack_archive(keras_files[".keras"], tmp_path / "keras", "zip")
    shutil.copytree(CHECKPOINT, tmp_path / "run")
    shutil.copytree(SAVED_MODEL, tmp_path / "served")
    for name in ("notes.txt", "README.md", "notes.onnx"):
        (tmp_path / "served" / name).write_text("kept")
    np.savez(tmp_path / "served/table.npz", table=np.ones(3))
    os.link(tmp_path / "keras/model.weights.h5", tmp_path / "linked.h5")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("command", ["convert", "weights"])
@pytest.mark.parametrize(
    ("source", "output"),
    [
        ("keras", "keras/model.weights.h5"),
        ("keras", "keras/config.json"),
        ("keras", "linked.h5"),
        ("run", "run/model.ckpt.index"),
        ("run/model.ckpt", "run/model.ckpt.meta"),
        ("run/model.ckpt.meta", "served/../run/model.ckpt.data-00000-of-00001"),
        ("run/checkpoint", "run/model.ckpt.index"),
        ("served", "served/notes.txt"),
        ("served", "served/table.npz"),
        ("served", "served/notes.onnx"),
        ("served/saved_model.pb", "served/variables/variables.index"),
    ],
)
def test_no_part_of_a_source_is_replaced(sources, command, source, output):
    before, result = everything(sources), cli(command, source, "-o", output)
    assert result.exit_code == 2 and "would replace one of the inputs" in result.stderr
    assert everything(sources) == before


@pytest.mark.parametrize(
    "words",
    [
        "convert keras -o m.onnx --report keras/config.json",
        "verify m.onnx --source keras --report keras/metadata.json",
        "rewrite keras -o linked.h5",
        "convert served -o m.onnx --report served/README.md",
        "record served -o served/table.npz",
        "convert keras --reference served/table.npz -o served/table.npz",
        "convert keras --baseline served/notes.txt -o served/notes.txt",
        "rewrite served/saved_model.pb -o served",
        "rewrite served/variables/variables.index -o served",
        "convert run/model.ckpt.meta --weights served/variables/variables -o served/variables/variables.index",
    ],
)
def test_reports_and_rewritten_models_are_guarded_too(sources, words):
    before, result = everything(sources), cli(*words.split())
    assert result.exit_code == 2 and "would replace one of the inputs" in result.stderr
    assert everything(sources) == before


def test_the_name_for_a_failed_model_is_guarded(tmp_path):
    source = shutil.copyfile(KERAS1_GRU, tmp_path / "m.unverified.onnx")
    with pytest.raises(onnx_rnn.RefusedError, match="would replace"):
        onnx_rnn.convert(source, tmp_path / "m.onnx")


@pytest.mark.slow
def test_a_sample_of_a_reference_folder_is_not_replaced(tmp_path):
    model = converted_sample("classifier", tmp_path)
    samples = shutil.copytree(CASES / "keras/k22_cudnn_stack/samples", tmp_path / "samples")
    (samples / "0.npz").rename(samples / "small.reference.npz")
    with pytest.raises(onnx_rnn.RefusedError, match="would replace"):
        onnx_rnn.optimize(model, samples / "small.onnx", reference=samples)


@pytest.mark.slow
def test_a_second_run_replaces_its_own_results_inside_the_sources_folder(sources, without_gpu):
    reports = [f"--report=keras/r.{ending}" for ending in ("json", "xml", "md", "html")]
    for words in [("convert", "keras", "-o", "keras/m.onnx", *reports), ("record", "keras", "-o", "keras/r.npz")] * 2:
        result = cli(*words)
        assert result.exit_code == 0, result.output


def test_the_external_weights_of_an_onnx_source_are_not_replaced(tmp_path):
    model = converted_sample("classifier", tmp_path)
    onnx.save(onnx.load(model), model, save_as_external_data=True, location="weights.bin")
    with pytest.raises(onnx_rnn.RefusedError, match="would replace"):
        onnx_rnn.weights(model, tmp_path / "weights.bin")


@pytest.mark.slow
def test_a_reference_that_was_given_is_left_as_it_was(tmp_path):
    model = converted_sample("hard_sigmoid", tmp_path)
    before = reference_path(model).read_bytes()
    assert onnx_rnn.convert(KERAS1_GRU, model, reference=reference_path(model), seed=4).report.passed
    assert reference_path(model).read_bytes() == before
