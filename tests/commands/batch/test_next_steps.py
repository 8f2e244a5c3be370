"""Each model is grouped by what to do next, and its command works when it is pasted into a shell."""

import os
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path
from typing import get_args

import pytest

from onnx_rnn.commands.batch.attempt import attempt
from onnx_rnn.commands.batch.jobs import Job, Settings
from onnx_rnn.commands.batch.next_steps import STEPS, with_next_step
from onnx_rnn.commands.batch.outcomes import NextStep, Outcome
from onnx_rnn.commands.batch.receipts import settle
from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.notes import Note
from onnx_rnn.core.options import SourceOptions
from onnx_rnn.core.refusals import DamagedError, NeedsCodeError
from tests.helpers.commands import cli
from tests.helpers.paths import CASES, GRAPHS, KERAS1_GRU


@pytest.fixture(autouse=True)
def _in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class ThisProcess:
    convert = staticmethod(attempt)


def job_for(name, **settings):
    return Job(name, Path(name).absolute(), Path("out").absolute(), "m.onnx", Settings(**settings))


def settled(job):
    return with_next_step(job, Outcome.from_json(settle(job, ThisProcess()).to_json().encode()))


def pasted(command):
    """The arguments that a real shell gives to onnx-rnn."""
    script = f"onnx-rnn() {{ printf '%s\\0' \"$@\"; }}\n{command}"
    printed = subprocess.run(["bash", "-c", script], capture_output=True, check=True).stdout
    return [os.fsdecode(word) for word in printed.split(b"\0")[:-1]]


def test_every_step_has_a_heading():
    assert set(STEPS) == set(get_args(NextStep))


@pytest.mark.parametrize(
    ("outcome", "step", "command"),
    [
        (Outcome("m", "verified", output="m.onnx"), "use", None),
        (Outcome("m", "verified", output="m.onnx", notes=[Note("warning", "")]), "read_warnings", None),
        (Outcome("m", "verified", output="m.onnx", not_run=["web"]), "read_warnings", "verify out/m.onnx --target web"),
        (Outcome("m", "drift", output="u.onnx"), "study_drift", "verify out/u.onnx --target web"),
        (Outcome("m", "timeout"), "raise_limit", "convert m -o out/m.onnx --target web"),
        (Outcome("m", "unverified", output="u.onnx"), "make_it_run", "convert m -o out/m.onnx --target web"),
        (Outcome("m", "crash"), "report_fault", "convert m -o out/m.onnx --target web --verbose"),
        (Outcome("m", "ignored"), None, None),
        (Outcome.of_refusal("m", RefusedError("It is damaged. Add --signature.")), "inspect", "inspect m"),
        (Outcome.of_refusal("m", DamagedError("")), "replace_file", "convert m -o out/m.onnx --target web"),
        (
            Outcome.of_refusal("m", RefusedError("", remedy={"signature": "a b"})),
            "add_option",
            "convert m -o out/m.onnx --signature 'a b' --target web",
        ),
        (
            Outcome.of_refusal("m", NeedsCodeError.undefined("")),
            "supply_code",
            "convert m -o out/m.onnx --custom-objects CUSTOM_OBJECTS.py --target web",
        ),
    ],
)
def test_the_step_follows_from_the_status_and_the_kind_of_refusal(outcome, step, command):
    result = with_next_step(job_for("m", targets=["web"]), outcome)
    assert (result.next_step, result.command) == (step, command and f"onnx-rnn {command}")


@pytest.mark.parametrize(
    "name", ["a  b.h5", 'it\'s "x".h5', "$(echo a)`echo b`;*!.h5", "<b>&amp;", "é\\'\n1\x1b\u202e", "caf\udce9", "-o"]
)
def test_a_shell_reads_any_name_back(name):
    command = with_next_step(job_for(name), Outcome(name, "refused")).command
    assert command.isprintable()
    assert pasted(command) == ["inspect", "./-o" if name == "-o" else name]


def test_a_command_keeps_the_model_s_own_settings(tmp_path):
    options = SourceOptions(weights=tmp_path / "w.h5", shape={"x": [1, "time"]})
    job = job_for("m", options=options, opset=15, streaming=True, data=tmp_path / "d.npz", atol=0.0, time_limit=900)
    assert with_next_step(job, Outcome("m", "memory")).command == (
        "onnx-rnn convert m -o out/m.onnx --shape x=1,time --weights w.h5 --opset 15 --streaming --data d.npz "
        "--atol 0.0 --timeout 900"
    )


def test_a_path_through_a_link_leads_to_the_same_file(tmp_path):
    (tmp_path / "real" / "deep").mkdir(parents=True)
    (tmp_path / "link").symlink_to(tmp_path / "real" / "deep")
    assert with_next_step(job_for("link/../m"), Outcome("m", "refused")).command == "onnx-rnn inspect real/m"


@pytest.mark.slow
@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"version https://git-lfs.github.com/spec/v1",
        b"<!doctype html>",
        b"PK\3\4 and no more",
        b'{"class_name": "Sequ',
        KERAS1_GRU,
        GRAPHS / "mfcc_lstm" / "frozen.pb",
        CASES / "onnx" / "tf2onnx_gru_loops" / "model.onnx",
    ],
    ids=["empty", "lfs", "html", "zip", "json", "hdf5", "graph", "onnx"],
)
def test_a_damaged_file_of_any_format_is_to_be_replaced(content):
    Path("m").write_bytes(content if isinstance(content, bytes) else content.read_bytes()[:3001])
    assert settled(job_for("m")).next_step == "replace_file"


@pytest.mark.slow
def test_the_command_for_weights_without_their_script_converts_them():
    folder = Path("Al's <old> runs")
    folder.mkdir()
    for name in ("weights.h5", "train.py"):
        shutil.copy(CASES / "keras" / "k224_script" / name, folder)
    outcome = settled(job_for(f"{folder}/weights.h5"))
    assert (outcome.status, outcome.next_step) == ("refused", "supply_code")
    assert cli(*pasted(outcome.command)).exit_code == 0
    assert Path("out/m.onnx").is_file()


@pytest.mark.slow
def test_drift_has_plots_and_a_command_that_repeats_it_and_a_user_s_page_is_kept():
    shutil.copy(KERAS1_GRU, "m.h5")
    job = job_for("m.h5", atol=0, rtol=0)
    outcome = settled(job)
    assert (outcome.next_step, outcome.page) == ("study_drift", "m.unverified.report.html")
    assert "<polyline" in Path("out", outcome.page).read_text()
    assert cli(*pasted(outcome.command)).exit_code == 1

    Path("out/m.report.html").write_text("mine")
    outcome = settled(replace(job, settings=Settings()))
    assert (outcome.status, outcome.page, Path("out/m.report.html").read_text()) == ("verified", None, "mine")
    assert "m.report.html" in outcome.notes[-1].text
