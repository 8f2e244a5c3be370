"""A job's fingerprint changes when its model or options do, so that `batch` knows what to convert again."""

import shutil

import pytest

from onnx_rnn import RefusedError, SourceOptions
from onnx_rnn.commands.batch.jobs import Job, Settings, fingerprint
from onnx_rnn.commands.batch.planning import plan_folder
from tests.helpers.internals import plan
from tests.helpers.paths import GRAPHS, KERAS1_GRU, copy_checkpoint, write_files


def test_the_fingerprint_follows_the_choice_of_weights_and_of_version(tmp_path):
    def of(source):
        return fingerprint(Job("m", tmp_path / source, tmp_path, "m.onnx", Settings()))

    folder = shutil.copytree(GRAPHS / "static_rnn_stack" / "saved_model", tmp_path / "served" / "10")
    before = of("served")
    folder = folder.rename(folder.with_name("8"))
    assert of("served") != before
    before = of((folder / "saved_model.pb").rename(folder / "tagger.pb"))
    write_files(folder, {"variables/variables.data-00000-of-00001": "other weights"})
    assert of(folder / "tagger.pb") != before


def test_a_state_file_with_an_impossible_name_still_gives_a_fingerprint(tmp_path):
    write_files(tmp_path, {"checkpoint": 'model_checkpoint_path: "a\\000b"'})
    shutil.copy(GRAPHS / "mfcc_lstm" / "frozen.pb", tmp_path)
    assert fingerprint(plan(tmp_path)[0]["frozen.pb"])


def test_the_fingerprint_follows_contents_and_options_but_not_places(tmp_path, monkeypatch):
    def of(folder, **settings):
        return fingerprint(plan_folder(tmp_path / folder, tmp_path, Settings(**settings))[0][0])

    copy_checkpoint(tmp_path / "a" / "m")
    copy_checkpoint(tmp_path / "b" / "m")
    first = of("a")
    assert first == of("b") == of("a", time_limit=1)
    assert first not in (of("a", seed=1), of("a", options=SourceOptions(outputs=["y"])))
    write_files(tmp_path, {"b/m.data-00000-of-00001": "other weights"})
    assert first != of("b")
    monkeypatch.setattr("onnx_rnn.commands.batch.jobs.__version__", "99")
    assert first != of("a")


def test_a_link_out_of_the_folder_is_refused(tmp_path):
    write_files(tmp_path, {"private.h5": KERAS1_GRU.read_bytes(), "in/own.h5": KERAS1_GRU.read_bytes()})
    (tmp_path / "in" / "outer.h5").symlink_to("../private.h5")
    (tmp_path / "in" / "inner.h5").symlink_to("own.h5")
    jobs = plan(tmp_path / "in")[0]
    assert fingerprint(jobs["inner.h5"])
    with pytest.raises(RefusedError, match="leads out of the folder"):
        fingerprint(jobs["outer.h5"])
