# Sourced by .ci/run. Sets up ONNX Runtime's WebGPU provider on a software adapter, so that its tests run without a GPU.
# Needs $work, a scratch folder, and micromamba. Debian 12's own software adapter is too old.

if ! compgen -G '/usr/lib/*/libvulkan.so.1' >/dev/null; then
    as_root=$([[ $EUID == 0 ]] || echo sudo)
    $as_root apt-get update --quiet=2
    $as_root apt-get install --quiet=2 --yes libvulkan1
fi
micromamba create --quiet --yes --prefix "$work/lavapipe" --channel conda-forge mesa-lavapipe
# In a folder of its own, since `verify` tries every provider that it can import, in every other test too.
pip install --quiet --no-deps --target "$work/webgpu" onnxruntime-ep-webgpu==0.4.0
VK_DRIVER_FILES=$(find "$work/lavapipe" -name 'lvp_icd.*.json')
# The WebGPU tests import the provider from the folder that ONNX_RNN_TEST_WEBGPU names.
export VK_DRIVER_FILES ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER=1 ONNX_RNN_TEST_WEBGPU="$work/webgpu"
