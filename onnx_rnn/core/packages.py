"""The gate can be installed without the converter's packages. Ask here before importing code that needs them."""

from __future__ import annotations

from importlib.util import find_spec

from onnx_rnn.core.errors import RefusedError

_CONVERTER_PACKAGES = ("tensorflow", "tf-keras", "tf2onnx", "onnx-ir", "h5py")


def require_tensorflow() -> None:
    if missing := [package for package in _CONVERTER_PACKAGES if find_spec(package.replace("-", "_")) is None]:
        raise RefusedError(
            f"Reading a source model needs packages that are not installed. Run: pip install {' '.join(missing)}"
        )
