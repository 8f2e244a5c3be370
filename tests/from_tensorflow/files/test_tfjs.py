"""The files of a TensorFlow.js model: what may be given, what is refused, and what the commands do with them."""

import json
import shutil
from contextlib import ExitStack

import numpy as np
import pytest

import onnx_rnn
from onnx_rnn.commands.batch.jobs import Job, Settings, fingerprint
from onnx_rnn.commands.batch.planning import plan_folder
from onnx_rnn.commands.shared.formats import open_source
from onnx_rnn.core import limits
from onnx_rnn.core.notes import Notes
from onnx_rnn.from_tensorflow.files.locating import locate
from onnx_rnn.from_tensorflow.files.tfjs import read_tfjs
from tests.helpers.commands import assert_refused, cli, cli_json
from tests.helpers.conversion import convert
from tests.helpers.paths import KERAS1_GRU, contents
from tests.helpers.tfjs import TFJS, assert_gives_recorded, copy_of, weight_entries

CASE = "mask_left_for_decoder"


def listing(*paths):
    return lambda document: document["weightsManifest"][0].update(paths=paths)


def test_each_stored_type_is_decoded(tmp_path):
    entries = [
        ({"dtype": "float32", "quantization": {"dtype": "uint8", "min": -1, "scale": 0.5}}, b"\0\5", [-1, 1.5]),
        ({"dtype": "int32", "quantization": {"dtype": "uint16", "min": -2, "scale": 0.5}}, b"\1\0\1\1", [-1, 127]),
        ({"dtype": "string"}, b"\2\0\0\0ab\0\0\0\0", [b"ab", b""]),
        ({"dtype": "float32", "quantization": {"dtype": "float16"}}, b"\0\x3c\0\xc0", [1, -2]),
        ({"dtype": "bool"}, b"\0\1", [False, True]),
        ({"dtype": "int32", "group": "optimizer"}, bytes(8), None),
    ]
    weights = [entry | {"name": str(number), "shape": [2]} for number, (entry, _, _) in enumerate(entries)]
    document = {"modelTopology": {}, "weightsManifest": [{"paths": ["a", "./more/b"], "weights": weights}]}
    stored = b"".join(data for _, data, _ in entries)
    (tmp_path / "more").mkdir()
    for name, data in {"model.json": json.dumps(document).encode(), "a": stored[:3], "more/b": stored[3:]}.items():
        (tmp_path / name).write_bytes(data)
    decoded = [array.tolist() for _, array in read_tfjs(tmp_path / "model.json").weights()]
    assert decoded == [values for _, _, values in entries[:-1]]


@pytest.mark.parametrize(
    "name", ["../weights.bin", "..\\weights.bin", "{outer}/weights.bin", "file:weights.bin", "link"]
)
def test_a_shard_outside_the_folder_is_refused(name, tmp_path):
    path = copy_of(CASE, tmp_path / "model", listing(name.format(outer=tmp_path)))
    shutil.copy(path.with_name("weights.bin"), tmp_path)
    path.with_name("link").symlink_to(tmp_path / "weights.bin")
    assert_refused(path, "leads out of its folder")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (listing("gone.bin"), "is missing"),
        (listing("weights.bin", "./weights.bin"), "twice"),
        (lambda one: one.pop("weightsManifest"), "lists no weights"),
        (lambda one: one.update(modelTopology=None), 'no "modelTopology"'),
        (lambda one: one.update(weightsManifest=[3]), "is damaged"),
        (lambda one: weight_entries(one)[0].update(shape=[10**6, 10**6]), "lists 4,000,000,000,"),
        (lambda one: weight_entries(one)[0].update(shape=[-3, -16]), "is damaged"),
        (lambda one: weight_entries(one)[0].update(shape=[16, 3]), "no layer takes"),
        (lambda one: weight_entries(one)[0].update(dtype="float64"), "stored as float64"),
    ],
)
def test_a_damaged_manifest_is_refused(change, words, tmp_path):
    assert_refused(copy_of(CASE, tmp_path, change), words)


@pytest.mark.parametrize(
    ("name", "damage", "words"),
    [
        ("weights.bin", lambda data: data[:-4], "cut short"),
        ("weights.bin", lambda data: data + bytes(4), "another export"),
        ("weights.bin", lambda data: np.float32("nan").tobytes() + data[4:], "NaN"),
        ("weights.bin", lambda data: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        ("model.json", lambda data: data[:-40], "cut short"),
    ],
)
def test_a_damaged_file_is_refused(name, damage, words, tmp_path):
    path = copy_of(CASE, tmp_path)
    (tmp_path / name).write_bytes(damage((tmp_path / name).read_bytes()))
    assert_refused(path, words)


def test_shards_beyond_the_limit_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "PROTO_BYTES", 100)
    assert_refused(copy_of(CASE, tmp_path), "larger than the limit")


def test_a_shard_says_what_to_give(tmp_path):
    path = copy_of(CASE, tmp_path)
    assert_refused(tmp_path / "weights.bin", f"Give '{path}'")
    assert_refused((tmp_path / "weights.bin").rename(tmp_path / "group1-shard1of1"), "Put its model.json beside it")


def test_a_shard_is_never_overwritten(tmp_path):
    path, before = copy_of(CASE, tmp_path), contents(tmp_path)
    result = cli("convert", path, "-o", tmp_path / "weights.bin")
    assert result.exit_code == 2 and "would replace one of the inputs" in result.stderr
    assert contents(tmp_path) == before


@pytest.mark.parametrize("case", [CASE, "graph_fused"])
def test_the_shards_count_in_the_hash_and_the_fingerprint(case, tmp_path):
    def hashes():
        with ExitStack() as resources:
            job = Job("model", path, tmp_path, "model.onnx", Settings())
            return {open_source(path, None, resources).identity.sha256, fingerprint(job)}

    path = copy_of(case, tmp_path)
    before, data = hashes(), bytearray((shard := next(tmp_path.glob("*.bin"))).read_bytes())
    data[0] ^= 1
    shard.write_bytes(data)
    assert not before & hashes()


@pytest.mark.parametrize("place", [".", "web"])
@pytest.mark.parametrize("case", [CASE, "graph_fused"])
def test_an_export_gives_way_to_the_model_beside_it(case, place, tmp_path):
    copy_of(case, (root := tmp_path / "models") / place)
    shutil.copy(KERAS1_GRU, root / "model.h5")
    assert locate(root, tmp_path, Notes()).path == root / "model.h5"
    outputs = {job.source.name: job.output for job in plan_folder(root, tmp_path / "out", Settings())[0]}
    assert outputs == {
        "model.h5": "model.onnx",
        "model.json": "web/model.onnx" if place == "web" else "model.json.onnx",
    }


def test_a_zip_of_data_beside_it_is_not_taken_for_the_model(tmp_path):
    path = copy_of(CASE, tmp_path / "model")
    shutil.make_archive(tmp_path / "model" / "data", "zip", TFJS / CASE, "runs.json")
    assert locate(path.parent, tmp_path, Notes()).path == path


@pytest.mark.slow
def test_every_command_takes_an_archive(tmp_path):
    archive = shutil.make_archive(tmp_path / "export", "zip", TFJS, "stateful")
    converted = convert(archive, tmp_path, streaming=True)
    assert_gives_recorded(converted.path, "stateful")
    inspection = onnx_rnn.inspect(archive)
    assert (inspection.format, inspection.producer) == ("TensorFlow.js layers", "TensorFlow.js 4.22.0")
    assert inspection.is_ready and [layer.kind for layer in inspection.layers] == ["LSTM", "GRU"]
    assert cli_json("compare", archive, converted.path)[0] == 0
    assert cli("weights", archive, "-o", tmp_path / "weights.npz").exit_code == 0
