#!/usr/bin/env bash
# Install the lowest versions that pyproject.toml allows, and run the tests that lean most on the dependencies.
set -euo pipefail
cd "$(dirname "$0")/.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

python3 -m venv "$work/venv"
grep -E '^(hypothesis|pytest)' .ci/constraints.txt >"$work/tools.txt"
"$work/venv/bin/pip" install --quiet --constraint .ci/constraints-lowest.txt --constraint "$work/tools.txt" \
    --editable '.[test]'

"$work/venv/bin/pytest" -n 2 --disable-warnings -m 'not slow and not webgpu' \
    tests/commands/test_*.py tests/commands/batch tests/from_tensorflow/keras tests/from_tflite tests/gate/reports \
    tests/onnx_file
# A real batch, which is what uses psutil.
"$work/venv/bin/pytest" --disable-warnings tests/commands/batch/test_without_fork.py
