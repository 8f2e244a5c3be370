"""`onnx_rnn.batch`."""

from __future__ import annotations

import os
import shutil
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from onnx_rnn.commands.batch.executors import run_here, run_on_dask
from onnx_rnn.commands.batch.jobs import DEFAULT_MEMORY_LIMIT, DEFAULT_TIME_LIMIT, Job, Settings
from onnx_rnn.commands.batch.manifest import plan_manifest
from onnx_rnn.commands.batch.outcomes import Batch, Outcome
from onnx_rnn.commands.batch.planning import plan_folder
from onnx_rnn.commands.batch.receipts import STATE_FOLDER
from onnx_rnn.commands.batch.reports import write_reports
from onnx_rnn.commands.convert import DEFAULT_OPSET
from onnx_rnn.commands.shared.converter_side import require_tensorflow
from onnx_rnn.core import files
from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.options import PathLike, SourceOptions
from onnx_rnn.gate.settings import make_gate

_MOST_WORKERS_BY_DEFAULT = 8


def batch(
    source: PathLike,
    output: PathLike,
    *,
    options: SourceOptions | None = None,
    opset: int = DEFAULT_OPSET,
    require_canonical: bool = False,
    streaming: bool = False,
    data: PathLike | None = None,
    seed: int = 0,
    atol: float | None = None,
    rtol: float | None = None,
    providers: Sequence[str] = (),
    workers: int | None = None,
    time_limit: float = DEFAULT_TIME_LIMIT,
    memory_limit: float = DEFAULT_MEMORY_LIMIT,
    scheduler: str | None = None,
    verbose: bool = False,
    progress: Callable[[Outcome | None, int], None] | None = None,
) -> Batch:
    """Convert every model of a folder or a TOML manifest into the folder `output`, and write the reports there.

    A model that fails is a result and not an error: look at `passed`. The limits are per model, in seconds and GiB.
    `progress` is given the number of jobs, first with None and then with each outcome.
    """
    started, folder, announce = time.monotonic(), Path(output).resolve(), progress or (lambda outcome, total: None)
    if workers is not None and (workers < 1 or scheduler):
        raise RefusedError("--workers must be at least 1, and does not apply with --scheduler. Leave it out.")
    if not hasattr(os, "fork"):
        raise RefusedError("`batch` does not run on Windows itself. Use WSL or the Docker image.")
    settings = Settings(
        options=_with_absolute_paths(options or SourceOptions()),
        opset=opset,
        require_canonical=require_canonical,
        streaming=streaming,
        data=None if data is None else Path(data).absolute(),
        seed=seed,
        atol=atol,
        rtol=rtol,
        providers=providers,
        time_limit=time_limit,
        memory_limit=memory_limit,
    )
    make_gate(atol, rtol, {"providers": providers})  # bad settings are refused once, and not for each model
    jobs, outcomes = _plan(Path(source), folder, settings)
    if not scheduler:
        require_tensorflow()
    with _sole_use_of(folder, jobs):
        announce(None, len(jobs))
        running = run_on_dask(jobs, scheduler) if scheduler else run_here(jobs, workers or _default_workers(), verbose)
        with closing(running):
            for outcome in running:
                outcomes.append(outcome)
                announce(outcome, len(jobs))
        outcomes.sort(key=lambda outcome: (outcome.name, outcome.output or ""))
        result = Batch(Path(output), outcomes, round(time.monotonic() - started, 3))
        write_reports(result)
    return result


def _with_absolute_paths(options: SourceOptions) -> SourceOptions:
    code = options.custom_objects
    if isinstance(code, Mapping):
        raise RefusedError("Live custom objects cannot reach another process. Give the path of a file that has them.")
    weights = options.weights and Path(options.weights).absolute()
    return replace(options, weights=weights, custom_objects=code and Path(code).absolute())


def _plan(source: Path, folder: Path, settings: Settings) -> tuple[list[Job], list[Outcome]]:
    if not os.path.isdir(source):
        return plan_manifest(source.absolute(), folder, settings), []
    jobs, passed_over = plan_folder(source.resolve(), folder, settings)
    if not jobs:
        raise RefusedError(f"There is no model in '{source}'. Give a folder that holds some, or a manifest.")
    return jobs, passed_over


def _default_workers() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, _MOST_WORKERS_BY_DEFAULT)


@contextmanager
def _sole_use_of(folder: Path, jobs: list[Job]) -> Iterator[None]:
    """Lock the output folder, and at the end clear away what killed conversions left, of this run or an earlier one."""
    import fcntl  # Windows has none

    state = folder / STATE_FOLDER
    with files.writing(folder):
        state.mkdir(parents=True, exist_ok=True)
        lock = (state / "lock").open("w")
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise RefusedError(f"Another batch is writing to '{folder}'. Wait for it, or choose another -o.") from None
        except OSError:
            pass  # some network file systems have no locks
        try:
            yield
        finally:
            for parent in {folder, state, *((folder / job.output).parent for job in jobs)}:
                with suppress(OSError):
                    for leftover in list(parent.glob(f"{files.STAGING_PREFIX}*")):
                        shutil.rmtree(leftover, ignore_errors=True)
