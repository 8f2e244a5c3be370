"""A packed model is read like a plain one. A damaged or hostile download is refused."""

import bz2
import gzip
import tarfile
import zipfile

import pytest

import onnx_rnn
from onnx_rnn import RefusedError
from onnx_rnn.core import limits
from tests.helpers.archives import tarred, zipped
from tests.helpers.internals import read_source
from tests.helpers.paths import CHECKPOINT, CLASSIFIER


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
    (tmp_path / "download").write_bytes(pack(CLASSIFIER.read_bytes()))
    assert read_source(tmp_path / "download").identity.sha256 == read_source(CLASSIFIER).identity.sha256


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
    "bad checksum": (with_wrong_checksum(gzip.compress(tarred("m.h5", member=CLASSIFIER.read_bytes()))), "CRC"),
    "pointer in an archive": (zipped({"m.h5": "version https://git-lfs"}), "download/m.h5' is a Git LFS pointer"),
    "only TFLite": (zipped({"assets/m": b"\x1c\0\0\0TFL3"}), "TFLite or ONNX files: assets/m. Unpack it"),
    "only ONNX": (zipped({"m.onnx": b"\x08\x08\x3a"}), "TFLite or ONNX files: m.onnx. Unpack it"),
    "no model": (zipped({"notes.txt": "x"}), "no model in"),
    "tar that breaks off at a header": (tarred("notes", member=b"x")[:1024] + tarred("m.h5")[:99], "breaks off"),
    "a model beside a checkpoint": (
        zipped({"m.h5": CLASSIFIER.read_bytes()} | {path.name: path.read_bytes() for path in CHECKPOINT.iterdir()}),
        "several models",
    ),
    "copied as text": (CLASSIFIER.read_bytes().replace(b"\r\n", b"\n"), "binary mode"),
    "never downloaded": (bytes(5000), "zeros"),
    "YAML": (b"backend: theano\nclass_name: Sequential\n", "YAML"),
    "half a zip": (zipped({"m.h5": CLASSIFIER.read_bytes()})[:5000], "truncated"),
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
