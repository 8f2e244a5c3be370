"""Compare `batch` with one call of tf2onnx for each file, and watch the workers' memory. Needs Linux.

    python benchmarks/batch.py [--models 200] [--workers 2]

Both sides get the same files and the same number of processes. Only `batch` verifies what it writes.
"""

import argparse
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import onnx_rnn

CASES = Path(__file__).parents[1] / "tests" / "cases"
# Those on which tf2onnx fails are left out on both sides.
SOURCES = [
    "keras/tfk_tensorflow_ops/model.h5",
    "keras/k224_masked_stack/model.h5",
    "keras/tf115_unlike_directions/model.h5",
    "keras/tf115_masked_bidirectional/model.h5",
    "graphs/static_rnn_stack/saved_model",
    "graphs/seq2seq_teacher_forced/saved_model",
    "graphs/control_flow_v2_bigru/saved_model",
    "graphs/tf2_autograph_gru/saved_model",
]


@contextmanager
def timed(label, count):
    """Yields a list that ends up with the CPU seconds and the elapsed seconds per model."""

    def now():
        usages = [resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
        return sum(usage.ru_utime + usage.ru_stime for usage in usages), time.monotonic()

    before, seconds = now(), []
    yield seconds
    seconds += [(end - start) / count for start, end in zip(before, now(), strict=True)]
    load = os.getloadavg()[0]
    print(
        f"{label}: {seconds[0]:.2f} CPU s and {seconds[1]:.2f} s per model, over {count} (load {load:.1f})", flush=True
    )


def run_tf2onnx(source, output):
    """Its CPU seconds and elapsed seconds, or None if it fails."""
    words = ["--saved-model" if source.is_dir() else "--keras", source, "--opset", "17", "--output", output]
    environment = os.environ | {"TF_USE_LEGACY_KERAS": "1", "ORT_DISABLE_TELEMETRY": "1"}
    command, started = [sys.executable, "-m", "tf2onnx.convert", *words], time.monotonic()
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    seconds = usage.ru_utime + usage.ru_stime, time.monotonic() - started
    print(f"tf2onnx {'fails' if status else 'converts'} {source.parent.name} in {seconds[0]:.1f} CPU s", flush=True)
    return None if status else seconds


def largest_worker_mib():
    children = [pid for path in Path("/proc/self/task").glob("*/children") for pid in path.read_text().split()]
    pages = max(int(Path(f"/proc/{pid}/statm").read_text().split()[1]) for pid in children)
    return pages * resource.getpagesize() / 2**20


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=int, default=200)
    parser.add_argument("--workers", type=int, default=2)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root, paths = Path(scratch), [CASES / name for name in SOURCES]
        with ThreadPoolExecutor(arguments.workers) as pool:
            runs = list(pool.map(lambda source: run_tf2onnx(source, root / f"{source.parent.name}.onnx"), paths))
        sources = [path for path, run in zip(paths, runs, strict=True) if run]
        cpu, elapsed = map(statistics.mean, zip(*filter(None, runs), strict=True))
        theirs, rounds = (cpu, elapsed / arguments.workers), max(2, -(-arguments.models // len(sources)))
        print(f"tf2onnx: {theirs[0]:.2f} CPU s and {theirs[1]:.2f} s per model (load {os.getloadavg()[0]:.1f})")
        for copy in range(rounds):
            (folder := root / "in" / f"{copy:04}").mkdir(parents=True)
            for source in sources:
                (shutil.copytree if source.is_dir() else shutil.copy)(source, folder / source.parent.name)

        worker_mib = []

        def watch(outcome, total):
            if outcome:
                worker_mib.append(largest_worker_mib())

        with timed("batch", rounds * len(sources)) as ours:
            result = onnx_rnn.batch(root / "in", root / "out", workers=arguments.workers, progress=watch)
        if result.counts != {"verified": rounds * len(sources)}:
            sys.exit(f"{result.headline}: {next((model for model in result.models if model.failed), '')}")
        with timed("batch again, with nothing changed", rounds * len(sources)):
            onnx_rnn.batch(root / "in", root / "out", workers=arguments.workers)

    print(
        f"batch is {theirs[0] / ours[0]:.1f} times as fast in CPU time, and {theirs[1] / ours[1]:.1f} in elapsed time"
    )
    print(f"a worker: {worker_mib[0]:.0f} MiB after the first model, {worker_mib[-1]:.0f} MiB after the last")
    peaks = [model.peak_memory_bytes / 2**20 for model in result.models]
    first, last = statistics.mean(peaks[: len(sources)]), statistics.mean(peaks[-len(sources) :])
    print(f"a conversion's mean peak: {first:.0f} MiB in the first round, {last:.0f} MiB in the last")


if __name__ == "__main__":
    main()
