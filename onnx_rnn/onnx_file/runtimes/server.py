"""What a runtime's adapter must provide, and the server that lets a parent process call it.

Run as `python server.py ADAPTER.py`, it answers requests on its standard streams. Arguments and results are plain
values, which can cross a pipe. It imports nothing from onnx_rnn, and not onnx either, so that it starts quickly.
"""

from __future__ import annotations

import os
import pickle
import platform
import queue
import runpy
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import IO, Any, Protocol

import numpy as np

Feed = Mapping[str, Any]
NodePlace = tuple[str, str, str]
"""A node's name, its op, and the provider that ran it."""

_LEAST_TIMED_RUNS = 5
_TURN_SECONDS = 0.004
_ARCHITECTURES = {"aarch64": "arm64", "amd64": "x86_64"}


class Model(Protocol):
    """A loaded model."""

    inputs: list[str]
    outputs: list[str]

    def run(self, outputs: Sequence[str], feed: Feed) -> Sequence[Any]:
        """The values of these outputs."""

    def placements(self, feed: Feed) -> list[NodePlace] | None:
        """Where each node runs, or None if the runtime does not tell. It may run `feed` to find out."""


class Adapter(Protocol):
    """A runtime. A provider is one of the devices or back ends that it can compute on.

    One that computes in yet another process also has its own `machine` and `measure`, to which `Server`'s defer.
    """

    def describe(self) -> tuple[str, list[str], list[str]]:
        """Its version, the providers that are installed, and all providers that it knows of."""

    def use(self, provider: str, options: dict[str, str]) -> bool:
        """Load later models on this provider, and not on the CPU. Returns whether software imitates the device."""

    def load(self, model: str | bytes, folder: str, threads: int | None) -> Model:
        """Load a path or a serialized model, whose external weights are in `folder`. `threads` is set for timing."""


class Server:
    """Holds loaded models under numbers."""

    def __init__(self, adapter: Path) -> None:
        self._adapter: Adapter = runpy.run_path(str(adapter))["Adapter"]()
        self._models: dict[int, Model] = {}
        self.describe, self.use = self._adapter.describe, self._adapter.use

    def machine(self) -> tuple[str, bool]:
        """The fields of `runtime.Machine`."""
        return self._adapter.machine() if hasattr(self._adapter, "machine") else (architecture(), _is_emulated())

    def load(self, number: int, model: str | bytes, folder: str, threads: int | None = None) -> list[str]:
        self._models[number] = self._adapter.load(model, folder, threads)
        return self._models[number].inputs

    def run(self, number: int, feed: Feed, outputs: Sequence[str] | None) -> dict[str, Any]:
        model = self._models[number]
        names = model.outputs if outputs is None else list(outputs)
        return dict(zip(names, map(_without_objects, model.run(names, feed)), strict=True))

    def timed_turn(self, number: int, feed: Feed) -> float:
        model = self._models[number]
        return timed_turn(partial(model.run, model.outputs, feed))

    def placements(self, number: int, feed: Feed) -> list[NodePlace] | None:
        return self._models[number].placements(feed)

    def caveat(self, number: int) -> str | None:
        """What the adapter had to do for the runs so far that a plain program would not, if its model tells."""
        return getattr(self._models[number], "caveat", None)

    def measure(self, path: str, threads: int, feed: Feed, seconds: float) -> dict[str, Any]:
        """The fields of `runtime.Measured`."""
        if hasattr(self._adapter, "measure"):
            return dict(self._adapter.measure(path, threads, feed, seconds, _LEAST_TIMED_RUNS))
        import psutil

        before, start = psutil.Process().memory_info().rss, time.perf_counter()
        model = self._adapter.load(path, os.path.dirname(path), threads)
        load_seconds, run = time.perf_counter() - start, partial(model.run, model.outputs, feed)
        warming = durations(run, seconds / 10, least=2)
        peak = _peak_bytes()
        return {
            "load_seconds": load_seconds,
            "first_run_seconds": warming[0],
            "memory_bytes": peak and peak - before,
            "durations": durations(run, seconds, _LEAST_TIMED_RUNS),
            "placements": model.placements(feed),
        }

    def answer(self, released: Sequence[int], method: str, arguments: Sequence[Any]) -> tuple[bool, Any]:
        """Unload the `released` models, then call a method. Returns whether it worked, and its result or error."""
        for number in released:
            self._models.pop(number, None)
        try:
            return True, getattr(self, method)(*arguments)
        except Exception as error:  # a runtime's error classes share no base
            return False, str(error) or type(error).__name__


def _without_objects(value: Any) -> Any:
    """Runtimes give strings as objects, which cannot be stored without pickle."""
    return value.astype(str) if isinstance(value, np.ndarray) and value.dtype == object else value


def durations(call: Callable[[], object], seconds: float, least: int) -> list[float]:
    """Repeat a call for `seconds`, and at least `least` times. Returns how long each one took."""
    found: list[float] = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or len(found) < least:
        call()
        found.append(time.perf_counter() - start)
    return found


def timed_turn(call: Callable[[], object]) -> float:
    """Repeat a call for a moment. Returns the CPU time of one, which leaves out waiting for a core."""
    clock = time.process_time if _has_fine_cpu_clock() else time.perf_counter
    call()  # whatever ran before has emptied the caches
    start = clock()
    count = len(durations(call, _TURN_SECONDS, least=1))
    return (clock() - start) / count


@cache
def _has_fine_cpu_clock() -> bool:
    """Windows and some sandboxes count CPU time in ticks that are longer than a turn."""
    return len({time.process_time() for _ in range(200)}) > 10


def _peak_bytes() -> int | None:
    """The most memory that this process has held. psutil tells only what it holds now."""
    if sys.platform == "linux":  # there, getrusage would count the peak of the parent
        fields = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
        return int(fields["VmHWM"].split()[0]) * 1024 if "VmHWM" in fields else None
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return None


def architecture() -> str:
    """The instruction set that this Python was built for."""
    # On Windows, `platform` names the processor, even to a program that is emulated.
    name = ("arm64" if "(ARM64)" in sys.version else "amd64") if sys.platform == "win32" else platform.machine().lower()
    return _ARCHITECTURES.get(name, name)


def _is_emulated() -> bool:
    """Whether another program translates this one, as in a container of a foreign architecture."""
    if sys.platform != "linux":  # macOS names its processor in the kernel's version
        return architecture() != "arm64" and "ARM64" in platform.version() + platform.machine()
    try:  # qemu pretends that /proc/self/exe is Python, but not that a thread's is
        return _elf_machine(f"/proc/self/task/{os.getpid()}/exe") != _elf_machine(sys.executable)
    except OSError:
        return False


def _elf_machine(program: str) -> bytes:
    with open(program, "rb") as file:
        return file.read(20)[18:]


class _Pickler(pickle.Pickler):
    """NumPy's own pickles name its private functions, and the other process may have another version of it."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) is not np.ndarray or value.dtype.kind not in "biufU":
            return NotImplemented
        return np.ndarray, (value.shape, value.dtype.str, pickle.PickleBuffer(value.ravel().data))


def send(message: object, stream: IO[bytes]) -> None:
    """Write a request or an answer, for `pickle.load`."""
    _Pickler(stream, protocol=5).dump(message)
    stream.flush()


def _serve(adapter: Path) -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a runtime prints is no answer
    server = Server(adapter)
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def listen() -> None:
        """On a thread, so that a runtime that hangs does not outlive a parent that was killed."""
        try:
            while True:
                requests.put(pickle.load(sys.stdin.buffer))
        finally:
            os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    while True:
        send(server.answer(*requests.get()), answers)


if __name__ == "__main__":
    _serve(Path(sys.argv[1]))
