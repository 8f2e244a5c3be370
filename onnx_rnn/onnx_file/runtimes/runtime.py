"""Load and run models in a runtime. It is kept in a child process, so that a crash or a hang costs only one result."""

from __future__ import annotations

import contextlib
import itertools
import math
import pickle
import re
import signal
import subprocess
import tempfile
import threading
import uuid
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from onnx_rnn.core.array import Array
from onnx_rnn.core.errors import OnnxRnnError, UnverifiedError, brief
from onnx_rnn.core.inputs import Feed
from onnx_rnn.core.option_table import DEFAULT_TIMEOUT
from onnx_rnn.onnx_file.file import OnnxFile
from onnx_rnn.onnx_file.large_weights import is_stub, with_stubs_filled
from onnx_rnn.onnx_file.runtimes import server
from onnx_rnn.onnx_file.runtimes.launching import PipPackage
from onnx_rnn.onnx_file.runtimes.server import NodePlace
from onnx_rnn.onnx_file.runtimes.table import ONNX_RUNTIME, RuntimeKind

_LARGE_MODEL_ELEMENTS = 8 << 20


class RuntimeFailure(UnverifiedError):
    """The runtime would not load the model, or would not run it on a probe."""


@dataclass(frozen=True)
class Measured:
    load_seconds: float
    first_run_seconds: float
    memory_bytes: int | None
    durations: list[float]
    placements: list[NodePlace] | None


@dataclass(frozen=True)
class Machine:
    """What a runtime computes on."""

    architecture: str
    """Such as "x86_64", "arm64" or "wasm32"."""
    is_emulated: bool


class Runtime:
    """A runtime in this process, to ask what is installed. Users' models run in an `IsolatedRuntime`."""

    def __init__(self, kind: RuntimeKind = ONNX_RUNTIME) -> None:
        self.kind, self._numbers = kind, itertools.count()
        self._released: list[int] = []  # models that nobody holds any more; the next call unloads them

    def describe(self) -> tuple[str, list[str], list[str]]:
        """Its version, the providers that are installed, and all providers that it knows of."""
        version, installed, known = self.call("start", "describe")
        return version, installed, known

    def machine(self) -> Machine:
        """As the runtime's own process finds it."""
        return Machine(*self.call("start", "machine"))

    def use(self, provider: str, options: Mapping[str, str]) -> bool:
        """Load later models on this provider. Returns whether software imitates the device."""
        return bool(self.call(f"start {short_name(provider)}", "use", provider, dict(options)))

    def load(self, file: OnnxFile, edited: onnx.ModelProto | None = None, threads: int | None = None) -> Session:
        """Load the file as it is on the disk or, if given, an edited copy of its model. That may be a `light_copy`."""
        number = next(self._numbers)

        def load(model: str | bytes) -> list[str]:
            return list(self.call("load the model", "load", number, model, str(file.path.parent), threads))

        inputs = load(str(file.path)) if edited is None else self._load_edited(load, edited, file)
        session = Session(self, number, inputs)
        weakref.finalize(session, self._released.append, number)
        return session

    def _load_edited(
        self, load: Callable[[str | bytes], list[str]], edited: onnx.ModelProto, file: OnnxFile
    ) -> list[str]:
        if sum(math.prod(tensor.dims) for tensor in edited.graph.initializer) > _LARGE_MODEL_ELEMENTS:
            self.unload_unused()
            # From a file, ONNX Runtime makes two copies fewer. A full disk, or external weights, need the bytes.
            with (
                contextlib.suppress(OSError, RuntimeFailure),
                tempfile.TemporaryDirectory(prefix="onnx-rnn-") as scratch,
            ):
                path = Path(scratch, f"{uuid.uuid4()}.onnx")
                with path.open("wb") as stream:
                    stream.writelines(with_stubs_filled(edited, file.whole))
                return load(str(path))
        has_stubs = any(map(is_stub, edited.graph.initializer))
        pieces = with_stubs_filled(edited, file.whole) if has_stubs else [edited.SerializeToString()]
        return load(b"".join(pieces))

    def unload_unused(self) -> None:
        """Free the models that nobody holds any more now, and not with the next request."""
        self.describe()

    def measure(self, file: OnnxFile, threads: int, feed: Feed, seconds: float) -> Measured:
        """Load the file, warm it up and time it. Its load time and memory mean something only in a fresh process."""
        return Measured(**self.call("run the model", "measure", str(file.path), threads, feed, seconds))

    def call(self, purpose: str, method: str, *arguments: object) -> Any:
        """Call a method of `Server`. If it fails, the error says that the runtime "cannot `purpose`"."""
        released = [self._released.pop() for _ in range(len(self._released))]
        worked, result = self._exchange(released, method, arguments)
        if not worked:
            raise RuntimeFailure(f"{self.kind.title} cannot {purpose}: {brief(result)}")
        return result

    @cached_property
    def _server(self) -> server.Server:
        if not isinstance(self.kind.launcher, PipPackage):
            raise OnnxRnnError(f"{self.kind.title} runs only in an IsolatedRuntime.")
        return server.Server(self.kind.adapter)

    def _exchange(self, released: list[int], method: str, arguments: Sequence[object]) -> tuple[bool, Any]:
        return self._server.answer(released, method, arguments)


@dataclass(frozen=True, eq=False)
class Session:
    """A model that is loaded in a runtime."""

    runtime: Runtime
    number: int
    inputs: list[str]

    def run(
        self,
        feed: Mapping[str, Array],
        outputs: Sequence[str] | None = None,
        weights: Mapping[str, Array] | None = None,
    ) -> dict[str, Array]:
        """The named outputs, or all of them. Arrays in `feed` that the model does not take are ignored.

        `weights` replace stored tensors that the model also lists among its inputs.
        """
        given = {name: feed[name] for name in self.inputs if name in feed} | dict(weights or {})
        results = self.runtime.call("run the model", "run", self.number, given, outputs)
        # A sequence or a map becomes a single object, which agrees with nothing.
        return {name: value if isinstance(value, np.ndarray) else np.asarray(None) for name, value in results.items()}

    def timed_turn(self, feed: Feed) -> float:
        """The CPU seconds of one run, measured beside the runtime so that the pipe does not count."""
        return float(self.runtime.call("run the model", "timed_turn", self.number, feed))

    def placements(self, feed: Feed) -> list[NodePlace] | None:
        """Where each node runs, or None if the runtime does not tell. It may run `feed` to find out."""
        found: list[NodePlace] | None = self.runtime.call("list its nodes", "placements", self.number, feed)
        return found

    def caveat(self) -> str | None:
        """What a program must do to get the results that this session has given so far, if that is unusual."""
        found: str | None = self.runtime.call("run the model", "caveat", self.number)
        return found


def short_name(provider: str) -> str:
    """As users write it: "cuda" for CUDAExecutionProvider."""
    return provider.strip().lower().removesuffix("executionprovider")


class IsolatedRuntime(Runtime):
    """A runtime in a child process. Once that has died, every call fails with the same message.

    Making one raises `RuntimeFailure` if the runtime is not installed.
    """

    def __init__(self, timeout: float = DEFAULT_TIMEOUT, kind: RuntimeKind = ONNX_RUNTIME) -> None:
        super().__init__(kind)
        self._timeout, self._death = timeout, ""
        self.has_crashed = False
        """Whether it died of something other than the time limit."""
        if missing := kind.missing():
            raise RuntimeFailure(missing)
        python = kind.launcher.python()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        try:  # Not multiprocessing, which a caller's own pool of daemonic workers may not use.
            self._process: Any = subprocess.Popen(
                [*python.command, server.__file__, kind.adapter],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                env=python.environment,
            )
        except OSError as error:
            self._log.close()
            raise RuntimeFailure(f"{kind.title} cannot start: {brief(error)}") from error

    @property
    def has_died(self) -> bool:
        return bool(self._death)

    def __enter__(self) -> IsolatedRuntime:
        return self

    def __exit__(self, *error: object) -> None:
        self._process.kill()
        self._process.wait()
        for stream in (self._process.stdin, self._process.stdout, self._log):
            with contextlib.suppress(OSError):
                stream.close()

    def _exchange(self, released: list[int], method: str, arguments: Sequence[object]) -> tuple[bool, Any]:
        if self._death:
            raise RuntimeFailure(self._death)
        expired = threading.Event()

        def give_up() -> None:
            expired.set()
            self._process.kill()

        timer = threading.Timer(min(self._timeout, threading.TIMEOUT_MAX), give_up)
        timer.start()
        try:
            server.send((released, method, arguments), self._process.stdin)
            worked, result = pickle.load(self._process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            self._death = self._cause_of_death(self._process.wait(), expired.is_set())
            self.has_crashed = not expired.is_set()
            raise RuntimeFailure(self._death) from None
        finally:
            timer.cancel()
        if not worked and method == "load":  # why a provider did not start is only in the log
            result += "".join(f". {line}" for line in self._logged() if "Failed to" in line)
        return worked, result

    def _cause_of_death(self, status: int, timed_out: bool) -> str:
        if timed_out:
            return f"{self.kind.title} gave no answer in {self._timeout:g} s. If it is just slow, raise --timeout."
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        return f"{self.kind.title} crashed ({cause}). {brief(' '.join(self._logged()[-2:]) or 'It left no message.')}"

    def _logged(self) -> list[str]:
        self._log.seek(0)
        text = re.sub(r"\x1b\[[\d;]*m", "", self._log.read().decode(errors="replace"))
        return [re.sub(r"^[\d\- :.]+\[.*?\] ", "", line) for line in text.splitlines() if line.strip()]
