#!/usr/bin/env bash
# Every convertible test case but the ONNX files must survive `rewrite` to a SavedModel that plain TensorFlow runs.
set -euo pipefail
python .ci/rewrite_cases.py tests/cases
