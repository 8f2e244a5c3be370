"""A model that crashes or hangs fails alone, and a run that is stopped can be resumed."""

import signal
import subprocess
from contextlib import suppress

import psutil
import pytest

import onnx_rnn
from onnx_rnn import RefusedError, SourceOptions
from tests.helpers.batches import batch_command, has_ended, stalling_once, statuses, wait_until, write_manifest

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


@pytest.mark.slow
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
@pytest.mark.slow
def test_a_stopped_run_leaves_no_process_and_resumes(tmp_path, stop):
    marker, out = tmp_path / "stalled", tmp_path / "out"
    manifest = write_manifest(tmp_path, {"first": "", "second": stalling_once(marker)})
    words = batch_command(manifest, "-o", out, "--workers", 1, "--allow-code")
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


@pytest.mark.slow
def test_a_conversion_ends_when_its_supervisor_is_killed(tmp_path):
    marker = tmp_path / "stalled"
    code = f"import os, time; print(os.getpid(), file=open({str(marker)!r}, 'w'), flush=True)"
    manifest = write_manifest(tmp_path, {"orphan": f"{code}; os.kill(os.getppid(), 9); time.sleep(1000)"})
    result = onnx_rnn.batch(manifest, tmp_path / "out", options=SourceOptions(allow_code=True))
    assert statuses(result) == {"orphan.h5": "crash"}
    with suppress(psutil.NoSuchProcess):  # in a container, nothing may wait for an orphan, so it can stay a zombie
        orphan = psutil.Process(int(marker.read_text()))
        wait_until(lambda: orphan.status() == psutil.STATUS_ZOMBIE)
