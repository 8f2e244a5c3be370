"""`verify` on several files, a folder, or the models of pyproject.toml."""

import json
import shutil
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest

import onnx_rnn
from onnx_rnn import RefusedError, verify
from onnx_rnn.commands.verify.staleness import note_stale_source
from onnx_rnn.core.notes import Notes
from onnx_rnn.gate.reference import load_reference
from onnx_rnn.onnx_file.file import OnnxFile
from onnx_rnn.testing import assert_verified
from tests.helpers.commands import cli, cli_json, said
from tests.helpers.paths import CASES, MODELS, ROOT
from tests.helpers.scored import features, linear, save_labelled, weights

W = weights(0)


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def drifting(path):
    shutil.copy(linear(Path(".other/m.onnx"), W * 1.001), linear(path, W))


def list_models(*entries, head=""):
    tables = "".join(f"[[tool.onnx-rnn.models]]\n{entry}\n" for entry in entries)
    Path("pyproject.toml").write_text(f"[tool.onnx-rnn]\n{head}\n{tables}")


def statuses(verdict):
    return {result.model: result.exit_status for result in verdict.models}


@pytest.mark.slow
def test_no_failure_hides_another():
    linear(Path("m/z/good.onnx"), W)
    linear(Path("m/.hidden/m.onnx"), W)
    linear(Path("m/left.unverified.onnx"), W)
    drifting(Path("m/drifting.onnx"))
    Path("m/broken.onnx").write_text("<b>")
    linear(Path("m/lost.onnx"), W).with_suffix(".reference.npz").write_text("PK")
    result = cli("verify", "m", "m/z/good.onnx", *(f"--report=r.{end}" for end in ("json", "xml", "md", "html")))
    found = {one["model"]: one["exit_status"] for one in json.loads(Path("r.json").read_text())["verdict"]["models"]}
    expected = {"broken": 2, "drifting": 1, "left.unverified": 3, "lost": 2, "z/good": 0}
    assert (result.exit_code, found) == (1, {f"m/{name}.onnx": status for name, status in expected.items()})
    assert len(result.stderr.split("error: m/")) == 5
    suites = ElementTree.parse("r.xml").getroot()
    assert (suites.get("failures"), suites.get("errors")) == ("1", "3")
    for page in ("r.md", "r.html"):
        assert all(words in Path(page).read_text() for words in ("1 of 5 models passed", *found))
    with pytest.raises(AssertionError, match=r"(?s)Refused: m/broken.onnx.*Drift: m/drifting.onnx"):
        assert_verified("m")


@pytest.mark.slow
def test_each_listed_model_has_its_own_settings(monkeypatch):
    for name in "ab":
        drifting(Path(f"m/{name}.onnx"))
    linear(Path("m/c.onnx"), -W)
    linear(Path("m/old/c.onnx"), W)
    save_labelled("l.npz", features(400), y=(features(400) @ W).argmax(-1))
    entries = "model = 'm/a.onnx'\natol = 0.1", r"model = 'm\b.onnx'", "model = 'm/gone.onnx'"
    list_models(*entries, "model = 'm/c.onnx'\nprevious = 'm/old/c.onnx'\nlabelled = 'l.npz'", head="max_growth = 2")
    expected = {"m/a.onnx": 0, "m/b.onnx": 1, "m/c.onnx": 1, "m/gone.onnx": 2}
    assert statuses(verify()) == statuses(verify("m")) == expected
    assert "were not applied" in said(verify("m/a.onnx"), "warning")
    assert not verify("m/a.onnx", atol=1e-5).passed
    monkeypatch.chdir("m")
    assert list(statuses(verify()).values()) == [0, 1, 2, 1]


def test_two_models_cannot_replace_the_same_file():
    models = [linear(Path(f"m/{name}/model.onnx"), W) for name in "ab"]
    shutil.copytree("m/a", "main")
    with pytest.raises(RefusedError, match=r"'main/model.onnx' could be the previous version of 'm/a/model.onnx' or"):
        verify(models, previous="main")


@pytest.mark.slow
def test_a_folder_of_previous_models_and_one_baseline_for_all():
    models = [linear(Path(f"m/{name}/model.onnx"), weights(seed)) for seed, name in enumerate("ab")]
    shutil.copytree("m", "main/m")
    verdict = verify(iter(models), previous="main", reports=iter(["base.json"]))
    assert [result.report.replacement.previous for result in verdict.models] == [f"main/{path}" for path in models]
    shutil.copy(linear(Path("x.onnx"), W * 1.00002), models[0])
    linear(Path("m/new.onnx"), W)
    status, document = cli_json("verify", "m", "--baseline", "base.json")
    assert [one["exit_status"] for one in document["verdict"]["models"]] == [1, 0, 3]
    assert status == 1 and "has grown" in document["error"]
    assert verify(models[1], baseline="base.json").passed


@pytest.mark.parametrize(
    ("entries", "words"),
    [
        ([], "No model was named"),
        (["atol = 1"], "names no file"),
        (["model = 'a.onnx'\nlabeled = 'l.npz'"], "Did you mean 'labelled'"),
        (["model = 'a.onnx'\nmax_slowdown = '2'"], "a positive ratio"),
        (["model = 'a.onnx'", "model = './a.onnx'"], "a second time"),
        (["model = '.'"], "names the folder"),
    ],
)
def test_a_wrong_list_is_refused(entries, words):
    list_models(*entries)
    with pytest.raises(RefusedError, match=words):
        verify()


def test_wrong_usage_is_refused_before_any_work():
    Path("empty").mkdir()
    for given, keywords, words in [
        ("empty", {}, "no .onnx file"),
        ([], {}, "is empty"),
        (["a.onnx", "b.onnx"], {"reference": "r.npz"}, "belong to one model"),
        (["a.onnx", "b.onnx"], {"baseline": "r.json", "reports": ["r.json"]}, "would replace"),
    ]:
        with pytest.raises(RefusedError, match=words):
            verify(given, **keywords)


@pytest.mark.slow
def test_a_decoders_parts_are_checked_with_their_model():
    source = ROOT / "examples/translator/model.h5"
    decoder = onnx_rnn.inspect(source).inputs[1].name
    onnx_rnn.convert(source, "m/t.onnx", decoder=decoder)
    assert statuses(verify("m")) == statuses(verify(sorted(Path("m").glob("*.onnx")))) == {"m/t.onnx": 0}
    Path("m/t.onnx").unlink()
    assert statuses(verify("m")) == {"m/t.encoder.onnx": 2, "m/t.step.onnx": 2}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("folder", "name", "changed"),
    [
        (MODELS, "keras1_gru.h5", "keras1_gru.h5"),
        (MODELS, "cudnn_checkpoint", "cudnn_checkpoint/model.ckpt.data-00000-of-00001"),
        (CASES / "graphs/gru_residual_stack", "saved_model", "saved_model/variables/variables.data-00000-of-00001"),
    ],
)
def test_a_source_that_has_changed_is_pointed_out(folder, name, changed):
    source = Path(shutil.copytree(folder, "source"), name)
    made = onnx_rnn.convert(source, "m.onnx")
    note_stale_source(source, load_reference(made.reference_path), OnnxFile(made.path), notes := Notes())
    assert not notes
    with Path("source", changed).open("ab") as file:
        file.write(b"\0")
    list_models(f"model = 'm.onnx'\nsource = '{source}'")
    assert "has changed since" in said(verify().models[0].report, "warning")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "given", "changed"),
    [
        ("all.zip", None, "keras/w.h5"),
        ("all.tar.gz", None, "graph/model.ckpt.data-00000-of-00001"),
        ("keras/a.json", None, "keras/w.h5"),
        ("keras/a.json", "other.h5", "other.h5"),
        ("graph/model.ckpt.meta", "later", "later/model.ckpt.data-00000-of-00001"),
    ],
)
def test_a_source_in_an_archive_or_with_separate_weights(source, given, changed):
    import h5py

    def pack():
        shutil.make_archive("all", "zip", "keras")
        shutil.make_archive("all", "gztar", ".", "graph")

    for folder in ("graph", "later"):
        shutil.copytree(MODELS / "cudnn_checkpoint", folder)
    Path("keras").mkdir()
    with h5py.File(shutil.copy(MODELS / "cudnn_lstm_classifier.h5", "keras/w.h5"), "r+") as file:
        architecture = file.attrs.pop("model_config")
    Path("keras/a.json").write_bytes(architecture.encode() if isinstance(architecture, str) else architecture)
    Path("other.h5").write_bytes(Path("keras/w.h5").read_bytes() + b"\0")
    pack()
    onnx_rnn.convert(source, "m.onnx", options=onnx_rnn.SourceOptions(weights=given))
    list_models(f"model = 'm.onnx'\nsource = '{source}'" + f"\nweights = '{given}'" * bool(given))
    assert "source" not in said(verify().models[0].report, "warning")
    with Path(changed).open("ab") as file:
        file.write(b"\0")
    pack()
    assert "has changed since" in said(verify().models[0].report, "warning")


def test_a_changed_tflite_source_is_not_searched_for_models():
    Path("m.tflite").write_bytes(b"\x1c\0\0\0TFL3" + bytes(100))
    file = OnnxFile(linear(Path("m.onnx"), W))
    reference = replace(load_reference(Path("m.reference.npz")), source_sha256="0" * 64)
    note_stale_source(Path("m.tflite"), reference, file, notes := Notes())
    assert "has changed since" in notes[0].text
