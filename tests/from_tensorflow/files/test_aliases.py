"""Checkpoints and weights files are read on a system that cannot make links, as Windows often cannot."""

import errno
import os

import keras
import numpy as np
import pytest
import tensorflow as tf

from onnx_rnn.from_tensorflow.files.checkpoints import Checkpoint
from tests.helpers.conversion import convert
from tests.helpers.keras_models import chain

VALUE = np.random.default_rng(0).normal(size=(3, 5)).astype("float32")
V1, V2 = tf.compat.v1.train.SaverDef.V1, tf.compat.v1.train.SaverDef.V2


def forbid(monkeypatch, functions):
    def refuse(*arguments, **keywords):
        raise OSError(errno.EPERM, "A required privilege is not held by the client")

    for name in functions:
        monkeypatch.setattr(os, name, refuse)


def write_checkpoint(folder, version, sharded):
    folder.mkdir()
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        session.run(tf.compat.v1.Variable(VALUE, name="kernel").initializer)
        tf.compat.v1.train.Saver(write_version=version, sharded=sharded).save(session, str(folder / "model"))


@pytest.mark.parametrize(("version", "sharded"), [(V2, False), (V1, False), (V1, True)])
@pytest.mark.parametrize(
    ("name", "forbidden", "is_copied"),
    [
        ("plain", ["symlink", "link"], False),
        ("run[1]", [], False),
        ("run[1]", ["symlink"], False),
        ("run[1]", ["symlink", "link"], True),
        (os.fsdecode(b"caf\xe9"), ["symlink"], False),
    ],
    ids=["plain", "symbolic link", "hard link", "copy", "not UTF-8"],
)
def test_a_checkpoint_is_copied_only_as_a_last_resort(
    tmp_path, monkeypatch, version, sharded, name, forbidden, is_copied
):
    write_checkpoint(tmp_path / "written", version, sharded)
    folder, scratch = (tmp_path / "written").rename(tmp_path / name), tmp_path / "scratch"
    scratch.mkdir()
    forbid(monkeypatch, forbidden)
    np.testing.assert_array_equal(Checkpoint(folder / "model", scratch).read("kernel"), VALUE)
    aliases = [path for path in scratch.rglob("*") if path.is_file()]
    assert any(not any(map(alias.samefile, folder.iterdir())) for alias in aliases) == is_copied


@pytest.mark.parametrize("name", ["m.weights.h5", "best.hdf5"])
def test_keras_weights_are_read_without_links(tmp_path, monkeypatch, name):
    model = chain(keras.layers.GRU(4))
    (tmp_path / "m.json").write_text(model.to_json())
    model.save_weights(tmp_path / "m.weights.h5")
    weights = (tmp_path / "m.weights.h5").rename(tmp_path / name)
    forbid(monkeypatch, ["symlink", "link"])
    convert(tmp_path / "m.json", tmp_path, weights=weights).assert_matches(model)
