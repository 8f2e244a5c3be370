"""Measure and stop a process together with the processes that it started, such as ONNX Runtime's."""

from __future__ import annotations

import os
import time
from contextlib import suppress

import psutil

_SEARCH_SECONDS = 0.25


class ProcessTree:
    def __init__(self, pid: int) -> None:
        self._root = psutil.Process(pid)
        self._descendants: list[psutil.Process] = []
        self._next_search = 0.0

    def resident_bytes(self) -> int:
        # Finding the descendants reads the machine's whole process table, which is too slow for every call.
        if time.monotonic() >= self._next_search:
            self._find_descendants()
        total = 0
        with suppress(psutil.Error):  # any of them may have just ended
            total, command = self._root.memory_info().rss, self._root.cmdline()
            for process in self._descendants:
                with suppress(psutil.Error):
                    if process.cmdline() != command:  # until it runs its own program, it shows its parent's memory
                        total += process.memory_info().rss
        return total

    def kill(self) -> None:
        self._find_descendants()
        ourselves_last = sorted((self._root, *self._descendants), key=lambda process: process.pid == os.getpid())
        for process in ourselves_last:
            with suppress(psutil.Error):
                process.kill()

    def _find_descendants(self) -> None:
        with suppress(psutil.Error):
            self._descendants = self._root.children(recursive=True)
        self._next_search = time.monotonic() + _SEARCH_SECONDS


def is_running(process: psutil.Process) -> bool:
    """Unlike psutil's own test, this is false for a process that has ended and that nobody has waited for yet."""
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
