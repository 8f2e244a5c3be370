#!/usr/bin/env bash
# Write docker/requirements/ anew, from the project's dependencies and the versions that it is tested with. Needs uv.
set -euo pipefail
cd "$(dirname "$0")/.."

pin() {
    local flavour=$1 pins
    shift
    pins=$(uv pip compile "$@" --quiet --constraint .ci/constraints.txt --python-version 3.11 \
        --python-platform x86_64-manylinux_2_36 --no-header --no-annotate)
    printf '# Written by docker/pin.sh.\n%s\n' "$pins" >"docker/requirements/$flavour.txt"
}

runtime=$(sed -n 's/^onnxruntime==//p' .ci/constraints.txt)
pin converter pyproject.toml
pin gate requirements-gate.txt
echo 'tensorflow[and-cuda]' | pin converter-cuda pyproject.toml -
sed "s/^onnxruntime.*/onnxruntime-gpu[cuda,cudnn]==$runtime/" requirements-gate.txt | pin gate-cuda -
