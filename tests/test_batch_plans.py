"""Which models a folder or a manifest stands for, and where each is written."""

import shutil
from pathlib import Path, PurePath

import h5py
import numpy as np
import pytest

from onnx_rnn import RefusedError, SourceOptions
from onnx_rnn.commands.batch.jobs import Job, Settings, fingerprint
from onnx_rnn.commands.batch.manifest import plan_manifest
from onnx_rnn.commands.batch.planning import output_names, plan_folder

MODELS = Path(__file__).parents[1] / "models"
GRAPHS = Path(__file__).parent / "cases" / "graphs"
KERAS = (MODELS / "keras1_gru.h5").read_bytes()
ARCHITECTURE = '{"class_name": "Sequential", "config": []}'


def put(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def put_weights(path):
    with h5py.File(path, "w") as file:
        file.attrs["layer_names"] = [b"gru"]


def put_checkpoint(prefix):
    prefix.parent.mkdir(exist_ok=True)
    for path in (MODELS / "cudnn_checkpoint").glob("model.ckpt.*"):
        shutil.copy(path, f"{prefix}{path.suffix}")


def plan(root):
    jobs, passed_over = plan_folder(root, root / "out", Settings())
    return {job.name: job for job in jobs}, [outcome.name for outcome in passed_over]


def test_models_are_found_by_content_and_the_tree_is_mirrored(tmp_path):
    put(tmp_path, {"a/no extension": KERAS, "a/b/M.H5": KERAS, "cut.bin": KERAS[:200], "empty.h5": ""})
    put(tmp_path, {".git/m.h5": KERAS, "out/m.h5": KERAS, "notes.txt": "\nConst", "labels.json": '{"a": 1}'})
    put(tmp_path, {"asset.meta": "guid: 1", "vectors.index": "IxF2", "labels.pbtxt": "item {}"})
    shutil.copy(GRAPHS / "mfcc_lstm" / "frozen.pb", tmp_path / "graph.dat")
    shutil.copytree(GRAPHS / "static_rnn_stack" / "saved_model", tmp_path / "served" / "3")
    np.savez(tmp_path / "data.npz", x=[1])
    with h5py.File(tmp_path / "dataset.h5", "w") as file:
        file["x"] = [1]
    (tmp_path / "loop").symlink_to(tmp_path)
    jobs, passed_over = plan(tmp_path)
    assert {name: job.output for name, job in jobs.items()} == {
        "a/no extension": "a/no extension.onnx",
        "a/b/M.H5": "a/b/M.onnx",
        "cut.bin": "cut.bin.onnx",
        "empty.h5": "empty.onnx",
        "graph.dat": "graph.dat.onnx",
        "served/3": "served/3.onnx",
    }
    assert sorted(passed_over) == ["dataset.h5", "loop"]


def test_what_may_be_a_model_is_never_left_out_in_silence(tmp_path):
    pointer, index = "version https://git-lfs", (MODELS / "cudnn_checkpoint" / "model.ckpt.index").read_bytes()
    put(tmp_path, {"a.7z": b"7z\xbc\xaf", "b.model": pointer, "c.h5.gz": pointer, "d.tar.xz": "", "e.index": index})
    jobs, passed_over = plan(tmp_path)
    assert (sorted(jobs), passed_over) == (["c.h5.gz", "d.tar.xz", "e"], ["a.7z", "b.model"])


def test_each_training_run_gives_one_checkpoint(tmp_path):
    for name in ("run-9", "run-10", "lstm128", "lstm256"):
        put_checkpoint(tmp_path / name)
    assert set(plan(tmp_path)[0]) == {"run-10", "lstm128", "lstm256"}
    put(tmp_path, {"checkpoint": 'model_checkpoint_path: "C:\\\\old\\\\run-9"\r\n'})
    jobs, passed_over = plan(tmp_path)
    assert (set(jobs), passed_over) == ({"run-9", "lstm128", "lstm256"}, ["run-10"])


def test_weights_are_paired_only_where_there_is_no_choice(tmp_path):
    put(tmp_path, dict.fromkeys(["one/net.json", "two/encoder.json", "two/decoder.json"], ARCHITECTURE))
    for name in ("one/epoch1.h5", "two/encoder_weights.h5", "two/best.h5"):
        put_weights(tmp_path / name)
    jobs = plan(tmp_path)[0]
    assert {name: job.source.name for name, job in jobs.items() if job.settings.options.weights} == {
        "one/epoch1.h5": "net.json",
        "two/encoder_weights.h5": "encoder.json",
    }
    assert {"two/best.h5", "two/decoder.json"} < set(jobs)
    assert jobs["one/epoch1.h5"].notes[0].kind == "assumption"


def test_outputs_never_share_a_file():
    names = output_names([PurePath(name) for name in ("m.h5", "M.pb", "m.H5", "m.unverified.h5", "n.tar.gz")])
    assert names == ["m.h5.onnx", "M.pb.onnx", "m.H5.2.onnx", "m.unverified.h5.onnx", "n.onnx"]


def test_outputs_are_named_in_utf8():
    names = output_names([PurePath(name) for name in ("caf\udce9/m.h5", "café/m.pb", "\ufeff../m.h5")])
    assert names == ["café/m.h5.onnx", "café/m.pb.onnx", "\ufeff../m.onnx"]


def test_the_fingerprint_follows_the_choice_of_weights_and_of_version(tmp_path):
    def of(source):
        return fingerprint(Job("m", tmp_path / source, tmp_path, "m.onnx", Settings()))

    folder = shutil.copytree(GRAPHS / "static_rnn_stack" / "saved_model", tmp_path / "served" / "10")
    before = of("served")
    folder = folder.rename(folder.with_name("8"))
    assert of("served") != before
    before = of((folder / "saved_model.pb").rename(folder / "tagger.pb"))
    put(folder, {"variables/variables.data-00000-of-00001": "other weights"})
    assert of(folder / "tagger.pb") != before


def test_a_state_file_that_names_no_possible_file(tmp_path):
    put(tmp_path, {"checkpoint": 'model_checkpoint_path: "a\\000b"'})
    shutil.copy(GRAPHS / "mfcc_lstm" / "frozen.pb", tmp_path)
    assert fingerprint(plan(tmp_path)[0]["frozen.pb"])


def test_the_fingerprint_follows_contents_and_options_but_not_places(tmp_path, monkeypatch):
    def of(folder, **settings):
        return fingerprint(plan_folder(tmp_path / folder, tmp_path, Settings(**settings))[0][0])

    put_checkpoint(tmp_path / "a" / "m")
    put_checkpoint(tmp_path / "b" / "m")
    first = of("a")
    assert first == of("b") == of("a", time_limit=1)
    assert first not in (of("a", seed=1), of("a", options=SourceOptions(outputs=["y"])))
    put(tmp_path, {"b/m.data-00000-of-00001": "other weights"})
    assert first != of("b")
    monkeypatch.setattr("onnx_rnn.commands.batch.jobs.__version__", "99")
    assert first != of("a")


def test_a_link_out_of_the_folder_is_refused(tmp_path):
    put(tmp_path, {"private.h5": KERAS, "in/own.h5": KERAS})
    (tmp_path / "in" / "outer.h5").symlink_to("../private.h5")
    (tmp_path / "in" / "inner.h5").symlink_to("own.h5")
    jobs = plan(tmp_path / "in")[0]
    assert fingerprint(jobs["inner.h5"])
    with pytest.raises(RefusedError, match="leads out of the folder"):
        fingerprint(jobs["outer.h5"])


MANIFEST = """
[defaults]
opset = 15
[[model]]
source = "a/m.h5"
allow_code = true
[[model]]
source = "../ckpt"
output = "speech/small"
outputs = ["logits"]
shape = { x = [1, "time", 8] }
time-limit = 5
opset = 16
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_manifest_gives_each_model_its_options(tmp_path, encoding):
    (tmp_path / "m.toml").write_text(MANIFEST, encoding, newline="\r\n")
    first, second = plan_manifest(
        tmp_path / "m.toml", tmp_path, Settings(seed=3, options=SourceOptions(allow_code=True))
    )
    assert (first.source, first.output, second.output) == (tmp_path / "a/m.h5", "a/m.onnx", "speech/small.onnx")
    assert first.settings == Settings(seed=3, opset=15, options=SourceOptions(allow_code=True))
    options = SourceOptions(outputs=["logits"], shape={"x": [1, "time", 8]})
    assert second.settings == Settings(seed=3, opset=16, time_limit=5, options=options)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ('output = "../m.onnx"', "outside the output folder"),
        ('output = "/m.onnx"', "outside the output folder"),
        ('custom_objects = "x.py"', "asks to run code"),
        ("allow_code = true", "asks to run code"),
        ('ouputs = ["y"]', "Did you mean 'outputs'"),
        ('outputs = "y"', "wrong value for 'outputs'"),
        ("time_limit = nan", "must be positive"),
        ("shape = { x = [0] }", "positive sizes"),
        ('[[model]]\nsource = "n.h5"\noutput = "M.onnx"', "Two models"),
        ("[[model]]\nseed = 1", "Model 2 has no source"),
        ("seed = ", "not valid TOML.*line 3"),
        pytest.param("set = " + "[" * 5000, "not valid TOML", id="deep"),
    ],
)
def test_a_bad_manifest_is_refused(tmp_path, lines, message):
    put(tmp_path, {"m.toml": f'[[model]]\nsource = "m.h5"\n{lines}\n'})
    with pytest.raises(RefusedError, match=message):
        plan_manifest(tmp_path / "m.toml", tmp_path, Settings())
