"""Time `onnx-rnn verify` on a small model against importing ONNX and ONNX Runtime. It may take twice as long.

python benchmarks/verify_startup.py
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RUNS = 15
LIMIT = 2.0
SOURCE = Path(__file__).resolve().parents[1] / "models" / "cudnn_lstm_classifier.h5"


def seconds(*words: object) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, *map(str, words)], check=True, capture_output=True)
    return time.perf_counter() - start


def main() -> int:
    with tempfile.TemporaryDirectory() as scratch:
        model = Path(scratch, "model.onnx")
        seconds("-m", "onnx_rnn", "convert", SOURCE, "-o", model)
        commands = (("-c", "import onnx, onnxruntime"), ("-m", "onnx_rnn", "verify", model, "--provider", "cpu"))
        # The two take turns, so that a busy machine slows both alike. The first turn warms the caches.
        turns = [[seconds(*command) for command in commands] for _ in range(RUNS + 1)][1:]
    importing, verifying = (statistics.median(times) for times in zip(*turns, strict=True))
    print(f"import {importing:.2f} s, verify {verifying:.2f} s: {verifying / importing:.2f} times (limit {LIMIT:g})")
    return int(verifying > LIMIT * importing)


if __name__ == "__main__":
    sys.exit(main())
