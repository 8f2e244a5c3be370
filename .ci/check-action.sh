#!/usr/bin/env bash
# Run the GitHub Action's steps, which install the gate without TensorFlow.
set -euo pipefail
cd "$(dirname "$0")/.."

pip install --quiet pyyaml
python .ci/action.py
