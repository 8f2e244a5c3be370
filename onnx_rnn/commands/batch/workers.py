"""Send jobs to a long-lived process that runs `supervisor.py`, and read its answers."""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
import threading
from contextlib import suppress

from onnx_rnn.commands.batch.jobs import Job
from onnx_rnn.commands.batch.outcomes import Outcome

START_METHOD = "fork" if sys.platform == "linux" else "spawn"
"""How each model gets its process. `fork` saves importing TensorFlow, but is unsafe on macOS and absent on Windows."""
_ENVIRONMENT = {
    "KERAS_BACKEND": "tensorflow",
    "ORT_DISABLE_TELEMETRY": "1",  # it would start a thread on import, and only a process without threads forks safely
}


class Worker:
    """Converts one job at a time. Its process starts with the first job, restarts if it dies, and ends with ours."""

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
            with suppress(OSError):  # if it has just died, that is reported below
                process.stdin.write(pickle.dumps(job))
                process.stdin.flush()
        # The answer is JSON and not a pickle, because it comes from a process that has read an untrusted file.
        if (line := process.stdout.readline()).endswith(b"\n"):
            return Outcome.from_json(line)
        return Outcome(job.name, "crash", f"The worker ended with status {process.wait()}. Run again with --verbose.")

    def close(self) -> None:
        """Stop the running job, if there is one. Any thread may call this."""
        with self._lock:
            self._is_closed = True
        if (process := self._process) and process.stdin:
            with suppress(OSError):
                process.stdin.close()
            process.terminate()  # it reads its input only between jobs
            process.wait()

    def _start(self) -> subprocess.Popen[bytes]:
        # The worker imports from where we do. With -P, a `numpy.py` in the current folder is not added to that.
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "onnx_rnn.commands.batch.supervisor", START_METHOD, str(os.getpid())],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=None if self._verbose else subprocess.DEVNULL,
            env=os.environ | _ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(filter(None, map(str, sys.path)))},
            # Ctrl-C must reach only the caller, which then closes its workers. The second line is for Windows.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
