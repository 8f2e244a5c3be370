"""Files as people keep them are read like clean ones. Damaged and hostile ones are refused, and nothing is lost."""

import bz2
import errno
import gzip
import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import tensorflow as tf

import onnx_rnn
from onnx_rnn import RefusedError, SourceOptions
from onnx_rnn.core import limits
from onnx_rnn.core.notes import Notes
from onnx_rnn.from_tensorflow.files.detect import detect
from onnx_rnn.from_tensorflow.graph.inline import read_graph
from onnx_rnn.from_tensorflow.source import open_source
from onnx_rnn.gate.probes.arrays import read_arrays
from onnx_rnn.onnx_file.vetting import vet_model

TESTS = Path(__file__).parent
KERAS = TESTS.parent / "models" / "cudnn_lstm_classifier.h5"
CHECKPOINT = TESTS.parent / "models" / "cudnn_checkpoint"
SAVED_MODEL = TESTS / "cases" / "graphs" / "tf2_autograph_gru" / "saved_model"
FROZEN = TESTS / "cases" / "graphs" / "while_loop_lstm_sliced" / "frozen.pb"


def read(path, **options):
    return open_source(path, SourceOptions(**options), Notes())


def zipped(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(content := io.BytesIO(), "w", method) as archive:
        for name, member in members.items():
            archive.writestr(name, member)
    return content.getvalue()


def tarred(name, kind=tarfile.REGTYPE, member=b""):
    info = tarfile.TarInfo(name)
    info.type, info.linkname, info.size = kind, "../outside", len(member)
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w") as archive:
        archive.addfile(info, io.BytesIO(member))
    return content.getvalue()


def configuration():
    with h5py.File(KERAS) as file:
        return json.loads(file.attrs["model_config"])


@pytest.mark.parametrize(
    "pack",
    [
        gzip.compress,
        lambda model: bz2.compress(tarred("./run/best", member=model)),
        lambda model: zipped({"run\\": "", "run\\m.h5": model, "__MACOSX/._m.h5": "x", "data.pkl": "x", "a.txt": "\n"}),
        lambda model: zipped({"m.h5": model, "train.csv.gz": gzip.compress(b"1"), "faiss.index": "x", "a.meta": "x"}),
    ],
    ids=["gzip", "tar.bz2", "zip from Windows", "beside other things"],
)
def test_a_packed_model_is_the_same_model(tmp_path, pack):
    (tmp_path / "download").write_bytes(pack(KERAS.read_bytes()))
    assert read(tmp_path / "download").sha256 == read(KERAS).sha256


def test_a_folder_of_an_architecture_and_its_weights(tmp_path):
    (tmp_path / "net.json").write_text(json.dumps(json.dumps(configuration())), "utf-8-sig")
    with h5py.File(KERAS) as whole, h5py.File(tmp_path / "best.h5", "w") as weights:
        weights.attrs.update(whole["model_weights"].attrs)
        for name in whole["model_weights"]:
            whole.copy(f"model_weights/{name}", weights)
    found, clean = (read(path).model.model.get_weights() for path in (tmp_path, KERAS))
    assert all(np.array_equal(*pair) for pair in zip(found, clean, strict=True))


def test_the_latest_served_version_is_found_inside_an_archive(tmp_path):
    shutil.copytree(SAVED_MODEL, tmp_path / "all" / "tagger" / "10")
    (tmp_path / "all" / "tagger" / "9").mkdir()
    (tmp_path / "all" / "tagger" / "9" / "saved_model.pb").write_bytes(b"older")
    assert read(shutil.make_archive(tmp_path / "a", "gztar", tmp_path / "all")).sha256 == read(SAVED_MODEL).sha256


def test_an_older_version_never_stands_in_for_a_damaged_one(tmp_path):
    shutil.copytree(SAVED_MODEL, tmp_path / "served" / "1")
    shutil.copytree(SAVED_MODEL / "variables", tmp_path / "served" / "2" / "variables")
    with pytest.raises(RefusedError, match="2, lacks its saved_model"):
        read(tmp_path / "served")
    run = shutil.copytree(CHECKPOINT, tmp_path / "all" / "run")
    (run / "checkpoint").write_text('model_checkpoint_path: "model.ckpt-900"')
    with pytest.raises(RefusedError, match="which is not there"):
        read(shutil.make_archive(tmp_path / "a", "zip", tmp_path / "all"))


def test_infinite_weights_in_a_frozen_graph(tmp_path):
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [None, 2], "x")
        tf.matmul(x + tf.constant([0, -np.inf], name="mask"), tf.identity(tf.constant([[1], [np.inf]], name="kernel")))
    (tmp_path / "m.pb").write_bytes(graph.as_graph_def().SerializeToString())
    with pytest.raises(RefusedError, match="'kernel' holds NaN or infinity"):
        read(tmp_path / "m.pb")


def test_a_choice_among_checkpoints_is_stated(tmp_path):
    for path in CHECKPOINT.glob("model.ckpt.*"):
        for name in ("lstm128", "lstm256"):
            shutil.copy(path, tmp_path / f"{name}{path.suffix}")
    (tmp_path / "faiss.index").write_text("of another program")
    open_source(tmp_path, SourceOptions(outputs=["logits"]), notes := Notes())
    assert "'lstm256' is the one read" in notes[0].text


def test_a_graph_that_starts_like_json(tmp_path):
    node = tf.compat.v1.NodeDef(name="n" * ord('"'), op="NoOp", device="d" * 79)
    (tmp_path / "m").write_bytes(content := tf.compat.v1.GraphDef(node=[node]).SerializeToString())
    assert (content[:4], detect(tmp_path / "m")) == (b'\n{\n"', "protobuf")


def test_a_path_that_onnx_cannot_name_is_refused(tmp_path):
    with pytest.raises(RefusedError, match="not named in UTF-8"):
        onnx_rnn.convert(FROZEN, tmp_path / "caf\udce9" / "m.onnx", options=SourceOptions(outputs=["y"]))
    with pytest.raises(RefusedError, match="not in UTF-8"):
        vet_model(None, tmp_path / "caf\udce9.onnx")


def test_any_member_of_a_checkpoint_stands_for_it(tmp_path):
    folder = shutil.copytree(CHECKPOINT, tmp_path / "run [1]")
    paths = [folder, folder / "model.ckpt", *folder.iterdir()]
    assert len({read(path, outputs=["logits"]).sha256 for path in paths}) == 1


@pytest.mark.parametrize("ending", ["meta", "index", "data-00000-of-00001"])
def test_a_git_lfs_pointer_among_a_checkpoints_files_is_named(tmp_path, ending):
    folder = shutil.copytree(CHECKPOINT, tmp_path / "run")
    (folder / f"model.ckpt.{ending}").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(RefusedError, match=f"{ending}' is a Git LFS pointer"):
        read(folder, outputs=["logits"])


def with_wrong_checksum(content):
    return content[:-8] + bytes([content[-8] ^ 1]) + content[-7:]


REFUSED = {
    "member in the parent": (zipped({"../outside": "x"}), "would land outside"),
    "member on a drive": (zipped({"C:\\outside": "x"}), "would land outside"),
    "link": (tarred("m.h5", tarfile.SYMTYPE), "is a link"),
    "pipe": (tarred("m.h5", tarfile.FIFOTYPE), "unsafe"),
    "deep folders": (zipped({"a/" * 100 + "m.h5": "x"}), "deeper than the limit"),
    "many members": (zipped({f"{number}/": "" for number in range(21)}), "limit of 20 members"),
    "zip bomb": (zipped({"m.h5": bytes(1 << 21)}), "limit on expansion"),
    "bzip2 bomb": (bz2.compress(bytes(1 << 21)), "limit on expansion"),
    "unbounded method": (zipped({"m.h5": "x"}, zipfile.ZIP_BZIP2), "unusual method"),
    "archive in an archive": (zipped({"inner.zip": zipped({"m.h5": "x"})}), "holds another archive"),
    "bad checksum": (with_wrong_checksum(gzip.compress(tarred("m.h5", member=KERAS.read_bytes()))), "CRC"),
    "pointer in an archive": (zipped({"m.h5": "version https://git-lfs"}), "download/m.h5' is a Git LFS pointer"),
    "no model": (zipped({"notes.txt": "x"}), "no model in"),
    "tar that breaks off at a header": (tarred("notes", member=b"x")[:1024] + tarred("m.h5")[:99], "breaks off"),
    "a model beside a checkpoint": (
        zipped({"m.h5": KERAS.read_bytes()} | {path.name: path.read_bytes() for path in CHECKPOINT.iterdir()}),
        "several models",
    ),
    "copied as text": (KERAS.read_bytes().replace(b"\r\n", b"\n"), "binary mode"),
    "never downloaded": (bytes(5000), "zeros"),
    "YAML": (b"backend: theano\nclass_name: Sequential\n", "YAML"),
    "half a zip": (zipped({"m.h5": KERAS.read_bytes()})[:5000], "truncated"),
    "blank lines and comments": (b" \n#\n" * 1000, "not a model"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_bad_file_is_refused_and_nothing_is_written(tmp_path, monkeypatch, case):
    for name, small in (("ARCHIVE_MEMBERS", 20), ("EXPANSION_FREE_BYTES", 1 << 20), ("EXPANSION_FACTOR", 100)):
        monkeypatch.setattr(limits, name, small)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    content, message = REFUSED[case]
    (tmp_path / "download").write_bytes(content)
    with pytest.raises(RefusedError, match=message):
        onnx_rnn.convert(tmp_path / "download", tmp_path / "m.onnx")
    assert [path.name for path in tmp_path.iterdir()] == ["download"]


def test_a_pipe_is_refused_and_not_waited_on(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for reader in (read, read_arrays, lambda path: onnx_rnn.batch(path, tmp_path / "out")):
        with pytest.raises(RefusedError, match="not a regular file"):
            reader(tmp_path / "pipe")


@pytest.mark.parametrize("wiring", [["summary", 1, 0, {}], ["label", 0, 0, {}]], ids=["no such call", "cycle"])
def test_layers_that_keras_would_wait_on_for_ever(tmp_path, wiring):
    config = configuration()
    config["config"]["layers"][-1]["inbound_nodes"] = [[wiring]]
    (tmp_path / "m.json").write_text(json.dumps(config))
    with pytest.raises(RefusedError, match="form a cycle"):
        read(tmp_path / "m.json", weights=KERAS)


@pytest.mark.parametrize(
    ("op", "edit", "message"),
    [
        ("Identity", lambda node: node.input.__setitem__(0, node.name), "depends on its own result"),
        ("Tanh", lambda node: node.input.__setitem__(0, node.input[0].split(":")[0] + ":9"), "does not exist"),
        ("MatMul", lambda node: node.input.pop(), "has 1 inputs"),
        ("Enter", lambda node: node.attr.pop("frame_name"), "lacks its attribute"),
        ("Merge", lambda node: setattr(node.attr["N"], "i", 2**40), "claims"),
        ("Const", lambda node: node.attr["value"].tensor.tensor_shape.dim.add(size=2**40), "limit on expansion"),
        ("Const", lambda node: setattr(node.attr["dtype"], "type", 0), "damaged"),
    ],
)
def test_a_graph_that_parses_but_is_unsound(tmp_path, op, edit, message):
    graph = tf.compat.v1.GraphDef.FromString(FROZEN.read_bytes())
    edit(next(node for node in graph.node if node.op == op))
    (tmp_path / "m.pb").write_bytes(graph.SerializeToString())
    with pytest.raises(RefusedError, match=message):
        read(tmp_path / "m.pb", outputs=["y"])


def test_a_constant_that_repeats_one_value_takes_no_memory():
    with tf.Graph().as_default() as graph:
        tf.compat.v1.constant(0.5, shape=[5000, 5000], name="slot")
    value = read_graph(graph.as_graph_def()).nodes["slot"].value
    assert (value.shape, value.strides, value.dtype, value[7, 9]) == ((5000, 5000), (0, 0), np.float32, 0.5)


@pytest.mark.parametrize(
    ("failure", "raised"),
    [(OSError(errno.ENOSPC, "No space left"), RefusedError), (KeyboardInterrupt, KeyboardInterrupt)],
)
def test_a_full_disk_or_ctrl_c_leaves_earlier_outputs_intact(tmp_path, monkeypatch, failure, raised):
    def fail(*arguments, **keywords):
        raise failure

    def contents():
        return {path.name: path.read_bytes() for path in tmp_path.iterdir()}

    options = SourceOptions(outputs=["y"])
    onnx_rnn.convert(FROZEN, tmp_path / "m.onnx", options=options)
    before = contents()
    for step in ("numpy.lib.format.write_array", "os.fsync"):
        with monkeypatch.context() as patch, pytest.raises(raised):
            patch.setattr(step, fail)
            onnx_rnn.convert(FROZEN, tmp_path / "m.onnx", options=options, opset=15, seed=1)
        assert contents() == before


@pytest.mark.skipif(sys.platform != "linux", reason="the fuzzer's memory limits are Linux's")
def test_seeded_fuzzing_finds_no_fault():
    done = subprocess.run([sys.executable, TESTS / "fuzz_readers.py", "--rounds", "5"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr[-2000:]
    counts = json.loads(done.stdout.splitlines()[-1])
    assert counts["refused"] > 30 < counts["read"]
