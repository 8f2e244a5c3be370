"""Settle jobs on this machine's cores, or on a Dask cluster. Each outcome is yielded as it arrives."""

from __future__ import annotations

import threading
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor, as_completed
from importlib.util import find_spec
from queue import LifoQueue

from onnx_rnn.batches.jobs import Job
from onnx_rnn.batches.outcomes import Outcome
from onnx_rnn.batches.receipts import settle
from onnx_rnn.batches.workers import Worker
from onnx_rnn.errors import RefusedError, brief

_of_this_thread = threading.local()


def run_here(jobs: list[Job], count: int, verbose: bool) -> Generator[Outcome, None, None]:
    workers, idle = [Worker(verbose) for _ in range(count)], LifoQueue[Worker]()
    for worker in workers:
        idle.put(worker)

    def run(job: Job) -> Outcome:
        worker = idle.get()
        try:
            return settle(job, worker)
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


def run_on_dask(jobs: list[Job], address: str) -> Generator[Outcome, None, None]:
    if find_spec("distributed") is None:
        raise RefusedError("--scheduler needs Dask. Run: pip install distributed")
    import distributed

    try:
        client = distributed.Client(address, set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise RefusedError(f"Cannot reach the scheduler '{address}': {brief(error)}. Check that it runs.") from error
    with client:
        job_of = dict(zip(client.map(_settle_on_dask_worker, jobs, pure=False), jobs, strict=True))
        for future in distributed.as_completed(job_of, loop=client.loop):
            try:
                yield future.result()
            except Exception as error:
                message = f"Dask could not run it ({type(error).__name__}: {brief(error)}). Check the workers' logs."
                yield Outcome(job_of[future].name, "crash", message)


def _settle_on_dask_worker(job: Job) -> Outcome:
    if not job.folder.is_dir():
        raise FileNotFoundError(f"a worker cannot see '{job.folder}', which must be shared under that very path")
    if not hasattr(_of_this_thread, "worker"):
        _of_this_thread.worker = Worker()
    return settle(job, _of_this_thread.worker)
