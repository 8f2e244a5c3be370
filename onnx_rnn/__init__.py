"""Convert recurrent TensorFlow and Keras models to verified, canonical ONNX."""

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
