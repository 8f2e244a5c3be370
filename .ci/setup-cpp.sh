# Sourced by .ci/run. Lays ONNX Runtime out as its releases do, for the C++ example. Needs $work, micromamba and g++.
# The library is the one in the Python package, which has no headers. A newer library accepts older headers.
micromamba create --quiet --yes --no-deps --prefix "$work/cpp" --channel conda-forge 'onnxruntime-cpp=1.24.2=*cpu'
export ONNXRUNTIME="$work/onnxruntime"
mkdir -p "$ONNXRUNTIME/lib"
ln -s "$work/cpp/include/onnxruntime/core/session" "$ONNXRUNTIME/include"
library=$(echo "$(python -c 'import onnxruntime; print(onnxruntime.__path__[0])')"/capi/libonnxruntime.so.*)
ln -s "$library" "$ONNXRUNTIME/lib/libonnxruntime.so"
ln -s "$library" "$ONNXRUNTIME/lib/libonnxruntime.so.1"
