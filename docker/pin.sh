#!/usr/bin/env bash
# Write requirements-cuda.txt and docker/requirements/ from the project's dependencies and the versions that it is
# tested with. Needs uv. A pin that still fits stays as it is. Arguments go to uv: --upgrade renews all pins.
set -euo pipefail
cd "$(dirname "$0")/.."
options=("$@")

# TensorFlow is built for CUDA 12, and this is the last ONNX Runtime that is.
cuda_runtime='onnxruntime-gpu[cuda,cudnn]==1.26.*'

pin() {
    local machine=$1 file=$2
    shift 2
    # Wheels only, since the images have no compiler. Debian 12, their base, has glibc 2.36.
    uv pip compile "$@" --output-file "$file" --quiet --no-annotate --custom-compile-command docker/pin.sh \
        --constraint .ci/constraints.txt --python-version 3.11 --python-platform "$machine-manylinux_2_36" \
        --only-binary :all:
}

pin_for_both_machines() {
    local file=$1 for_x86
    shift
    pin x86_64 "$file" "$@" "${options[@]}"
    for_x86=$(<"$file")
    pin aarch64 "$file" "$@"
    if ! diff <(echo "$for_x86") "$file" >&2; then
        echo "$for_x86" >"$file"
        echo "$file must serve x86-64 (<) and arm64 (>). Add versions that both have to .ci/constraints.txt." >&2
        exit 1
    fi
}

# onnxruntime and onnxruntime-gpu install the same files, so only the second may be there.
pin_for_cuda() {
    pin x86_64 "$@" - --no-emit-package onnxruntime "${options[@]}"
}

pin_for_both_machines docker/requirements/converter.txt pyproject.toml --extra tflite
pin_for_both_machines docker/requirements/gate.txt requirements-gate.txt

with_tensorflow=$(printf '%s\n' "$cuda_runtime" 'tensorflow[and-cuda]')
pin_for_cuda requirements-cuda.txt pyproject.toml --extra test --extra tflite <<<"$with_tensorflow"
pin_for_cuda docker/requirements/converter-cuda.txt pyproject.toml --extra tflite -c requirements-cuda.txt \
    <<<"$with_tensorflow"
pin_for_cuda docker/requirements/gate-cuda.txt requirements-gate.txt -c requirements-cuda.txt <<<"$cuda_runtime"
