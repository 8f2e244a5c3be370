"""`onnx_rnn.batch`: convert many models, each in a process of its own, and report on all of them."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from onnx_rnn.commands.batch.executors import run_here, run_on_dask
from onnx_rnn.commands.batch.inventory import other_files, with_sizes
from onnx_rnn.commands.batch.jobs import Job, Settings
from onnx_rnn.commands.batch.locking import sole_use_of
from onnx_rnn.commands.batch.manifest import plan_manifest
from onnx_rnn.commands.batch.next_steps import with_next_step
from onnx_rnn.commands.batch.outcomes import Batch, Outcome
from onnx_rnn.commands.batch.paths import shortener
from onnx_rnn.commands.batch.planning import plan_folder
from onnx_rnn.commands.batch.reports import write_reports
from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.option_table import DEFAULT_MEMORY_LIMIT, DEFAULT_OPSET, DEFAULT_TIME_LIMIT
from onnx_rnn.core.options import PathLike, SourceOptions
from onnx_rnn.core.packages import require_tensorflow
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
    targets: Sequence[str] = (),
    workers: int | None = None,
    time_limit: float = DEFAULT_TIME_LIMIT,
    memory_limit: float = DEFAULT_MEMORY_LIMIT,
    scheduler: str | None = None,
    verbose: bool = False,
    progress: Callable[[Outcome | None, int], None] | None = None,
) -> Batch:
    """Convert every model of a folder or a TOML manifest into the folder `output`, and write the reports there.

    A model that fails raises nothing: check the result's `passed`. The limits are per model, in seconds and GiB.
    `progress(outcome, total)` is called once at the start with None, and then as each model finishes.
    """
    started, folder, announce = time.monotonic(), Path(output).resolve(), progress or (lambda outcome, total: None)
    if workers is not None and (workers < 1 or scheduler):
        raise RefusedError("--workers must be at least 1, and does not apply with --scheduler. Leave it out.")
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
        targets=targets,
        time_limit=time_limit,
        memory_limit=memory_limit,
    )
    make_gate(atol, rtol, {"providers": providers})  # bad settings are refused once, and not for each model
    jobs, outcomes = _plan(Path(source), folder, settings)
    others = other_files(Path(source).resolve(), folder, jobs, outcomes) if os.path.isdir(source) else []
    if not scheduler:
        require_tensorflow()
    with sole_use_of(folder, jobs):
        announce(None, len(jobs))
        running = run_on_dask(jobs, scheduler) if scheduler else run_here(jobs, workers or _default_workers(), verbose)
        with closing(running):
            for job, outcome in running:
                outcomes.append(with_next_step(job, with_sizes(job, outcome)))
                announce(outcomes[-1], len(jobs))
        outcomes.sort(key=lambda outcome: (outcome.name, outcome.output or ""))
        result = Batch(Path(output), outcomes, round(time.monotonic() - started, 3), other_files=others)
        write_reports(result, shortener([Path(source), folder], jobs))
    return result


def _with_absolute_paths(options: SourceOptions) -> SourceOptions:
    code = options.custom_objects
    if isinstance(code, Mapping):
        raise RefusedError(
            "`batch` converts in other processes, so it cannot take custom objects as a dictionary. "
            "Give the path of a Python file that defines them."
        )
    weights, code, script = (path and Path(path).absolute() for path in (options.weights, code, options.script))
    return replace(options, weights=weights, custom_objects=code, script=script)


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
