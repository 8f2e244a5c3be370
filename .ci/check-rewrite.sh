#!/usr/bin/env bash
# Every convertible test case must survive `rewrite` to a SavedModel that plain TensorFlow runs.
set -euo pipefail
python .ci/rewrite_cases.py tests/cases
