"""Which models `batch` finds in a folder, and where it writes each."""

import shutil
from pathlib import PurePath

import h5py
import numpy as np

from onnx_rnn.commands.batch.planning import free_names, output_names
from tests.helpers.internals import plan
from tests.helpers.paths import CASES, GRAPHS, KERAS1_GRU, MODELS, copy_checkpoint, write_files

ARCHITECTURE = '{"class_name": "Sequential", "config": []}'


def put_weights(path):
    with h5py.File(path, "w") as file:
        file.attrs["layer_names"] = [b"gru"]


def test_models_are_found_by_content_and_the_tree_is_mirrored(tmp_path):
    write_files(
        tmp_path,
        {
            "a/no extension": KERAS1_GRU.read_bytes(),
            "a/b/M.H5": KERAS1_GRU.read_bytes(),
            "cut.bin": KERAS1_GRU.read_bytes()[:200],
            "empty.h5": "",
        },
    )
    write_files(
        tmp_path,
        {
            ".git/m.h5": KERAS1_GRU.read_bytes(),
            "out/m.h5": KERAS1_GRU.read_bytes(),
            "notes.txt": "\nConst",
            "labels.json": '{"a": 1}',
        },
    )
    write_files(tmp_path, {"asset.meta": "guid: 1", "vectors.index": "IxF2", "labels.pbtxt": "item {}"})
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
    write_files(
        tmp_path, {"a.7z": b"7z\xbc\xaf", "b.model": pointer, "c.h5.gz": pointer, "d.tar.xz": "", "e.index": index}
    )
    jobs, passed_over = plan(tmp_path)
    assert (sorted(jobs), passed_over) == (["c.h5.gz", "d.tar.xz", "e"], ["a.7z", "b.model"])


def test_each_training_run_gives_one_checkpoint(tmp_path):
    for name in ("run-9", "run-10", "lstm128", "lstm256"):
        copy_checkpoint(tmp_path / name)
    assert set(plan(tmp_path)[0]) == {"run-10", "lstm128", "lstm256"}
    write_files(tmp_path, {"checkpoint": 'model_checkpoint_path: "C:\\\\old\\\\run-9"\r\n'})
    jobs, passed_over = plan(tmp_path)
    assert (set(jobs), passed_over) == ({"run-9", "lstm128", "lstm256"}, ["run-10"])


def test_weights_are_paired_only_where_there_is_no_choice(tmp_path):
    write_files(tmp_path, dict.fromkeys(["one/net.json", "two/encoder.json", "two/decoder.json"], ARCHITECTURE))
    for name in ("one/epoch1.h5", "two/encoder_weights.h5", "two/best.h5"):
        put_weights(tmp_path / name)
    jobs = plan(tmp_path)[0]
    assert {name: job.source.name for name, job in jobs.items() if job.settings.options.weights} == {
        "one/epoch1.h5": "net.json",
        "two/encoder_weights.h5": "encoder.json",
    }
    assert "two/best.h5" in jobs
    assert "two/decoder.json" not in jobs, "it would find 'best.h5', which finds it"
    assert jobs["one/epoch1.h5"].notes[0].kind == "assumption"


def test_outputs_never_share_a_file():
    names = free_names([PurePath(name) for name in ("m.h5", "M.pb", "m.H5", "m.unverified.h5", "n.tar.gz")], set())
    assert names == ["m.h5.onnx", "M.pb.onnx", "m.H5.2.onnx", "m.unverified.h5.onnx", "n.onnx"]


def test_outputs_are_named_in_utf8():
    names = free_names([PurePath(name) for name in ("caf\udce9/m.h5", "café/m.pb", "\ufeff../m.h5")], set())
    assert names == ["café/m.h5.onnx", "café/m.pb.onnx", "\ufeff../m.onnx"]


def test_an_export_beside_its_original_leaves_it_the_plain_name(tmp_path):
    exported = (CASES / "onnx" / "tf2onnx_gru_loops" / "model.onnx").read_bytes()
    write_files(tmp_path, {"m.h5": KERAS1_GRU.read_bytes(), "m.onnx": exported, "m.tflite": "cut", "n": exported})
    assert {name: job.output for name, job in plan(tmp_path)[0].items()} == {
        "m.h5": "m.onnx",
        "m.onnx": "m.onnx.onnx",
        "m.tflite": "m.tflite.onnx",
        "n": "n.onnx",
    }


def test_no_output_takes_the_name_of_a_link_to_a_source(tmp_path):
    folder = tmp_path.resolve()
    (folder / "link.onnx").symlink_to("m.onnx")
    names = [PurePath("link.onnx"), PurePath("m.onnx")]
    assert output_names(names, [folder / name for name in names], folder) == ["link.onnx.onnx", "m.onnx.onnx"]
