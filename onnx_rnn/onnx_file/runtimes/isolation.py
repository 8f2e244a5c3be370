"""Keep ONNX Runtime in a process of its own, so that an abort or a hang costs one result and not the command."""

from __future__ import annotations

import contextlib
import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any

from onnx_rnn.core.errors import UnverifiedError, brief

DEFAULT_TIMEOUT = 600.0
_WORKER = Path(__file__).with_name("worker.py")


class RuntimeFailure(UnverifiedError):
    """ONNX Runtime would not load the model, or not run it on a probe."""


class Runtime:
    """ONNX Runtime in this process. `call` runs a method of `worker.Server`."""

    def __init__(self) -> None:
        self.released: list[int] = []
        """Sessions that nobody holds any more. They are closed with the next call."""
        self._server: Any = None

    def call(self, purpose: str, method: str, *arguments: Any) -> Any:
        released = [self.released.pop() for _ in range(len(self.released))]
        worked, result = self._exchange((released, method, arguments))
        if not worked:
            raise RuntimeFailure(f"ONNX Runtime cannot {purpose}: {brief(Exception(result))}")
        return result

    def _exchange(self, request: tuple[Any, ...]) -> Any:
        from onnx_rnn.onnx_file.runtimes.worker import Server

        self._server = self._server or Server()
        return self._server.answer(*request)


class IsolatedRuntime(Runtime):
    """A plain subprocess, since a pool's daemonic workers may not use multiprocessing. Once dead, it stays dead."""

    def __init__(self, timeout: float = DEFAULT_TIMEOUT) -> None:
        super().__init__()
        self._timeout, self._death = timeout, ""
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, map(str, sys.path)))}
        environment.setdefault("MALLOC_MMAP_THRESHOLD_", str(1 << 20))  # glibc then returns what loading has freed
        self._process: Any = subprocess.Popen(
            [sys.executable, "-P", str(_WORKER)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=environment,
        )

    def __enter__(self) -> IsolatedRuntime:
        return self

    def __exit__(self, *error: object) -> None:
        self._process.kill()
        self._process.wait()
        for stream in (self._process.stdin, self._process.stdout, self._log):
            with contextlib.suppress(OSError):
                stream.close()

    def _exchange(self, request: tuple[Any, ...]) -> Any:
        if self._death:
            raise RuntimeFailure(self._death)
        expired = threading.Event()

        def give_up() -> None:
            expired.set()
            self._process.kill()

        timer = threading.Timer(min(self._timeout, threading.TIMEOUT_MAX), give_up)
        timer.start()
        try:
            pickle.dump(request, self._process.stdin, pickle.HIGHEST_PROTOCOL)
            self._process.stdin.flush()
            worked, result = pickle.load(self._process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            status = self._process.wait()
            if expired.is_set():
                self._death = (
                    f"ONNX Runtime gave no answer in {self._timeout:g} s. If it is just slow, raise --timeout."
                )
            else:
                cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
                last_words = " ".join(self._logged()[-2:]) or "It left no message."
                self._death = f"ONNX Runtime crashed ({cause}). {brief(Exception(last_words))}"
            raise RuntimeFailure(self._death) from None
        finally:
            timer.cancel()
        if not worked and result.endswith("did not start"):  # the cause is only in the log
            result += "".join(f". {line}" for line in self._logged() if "Failed to" in line)
        return worked, result

    def _logged(self) -> list[str]:
        self._log.seek(0)
        text = re.sub(r"\x1b\[[\d;]*m", "", self._log.read().decode(errors="replace"))
        return [re.sub(r"^[\d\- :.]+\[.*?\] ", "", line) for line in text.splitlines() if line.strip()]
