"""A warm worker: import the frameworks once, then fork for each model and hold the fork to its limits.

This process never opens a model or runs an op. Each fork therefore starts from the same state, whatever the last one
did or leaked, and a crash costs no new import.
"""

from __future__ import annotations

import gc
import json
import math
import os
import pickle
import select
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from contextlib import suppress
from dataclasses import asdict, replace
from importlib import import_module
from pathlib import Path
from typing import NoReturn

from onnx_rnn.commands.batch.attempt import attempt, over_memory
from onnx_rnn.commands.batch.jobs import Job
from onnx_rnn.commands.batch.outcomes import Outcome

_WARM_MODULES = (
    *("onnx_rnn.from_tensorflow.models", "onnx_rnn.from_tensorflow.references"),
    *("keras", "tf_keras", "tf2onnx", "onnxruntime", "numpy.random"),
)
_POLL_SECONDS = 0.02 if sys.platform == "linux" else 0.2
_GRACE_SECONDS = 10


def serve() -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what the frameworks print is no answer
    gc.disable()
    for name in _WARM_MODULES:
        import_module(name)
    gc.freeze()  # a fork's collector would otherwise copy every page that it visits
    gc.enable()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with suppress(EOFError, BrokenPipeError):
        while True:
            job = pickle.load(sys.stdin.buffer)
            print(json.dumps(asdict(_supervise(job, answers.fileno()))), file=answers, flush=True)


def _supervise(job: Job, answers: int) -> Outcome:
    started = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="onnx-rnn-", ignore_cleanup_errors=True) as scratch:
        result = Path(scratch, "outcome.json")
        if (pid := os.fork()) == 0:
            _be_the_fork(job, result, answers)
        outcome, wait_status, peak = _watch(pid, job, started)
        if outcome is None:
            try:
                outcome = Outcome.from_json(json.loads(result.read_bytes()))
            except (OSError, ValueError):
                outcome = _crash(job, os.waitstatus_to_exitcode(wait_status))
    return replace(outcome, seconds=round(time.monotonic() - started, 3), peak_memory_bytes=peak)


def _be_the_fork(job: Job, result: Path, answers: int) -> NoReturn:
    try:
        os.close(answers)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.alarm(min(math.ceil(job.settings.time_limit) + _GRACE_SECONDS, 2**31 - 1))  # should the watcher die
        with suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")  # if the machine runs out, this is what to kill
        tempfile.tempdir = os.environ["TMPDIR"] = str(result.parent)
        result.write_text(json.dumps(asdict(attempt(job))))
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _watch(pid: int, job: Job, started: float) -> tuple[Outcome | None, int, int]:
    """Wait for the fork. Returns the limit that it broke, if any, its wait status, and its peak memory in bytes."""
    broken, seconds, ended, peak = None, job.settings.time_limit, 0, 0
    try:
        while broken is None and not ended:
            if select.select([0], [], [], _POLL_SECONDS)[0]:
                raise EOFError  # nothing is sent during a job, so the caller has gone
            ended, wait_status = os.waitpid(pid, os.WNOHANG)
            peak = max(peak, 0 if ended else _resident_bytes(pid))
            if not ended and peak > job.settings.memory_limit * 2**30:
                broken = over_memory(job)
            elif not ended and time.monotonic() - started > seconds:
                message = f"It was stopped at the limit of {seconds:g} s. If it is sound, raise --time-limit."
                broken = Outcome(job.name, "timeout", message)
    finally:
        if not ended:
            os.kill(pid, signal.SIGKILL)
            _, wait_status = os.waitpid(pid, 0)
    return broken, wait_status, peak


def _resident_bytes(pid: int) -> int:
    """Of a process and its children, since ONNX Runtime runs in one of those."""
    if sys.platform != "linux":
        table = subprocess.run(["ps", "-Ao", "pid=,ppid=,rss="], capture_output=True, check=False).stdout
        rows = ([*map(int, line.split())] for line in table.splitlines())
        return sum(row[2] for row in rows if pid in row[:2]) * 1024
    total = 0
    with suppress(OSError):  # it may have just ended
        total = int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        # Until a child has started its own program, it shows its parent's memory as its own.
        command = Path(f"/proc/{pid}/cmdline").read_bytes()
        started = (child for child in children if Path(f"/proc/{child}/cmdline").read_bytes() != command)
        total += sum(_resident_bytes(int(child)) for child in started)
    return total


def _crash(job: Job, status: int) -> Outcome:
    if status == -signal.SIGKILL:
        message = "The conversion was killed, most likely because the machine ran out of memory. Use fewer --workers."
    else:
        how = f"crashed ({signal.strsignal(-status)})" if status < 0 else f"ended early, with status {status}"
        message = f"The conversion {how}. The file may be damaged; `onnx-rnn convert --verbose` shows more."
    return Outcome(job.name, "crash", message)


if __name__ == "__main__":
    serve()
