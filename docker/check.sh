#!/usr/bin/env bash
# Build the converter and gate images, then run a real batch and a real gate in them.
# Uses Docker if an engine answers, and otherwise buildah, as root. Arguments go to the build command.
set -euo pipefail
cd "$(dirname "$0")/.."

work=$(mktemp -d)
container=
trap '[[ -z $container ]] || buildah rm "$container" >/dev/null; rm -rf "$work"' EXIT

if docker info >/dev/null 2>&1; then
    build() { docker build "$@"; }
    run() {
        docker run --rm --network none --read-only --tmpfs /tmp --cap-drop ALL \
            --volume "$work/in:/in:ro" --volume "$work/out:/out" --entrypoint "$2" "$1" "${@:3}"
    }
else
    export BUILDAH_ISOLATION=${BUILDAH_ISOLATION:-chroot} STORAGE_DRIVER=${STORAGE_DRIVER:-vfs}
    build() { buildah bud "$@"; }
    run() {
        local status=0
        container=$(buildah from --pull-never "$1")
        # A chroot shares the host's network, so it is taken away beforehand.
        unshare --net buildah run --volume "$work/in:/in:ro" --volume "$work/out:/out" "$container" -- "${@:2}" ||
            status=$?
        buildah rm "$container" >/dev/null
        container=
        return $status
    }
fi

expect() {
    local wanted=$1 status=0
    shift
    echo "+ ${*:2}"
    "$@" || status=$?
    if [[ $status != "$wanted" ]]; then
        echo "Expected exit status $wanted, and got $status." >&2
        exit 1
    fi
}

build --file docker/Dockerfile --tag onnx-rnn "$@" .
build --file docker/Dockerfile --tag onnx-rnn-gate --build-arg FLAVOUR=gate "$@" .

# The output folders are ours, so that we may delete what the image's user writes there.
mkdir -p "$work"/in/{good,bad} "$work"/out/{good,bad,.batch}
cp -R models/*.h5 tests/cases/graphs/static_rnn_stack/saved_model "$work/in/good"
head -c 9000 models/keras1_gru.h5 >"$work/in/bad/truncated.h5"
echo 'version https://git-lfs.github.com/spec/v1' >"$work/in/bad/pointer.keras"
chmod -R a+rX "$work"
chmod -R a+w "$work/out"

expect 2 run onnx-rnn onnx-rnn batch /in -o /out
expect 0 run onnx-rnn python -c "
import json, os
assert json.load(open('/out/batch-report.json'))['counts'] == {'verified': 3, 'refused': 2}
assert os.getuid() != 0, 'the image runs as root'"
expect 0 run onnx-rnn-gate python -c "import importlib.util as u; assert u.find_spec('tensorflow') is None"
expect 0 run onnx-rnn-gate onnx-rnn verify good/cudnn_lstm_classifier.onnx
expect 1 run onnx-rnn-gate onnx-rnn verify good/cudnn_lstm_classifier.onnx --atol 0 --rtol 0
expect 2 run onnx-rnn-gate onnx-rnn convert /in/good/keras1_gru.h5
echo "Both images work."
