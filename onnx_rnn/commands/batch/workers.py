"""Hand jobs to a warm process, which `supervisor.py` implements."""

from __future__ import annotations

import json
import os
import pickle
import signal
import subprocess
import sys
import threading
from contextlib import suppress

from onnx_rnn.commands.batch.jobs import Job
from onnx_rnn.commands.batch.outcomes import Outcome

_ENVIRONMENT = {
    "KERAS_BACKEND": "tensorflow",
    "ORT_DISABLE_TELEMETRY": "1",  # it would start a thread on import, and only a process without threads forks safely
}


class Worker:
    """Starts on its first job, and again if it dies. It ends when its standard input closes, so never outlives us."""

    def __init__(self, verbose: bool = False) -> None:
        self._verbose, self._is_closed, self._lock = verbose, False, threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def convert(self, job: Job) -> Outcome:
        with self._lock:
            if self._is_closed:
                return Outcome(job.name, "crash", "The run was stopped.")
            if self._process is None or self._process.poll() is not None:
                self._process = self._start()
            process = self._process
            assert process.stdin and process.stdout
            with suppress(BrokenPipeError):
                process.stdin.write(pickle.dumps(job))
                process.stdin.flush()
        # The answer is JSON and not a pickle, because it comes from beside an untrusted file.
        if (line := process.stdout.readline()).endswith(b"\n"):
            return Outcome.from_json(json.loads(line))
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)  # the conversion that it can no longer watch
        return Outcome(job.name, "crash", f"The worker ended with status {process.wait()}. Run again with --verbose.")

    def close(self) -> None:
        """Stop the job in hand, if there is one. Any thread may call this."""
        with self._lock:
            self._is_closed = True
        if (process := self._process) and process.stdin:
            with suppress(BrokenPipeError):
                process.stdin.close()
            process.terminate()  # it may be still importing, and not yet watching its input
            process.wait()

    def _start(self) -> subprocess.Popen[bytes]:
        # The worker imports from where we do. With -P, a `numpy.py` in the current folder is not added to that.
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "onnx_rnn.commands.batch.supervisor"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=None if self._verbose else subprocess.DEVNULL,
            env=os.environ | _ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(filter(None, map(str, sys.path)))},
            start_new_session=True,  # Ctrl-C is for the caller, which then closes us in good order
        )
