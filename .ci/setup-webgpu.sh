# Sourced by .ci/run. Sets up ONNX Runtime's WebGPU provider on a software adapter, so that its tests run without a GPU.
# Needs $work, a scratch folder, and micromamba. Debian 12's own software adapter is too old.

if command -v micromamba >/dev/null; then
    if ! compgen -G '/usr/lib/*/libvulkan.so.1' >/dev/null; then
        as_root=$([[ $EUID == 0 ]] || echo sudo)
        $as_root apt-get update --quiet=2
        $as_root apt-get install --quiet=2 --yes libvulkan1
    fi
    micromamba create --quiet --yes --prefix "$work/lavapipe" --channel conda-forge mesa-lavapipe
    # In a folder of its own, since `verify` tries every provider that it can import, in every other test too.
    pip install --quiet --no-deps --target "$work/webgpu" onnxruntime-ep-webgpu==0.4.0
    VK_DRIVER_FILES=$(find "$work/lavapipe" -name 'lvp_icd.*.json')
    # With ONNX_RNN_TEST_WEBGPU set, the tests that need WebGPU cannot skip.
    export VK_DRIVER_FILES ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER=1 ONNX_RNN_TEST_WEBGPU="$work/webgpu"
elif [[ -n ${CI:-} ]]; then
    echo "The WebGPU tests need micromamba, to install a software adapter." >&2
    exit 1
else
    echo "micromamba is not installed, so the WebGPU tests will be skipped." >&2
fi
