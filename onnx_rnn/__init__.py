"""Convert recurrent TensorFlow and Keras models to verified, canonical ONNX."""

from importlib import import_module

from onnx_rnn.api.conversion import convert
from onnx_rnn.api.results import Conversion
from onnx_rnn.api.verification import verify
from onnx_rnn.errors import DriftError, OnnxRnnError, RefusedError, UnverifiedError, VerificationError
from onnx_rnn.options import SourceOptions
from onnx_rnn.verification.report import Report
from onnx_rnn.version import __version__

__all__ = [
    "Conversion",
    "DriftError",
    "OnnxRnnError",
    "RefusedError",
    "Report",
    "SourceOptions",
    "UnverifiedError",
    "VerificationError",
    "__version__",
    "convert",
    "verify",
]

_LAZY = {
    "record": "api.recording",
    "inspect": "api.inspection",
    "rewrite": "api.rewriting",
    "weights": "api.weights",
    "compare": "api.comparison",
    "optimize": "api.optimization",
    "bench": "api.benchmarking",
    "batch": "batches.running",
}


def __getattr__(name: str) -> object:
    if name not in _LAZY:
        raise AttributeError(f"module 'onnx_rnn' has no attribute '{name}'")
    return getattr(import_module(f"onnx_rnn.{_LAZY[name]}"), name)
