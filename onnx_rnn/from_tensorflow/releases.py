"""Import TensorFlow and Keras only in the releases that onnx-rnn is tested with.

onnx-rnn reaches into their internals, and both the reference and the ONNX file depend on them. With another release,
both can be wrong in the same way, and verification passes. pyproject.toml has the same bounds, but pip does not
enforce those after a later install or with --no-deps.
"""

from __future__ import annotations

from importlib import import_module
from types import ModuleType

from onnx_rnn.core.errors import RefusedError

TESTED_RELEASES = {"keras": (3, 16), "tensorflow": (2, 22), "tf-keras": (2, 22)}
"""The major and minor version of each package."""


def requirement(package: str) -> str:
    major, minor = TESTED_RELEASES[package]
    return f"{package}>={major}.{minor}.0,<{major}.{minor + 1}"


def import_tested(package: str) -> ModuleType:
    module = import_module(package.replace("-", "_"))
    tested = ".".join(map(str, TESTED_RELEASES[package]))
    if not module.__version__.startswith(f"{tested}."):
        raise RefusedError(
            f"{package} {module.__version__} is installed, and onnx-rnn is tested only with {tested}. Another release "
            f'can give a wrong model that still passes verification. Run: pip install "{requirement(package)}"'
        )
    return module
