"""Real batches: failures stay with their model, and a run can be repeated, interrupted or killed."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import pytest

import onnx_rnn
from onnx_rnn import RefusedError, SourceOptions
from onnx_rnn.commands.batch.attempt import attempt
from onnx_rnn.commands.batch.jobs import Settings
from onnx_rnn.commands.batch.planning import plan_folder

MODEL = Path(__file__).parents[1] / "models" / "keras1_gru.h5"
ODD_NAME = "<b>[red]\x1b&#?.h5"
MISBEHAVIOUR = {
    "abort": "import os; os.abort()",
    "hang": "import time; time.sleep(1000)",
    "greed": """
import subprocess, sys
# A child takes the memory, as ONNX Runtime would. It ends when its input closes.
subprocess.Popen([sys.executable, "-c", "kept = b'x' * 2**30; input()"], stdin=subprocess.PIPE).wait()
""",
    "litter": "import numpy; numpy.allclose = numpy.abs = numpy.asarray = None",
    "patricide": "import os; os.kill(os.getppid(), 9)",
}


def command(*words):
    return [sys.executable, "-m", "onnx_rnn", "batch", *map(str, words)]


def write_manifest(folder, code_by_name, **limits_by_name):
    """The user's own code is the one way to make a real conversion misbehave on purpose."""
    tables = []
    for name, code in code_by_name.items():
        (folder / name).mkdir()
        (folder / name / "code.py").write_text(code)
        shutil.copy(MODEL, folder / f"{name}.h5")
        keys = f'source = "{name}.h5"\ncustom_objects = "{name}/code.py"\n{limits_by_name.get(name, "")}'
        tables.append(f"[[model]]\n{keys}\n")
    (folder / "models.toml").write_text("".join(tables))
    return folder / "models.toml"


def stalling_once(marker):
    """Code that hangs the first time that it runs, once it has written its process id to `marker`."""
    return f"""
import os, pathlib, time
if not (marker := pathlib.Path({str(marker)!r})).exists():
    marker.with_suffix(".part").write_text(str(os.getpid()))
    marker.with_suffix(".part").rename(marker)
    time.sleep(1000)
"""


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def has_ended(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return True
    return False


def statuses(result):
    return {model.name: "unchanged" if model.unchanged else model.status for model in result.models}


def test_a_mixed_folder_is_converted_reported_and_not_converted_again(tmp_path):
    source, out = tmp_path / "in", tmp_path / "out"
    (source / "team").mkdir(parents=True)
    for name in ("team/good.h5", ODD_NAME):
        shutil.copy(MODEL, source / name)
    (source / "cut.h5").write_bytes(MODEL.read_bytes()[:9000])
    with zipfile.ZipFile(source / "photos.zip", "w") as archive:
        archive.writestr("readme.txt", "nothing")

    done = subprocess.run(command(source, "-o", out, "--workers", 1), capture_output=True, text=True)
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

    good = (out / "team" / "good.onnx").read_bytes()
    (out / "team" / "good.onnx").write_bytes(good[:-1])
    shutil.copy(MODEL, source / "cut.h5")
    again = onnx_rnn.batch(source, out, workers=1)
    assert statuses(again) == {
        ODD_NAME: "unchanged",
        "photos.zip": "unchanged",
        "cut.h5": "verified",
        "team/good.h5": "verified",
    }
    assert again.passed
    assert (out / "team" / "good.onnx").read_bytes() == (out / "cut.onnx").read_bytes() == good

    (source / "cut.h5").write_bytes(b"")
    broken = next(model for model in onnx_rnn.batch(source, out).models if model.name == "cut.h5")
    assert (broken.status, broken.output, (out / "cut.onnx").read_bytes()) == ("refused", None, good)
    assert "from an earlier run" in broken.notes[0].text


def test_a_model_that_misbehaves_costs_only_itself(tmp_path):
    order = ["abort", "hang", "greed", "litter", "after_litter", "patricide", "after_patricide"]
    code = {name: MISBEHAVIOUR.get(name, "") for name in order}
    manifest = write_manifest(tmp_path, code, hang="time_limit = 0.5", greed="memory_limit = 1")
    result = onnx_rnn.batch(manifest, tmp_path / "out", options=SourceOptions(allow_code=True), workers=1)
    found = statuses(result)
    assert found.pop("litter.h5") != "verified"
    assert found == {
        "abort.h5": "crash",
        "hang.h5": "timeout",
        "greed.h5": "memory",
        "after_litter.h5": "verified",
        "patricide.h5": "crash",
        "after_patricide.h5": "verified",
    }
    assert result.exit_status == 4
    assert {path.stem for path in (tmp_path / "out").glob("*.onnx")} == {"after_litter", "after_patricide"}


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL], ids=lambda stop: stop.name)
def test_a_stopped_run_leaves_no_process_and_resumes(tmp_path, stop):
    marker, out = tmp_path / "stalled", tmp_path / "out"
    manifest = write_manifest(tmp_path, {"first": "", "second": stalling_once(marker)})
    words = command(manifest, "-o", out, "--workers", 1, "--allow-code")
    # A shell's background job inherits an ignored SIGINT.
    with subprocess.Popen(words, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as run:
        try:
            wait_until(marker.exists)
            with pytest.raises(RefusedError, match="Another batch"):
                onnx_rnn.batch(manifest, out, options=SourceOptions(allow_code=True))
        finally:
            run.send_signal(stop)
    assert run.returncode == (130 if stop == signal.SIGINT else -stop)
    wait_until(lambda: has_ended(int(marker.read_text())))
    assert [path.name for path in out.glob("*.onnx")] == ["first.onnx"]

    (out / ".onnx-rnn-left").mkdir()
    (out / ".onnx-rnn-left" / "model.onnx").write_bytes(b"half")
    result = onnx_rnn.batch(manifest, out, options=SourceOptions(allow_code=True), workers=1)
    assert statuses(result) == {"first.h5": "unchanged", "second.h5": "verified"}
    assert not list(out.rglob(".onnx-rnn-*"))


def test_a_fault_of_ours_costs_only_its_model(tmp_path, monkeypatch):
    monkeypatch.setattr("onnx_rnn.commands.batch.receipts.fingerprint", lambda job: 1 / 0)
    result = onnx_rnn.batch(write_manifest(tmp_path, {"a": "", "b": ""}).parent, tmp_path / "out")
    assert statuses(result) == {"a.h5": "crash", "b.h5": "crash"}


def test_a_name_that_is_too_long_and_a_hollow_keras_file_are_refused(tmp_path):
    shutil.copy(MODEL, tmp_path / f"{'n' * 250}.h5")
    with zipfile.ZipFile(tmp_path / "m.keras", "w") as archive:
        archive.writestr("metadata.json", "{}")
    jobs, _ = plan_folder(tmp_path, tmp_path, Settings())
    assert [attempt(job).status for job in jobs] == ["refused", "refused"]


def test_a_dask_worker_with_other_tolerances_is_refused(tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")
    shutil.copy(MODEL, tmp_path)
    (tmp_path / "pyproject.toml").write_text("[tool.onnx-rnn]\natol = 1e-7\n")
    with distributed.LocalCluster(n_workers=1, host="127.0.0.1", dashboard_address=None) as cluster:
        monkeypatch.chdir(tmp_path)
        (model,) = onnx_rnn.batch(tmp_path, tmp_path / "out", scheduler=cluster.scheduler_address).models
    assert (model.status, "1e-07" in model.message) == ("refused", True)


def test_dask_finishes_the_job_of_a_worker_that_is_killed(tmp_path):
    distributed = pytest.importorskip("distributed")
    marker, out = tmp_path / "stalled", tmp_path / "out"
    manifest = write_manifest(tmp_path, {"first": "", "second": stalling_once(marker), "third": ""})
    cluster = distributed.LocalCluster(n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster:
        words = command(manifest, "-o", out, "--allow-code", "--json", "--scheduler", cluster.scheduler_address)
        with subprocess.Popen(words, stdout=subprocess.PIPE) as run:
            try:
                wait_until(lambda: marker.exists() or run.poll() is not None)
                (nanny,) = cluster.workers.values()
                os.kill(nanny.pid, signal.SIGKILL)
                document = json.loads(run.communicate(timeout=300)[0])
            finally:
                run.kill()
    assert (run.returncode, document["batch"]["counts"]) == (0, {"verified": 3})
    assert has_ended(int(marker.read_text()))
    assert onnx_rnn.verify(out / "second.onnx").passed
