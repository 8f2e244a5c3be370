"""Load and time a model in a fresh process, so that its load time and memory are its own."""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import onnxruntime

from onnx_rnn.core.errors import UnverifiedError, brief
from onnx_rnn.core.inputs import Feed
from onnx_rnn.edge.timing import durations
from onnx_rnn.gate.judgement.providers import Provider, choose_providers
from onnx_rnn.gate.settings import Gate
from onnx_rnn.onnx_file.runtimes.isolation import DEFAULT_TIMEOUT, RuntimeFailure
from onnx_rnn.onnx_file.runtimes.worker import Server

_LEAST_RUNS = 5


@dataclass(frozen=True)
class Measured:
    load_seconds: float
    first_run_seconds: float
    durations: list[float]
    memory_bytes: int | None
    placements: list[tuple[str, str, str]] | None


def installed_providers(names: Sequence[str]) -> list[Provider]:
    """Before any long work, so that a missing one ends it at once."""
    chosen = choose_providers(Gate(providers=names), *Server().describe()[1:])
    if missing := next((provider for provider in chosen if provider.full_name is None), None):
        raise UnverifiedError(f"{missing.name} cannot run: {missing.how_to_install}")
    return chosen


def measure(path: Path, provider: str, threads: int, feed: Feed, seconds: float) -> Measured:
    command = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, [str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH")]))
    }
    request = pickle.dumps((str(path), provider, threads, feed, seconds))
    try:
        done = subprocess.run(
            command, input=request, capture_output=True, env=environment, timeout=DEFAULT_TIMEOUT + seconds
        )
    except subprocess.TimeoutExpired as error:
        raise RuntimeFailure("ONNX Runtime did not finish in time. Try a smaller --shape.") from error
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip() or f"it ended with the status {done.returncode}"
        raise RuntimeFailure(f"ONNX Runtime cannot run the model: {brief(Exception(said))} Check --shape and --data.")
    measured: Measured = pickle.loads(done.stdout)
    return measured


def resident_bytes(peak: bool) -> int | None:
    """None where the system does not tell."""
    if sys.platform == "linux":  # there, getrusage would count the peak of the parent
        fields = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
        text = fields.get("VmHWM" if peak else "VmRSS")
        return None if text is None else int(text.split()[0]) * 1024
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return None


class _Timer(Server):
    def measure(self, path: str, provider: str, threads: int, feed: Feed, seconds: float) -> Measured:
        self.use(provider, {})
        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 4, threads
        options.add_session_config_entry("session.load_model_format", "ONNX")
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        if self._plugin:
            options.add_provider_for_devices(*self._plugin)
        providers: Any = None if self._plugin else self._providers
        before, start = resident_bytes(peak=False), time.perf_counter()
        session = onnxruntime.InferenceSession(path, options, providers, enable_fallback=0, read_config_from_model=0)
        load_seconds, self._sessions[0] = time.perf_counter() - start, session
        run = partial(session.run, None, feed)
        warming = durations(run, seconds / 10, least=2)
        peak = resident_bytes(peak=True)
        memory = None if before is None or peak is None else peak - before
        return Measured(load_seconds, warming[0], durations(run, seconds, _LEAST_RUNS), memory, self.placements(0))


def serve() -> None:
    with os.fdopen(os.dup(1), "wb") as answer:
        os.dup2(2, 1)  # providers print
        worked, result = _Timer().answer([], "measure", pickle.load(sys.stdin.buffer))
        if not worked:
            sys.exit(result)
        pickle.dump(result, answer)
