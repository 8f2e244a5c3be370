"""`batch --scheduler` on a local Dask cluster."""

import json
import os
import shutil
import signal
import subprocess

import pytest

import onnx_rnn
from tests.helpers.batches import batch_command, has_ended, stalling_once, wait_until, write_manifest
from tests.helpers.paths import KERAS1_GRU


@pytest.mark.slow
def test_a_dask_worker_with_other_tolerances_is_refused(tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")
    shutil.copy(KERAS1_GRU, tmp_path)
    (tmp_path / "pyproject.toml").write_text("[tool.onnx-rnn]\natol = 1e-7\n")
    with distributed.LocalCluster(n_workers=1, host="127.0.0.1", dashboard_address=None) as cluster:
        monkeypatch.chdir(tmp_path)
        (model,) = onnx_rnn.batch(tmp_path, tmp_path / "out", scheduler=cluster.scheduler_address).models
    assert (model.status, "1e-07" in model.message) == ("refused", True)


@pytest.mark.slow
def test_dask_finishes_the_job_of_a_worker_that_is_killed(tmp_path):
    distributed = pytest.importorskip("distributed")
    marker, out = tmp_path / "stalled", tmp_path / "out"
    manifest = write_manifest(tmp_path, {"first": "", "second": stalling_once(marker), "third": ""})
    cluster = distributed.LocalCluster(n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster:
        words = batch_command(manifest, "-o", out, "--allow-code", "--json", "--scheduler", cluster.scheduler_address)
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
