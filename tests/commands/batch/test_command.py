"""`batch` converts a folder, reports on it, and skips unchanged models when it runs again."""

import json
import shutil
import subprocess
import zipfile
from xml.etree import ElementTree

import pytest

import onnx_rnn
from tests.helpers.batches import batch_command, statuses, write_manifest
from tests.helpers.paths import KERAS1_GRU

ODD_NAME = "<b>[red]\x1b&#?.h5"


@pytest.mark.slow
def test_a_folder_is_converted_once(tmp_path):
    shutil.copy(KERAS1_GRU, tmp_path / "m.h5")
    assert statuses(onnx_rnn.batch(tmp_path, tmp_path / "out")) == {"m.h5": "verified"}
    assert onnx_rnn.verify(tmp_path / "out" / "m.onnx").passed
    assert statuses(onnx_rnn.batch(tmp_path, tmp_path / "out")) == {"m.h5": "unchanged"}


@pytest.mark.slow
def test_a_mixed_folder_is_converted_reported_and_not_converted_again(tmp_path):
    source, out = tmp_path / "in", tmp_path / "out"
    (source / "team").mkdir(parents=True)
    for name in ("team/good.h5", ODD_NAME):
        shutil.copy(KERAS1_GRU, source / name)
    (source / "cut.h5").write_bytes(KERAS1_GRU.read_bytes()[:9000])
    (source / "team" / "net.pt").write_text("abc")
    with zipfile.ZipFile(source / "photos.zip", "w") as archive:
        archive.writestr("readme.txt", "nothing")

    done = subprocess.run(batch_command(source, "-o", out, "--workers", 1), capture_output=True, text=True)
    assert done.returncode == 2
    assert "2 verified, 1 ignored, 1 refused" in done.stdout
    assert "<b>[red]\\x1b&#?.h5" in done.stdout
    assert "[4/4]" in done.stderr
    assert onnx_rnn.verify(out / "team" / "good.onnx").passed
    report = json.loads((out / "batch-report.json").read_text())
    models = {model["name"]: model for model in report["models"]}
    assert (report["version"], report["exit_status"]) == (1, 2)
    assert "truncated" in models["cut.h5"]["message"]
    assert [layer["op_type"] for layer in models["team/good.h5"]["layers"]] == ["GRU"]
    suite = ElementTree.parse(out / "batch-report.xml").find("testsuite")
    assert [suite.get(key) for key in ("tests", "failures", "errors", "skipped")] == ["4", "1", "0", "1"]
    page = (out / "batch-report.html").read_text()
    assert "<b>[red]" not in page
    assert 'href="%3Cb%3E%5Bred%5D%1B%26%23%3F.onnx"' in page
    assert 'href="%3Cb%3E%5Bred%5D%1B%26%23%3F.report.html"' in page
    assert "<polyline" in (out / models["team/good.h5"]["page"]).read_text()
    sizes = [models["team/good.h5"][key] for key in ("source_bytes", "output_bytes")]
    assert sizes == [KERAS1_GRU.stat().st_size, (out / "team" / "good.onnx").stat().st_size]
    assert models["cut.h5"]["next_step"] == "replace_file"
    assert models["cut.h5"]["command"] in done.stdout
    assert report["other_files"] == [{"ending": ".pt", "count": 1, "total_bytes": 3, "examples": ["team/net.pt"]}]

    good = (out / "team" / "good.onnx").read_bytes()
    (out / "team" / "good.onnx").write_bytes(good[:-1])
    shutil.copy(KERAS1_GRU, source / "cut.h5")
    again = onnx_rnn.batch(source, out, workers=1)
    assert statuses(again) == {
        ODD_NAME: "unchanged",
        "photos.zip": "unchanged",
        "cut.h5": "verified",
        "team/good.h5": "verified",
    }
    assert again.passed
    assert all((out / model.page).is_file() for model in again.models if model.status == "verified")
    assert (out / "team" / "good.onnx").read_bytes() == (out / "cut.onnx").read_bytes() == good

    (source / "cut.h5").write_bytes(b"")
    broken = next(model for model in onnx_rnn.batch(source, out).models if model.name == "cut.h5")
    assert (broken.status, broken.output, (out / "cut.onnx").read_bytes()) == ("refused", None, good)
    assert "from an earlier run" in broken.notes[0].text


def test_an_internal_error_fails_only_its_own_model(tmp_path, monkeypatch):
    monkeypatch.setattr("onnx_rnn.commands.batch.receipts.fingerprint", lambda job: 1 / 0)
    result = onnx_rnn.batch(write_manifest(tmp_path, {"a": "", "b": ""}).parent, tmp_path / "out")
    assert statuses(result) == {"a.h5": "crash", "b.h5": "crash"}
