"""Which model a folder stands for."""

import json
import shutil

import h5py
import numpy as np
import pytest

from onnx_rnn import RefusedError
from onnx_rnn.core.notes import Notes
from tests.helpers.internals import read_keras_weights, read_source
from tests.helpers.keras_models import classifier_configuration
from tests.helpers.paths import CHECKPOINT, CLASSIFIER, SAVED_MODEL


def test_a_folder_pairs_an_architecture_with_its_weights(tmp_path):
    (tmp_path / "net.json").write_text(json.dumps(json.dumps(classifier_configuration())), "utf-8-sig")
    with h5py.File(CLASSIFIER) as whole, h5py.File(tmp_path / "best.h5", "w") as weights:
        weights.attrs.update(whole["model_weights"].attrs)
        for name in whole["model_weights"]:
            whole.copy(f"model_weights/{name}", weights)
    found, clean = (read_keras_weights(path) for path in (tmp_path, CLASSIFIER))
    assert all(np.array_equal(*pair) for pair in zip(found, clean, strict=True))


def test_the_latest_served_version_is_found_inside_an_archive(tmp_path):
    shutil.copytree(SAVED_MODEL, tmp_path / "all" / "tagger" / "10")
    (tmp_path / "all" / "tagger" / "9").mkdir()
    (tmp_path / "all" / "tagger" / "9" / "saved_model.pb").write_bytes(b"older")
    assert (
        read_source(shutil.make_archive(tmp_path / "a", "gztar", tmp_path / "all")).identity.sha256
        == read_source(SAVED_MODEL).identity.sha256
    )


def test_an_older_version_never_stands_in_for_a_damaged_one(tmp_path):
    shutil.copytree(SAVED_MODEL, tmp_path / "served" / "1")
    shutil.copytree(SAVED_MODEL / "variables", tmp_path / "served" / "2" / "variables")
    with pytest.raises(RefusedError, match="2, lacks its saved_model"):
        read_source(tmp_path / "served")
    run = shutil.copytree(CHECKPOINT, tmp_path / "all" / "run")
    (run / "checkpoint").write_text('model_checkpoint_path: "model.ckpt-900"')
    with pytest.raises(RefusedError, match="which is not there"):
        read_source(shutil.make_archive(tmp_path / "a", "zip", tmp_path / "all"))


def test_a_choice_among_checkpoints_is_stated(tmp_path):
    for path in CHECKPOINT.glob("model.ckpt.*"):
        for name in ("lstm128", "lstm256"):
            shutil.copy(path, tmp_path / f"{name}{path.suffix}")
    (tmp_path / "faiss.index").write_text("of another program")
    read_source(tmp_path, notes := Notes(), outputs=["logits"])
    assert "'lstm256' is the one read" in notes[0].text
