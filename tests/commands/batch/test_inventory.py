"""The sizes of models, and the summary of the files that belong to none."""

import shutil

from onnx_rnn.commands.batch.inventory import other_files, with_sizes
from onnx_rnn.commands.batch.jobs import Settings
from onnx_rnn.commands.batch.outcomes import OtherFiles, Outcome
from onnx_rnn.commands.batch.planning import plan_folder
from tests.helpers.paths import CASES, GRAPHS, KERAS1_GRU, copy_checkpoint, write_files


def others(root, folder):
    return other_files(root, folder, *plan_folder(root, folder, Settings()))


def test_the_parts_of_models_are_not_other_files(tmp_path):
    shutil.copytree(GRAPHS / "static_rnn_stack" / "saved_model", tmp_path / "served")
    for name in ("run-9", "run-10"):
        copy_checkpoint(tmp_path / name)
    exported = next(CASES.glob("tfjs/**/*.bin")).parent
    shutil.copytree(exported, tmp_path / "web", ignore=lambda _, names: set(names) - {"model.json", *shards(names)})
    write_files(
        tmp_path,
        {
            "checkpoint": 'model_checkpoint_path: "run-10"',
            "served/fingerprint.pb": "x",
            "served/NOTES": "abc",
            "a.7z": b"7z\xbc\xaf",
            "net.PT": "abcde",
            ".git/config": "x",
            "out/old.txt": "x",
        },
    )
    assert others(tmp_path, tmp_path / "out") == [
        OtherFiles(".pt", 1, 5, ["net.PT"]),
        OtherFiles("", 1, 3, ["served/NOTES"]),
    ]


def shards(names):
    return [name for name in names if name.endswith(".bin")]


def test_the_batch_s_own_files_are_not_listed_if_it_writes_into_its_source(tmp_path):
    own = ["m.reference.npz", "m.report.html", "m.unverified.report.html", "batch-report.html"]
    write_files(tmp_path, {"m.h5": KERAS1_GRU.read_bytes(), **dict.fromkeys(own, "x")})
    assert others(tmp_path, tmp_path) == []


def test_many_files_give_a_short_list_that_counts_them_all(tmp_path):
    names = [f"rows/{n}.csv" for n in range(100)] + [f"part.{n:04}" for n in range(50)]
    write_files(tmp_path, dict.fromkeys(names + [f"f.e{n}" for n in range(40)], "x") | {"net.pt": "x" * 1000})
    kinds = others(tmp_path, tmp_path / "out")
    assert [(kind.ending, kind.count) for kind in kinds[:3]] == [(".pt", 1), (".csv", 100), (".#", 50)]
    assert (len(kinds), kinds[-1].ending, sum(kind.count for kind in kinds)) == (31, None, 191)
    assert max(len(kind.examples) for kind in kinds) == 5


def test_a_size_counts_a_model_s_own_files_and_not_its_neighbours(tmp_path):
    copy_checkpoint(tmp_path / "run")
    checkpoint = sum(path.stat().st_size for path in tmp_path.glob("run.*"))
    shutil.copy(GRAPHS / "mfcc_lstm" / "frozen.pb", tmp_path)
    jobs, _ = plan_folder(tmp_path, tmp_path / "out", Settings())
    sizes = {job.name: with_sizes(job, Outcome(job.name, "refused")).source_bytes for job in jobs}
    assert sizes == {"run": checkpoint, "frozen.pb": (tmp_path / "frozen.pb").stat().st_size}
