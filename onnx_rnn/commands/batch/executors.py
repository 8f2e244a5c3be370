"""Run jobs on this machine's cores, or on a Dask cluster. Each is yielded with its outcome as that arrives."""

from __future__ import annotations

import json
import threading
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor, as_completed
from importlib.util import find_spec
from queue import LifoQueue

from onnx_rnn.commands.batch.jobs import Job
from onnx_rnn.commands.batch.outcomes import Outcome
from onnx_rnn.commands.batch.receipts import settle
from onnx_rnn.commands.batch.workers import Worker
from onnx_rnn.core.errors import RefusedError, brief
from onnx_rnn.core.version import __version__
from onnx_rnn.gate.settings import make_gate

_of_this_thread = threading.local()


def run_here(jobs: list[Job], count: int, verbose: bool) -> Generator[tuple[Job, Outcome], None, None]:
    workers, idle = [Worker(verbose) for _ in range(count)], LifoQueue[Worker]()
    for worker in workers:
        idle.put(worker)

    def run(job: Job) -> tuple[Job, Outcome]:
        worker = idle.get()
        try:
            return job, settle(job, worker)
        finally:
            idle.put(worker)

    with ThreadPoolExecutor(count) as threads:
        try:
            for future in as_completed([threads.submit(run, job) for job in jobs]):
                yield future.result()
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
            for worker in workers:
                worker.close()


def run_on_dask(jobs: list[Job], address: str) -> Generator[tuple[Job, Outcome], None, None]:
    if find_spec("distributed") is None:
        raise RefusedError("--scheduler needs Dask. Run: pip install distributed")
    import distributed

    try:
        client = distributed.Client(address, set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise RefusedError(f"Cannot reach the scheduler '{address}': {brief(error)}. Check that it runs.") from error
    with client:
        job_of = dict(
            zip(client.map(_settle_on_dask_worker, jobs, expected=_environment(), pure=False), jobs, strict=True)
        )
        for future in distributed.as_completed(job_of, loop=client.loop):
            try:
                outcome = future.result()
            except Exception as error:
                message = f"Dask could not run it ({type(error).__name__}: {brief(error)}). Check the workers' logs."
                outcome = Outcome(job_of[future].name, "crash", message)
            yield job_of[future], outcome


def _environment() -> str:
    """What must be equal here and on a Dask worker: our version, and the nearest pyproject.toml's tolerances."""
    gate = make_gate(None, None, {})
    stated = {"atol": gate.atol, "rtol": gate.rtol, "tolerances": gate.project_tolerances or None}
    settings = json.dumps({key: value for key, value in stated.items() if value is not None}, sort_keys=True)
    return f"onnx-rnn {__version__} and the project settings {settings}"


def _settle_on_dask_worker(job: Job, expected: str) -> Outcome:
    if _environment() != expected:
        advice = "Start the workers with the same onnx-rnn, in a folder with the same pyproject.toml."
        message = f"A Dask worker has {_environment()}, and this run has {expected}. {advice}"
        return Outcome(job.name, "refused", message)
    if not job.folder.is_dir():
        raise FileNotFoundError(f"a worker cannot see '{job.folder}', which must have the same path on every machine")
    if not hasattr(_of_this_thread, "worker"):
        _of_this_thread.worker = Worker()
    return settle(job, _of_this_thread.worker)
