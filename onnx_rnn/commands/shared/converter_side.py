"""Guard the import of the half of the package that needs TensorFlow."""

from __future__ import annotations

from importlib.util import find_spec

from onnx_rnn.core.errors import RefusedError

_PACKAGES = {
    "tensorflow": "tensorflow",
    "tf_keras": "tf-keras",
    "tf2onnx": "tf2onnx",
    "onnx_ir": "onnx-ir",
    "h5py": "h5py",
}


def require_tensorflow() -> None:
    if missing := [package for module, package in _PACKAGES.items() if find_spec(module) is None]:
        raise RefusedError(
            f"Reading a source model needs packages that are not installed. Run: pip install {' '.join(missing)}"
        )
