"""Convert recurrent TensorFlow and Keras models to verified, canonical ONNX.

These names, `onnx_rnn.layouts` and `onnx_rnn.testing` are the public interface. Importing them loads no TensorFlow.
"""

from onnx_rnn import layouts, testing
from onnx_rnn.api.benchmarking import Benchmark, bench
from onnx_rnn.api.comparison import compare
from onnx_rnn.api.conversion import convert
from onnx_rnn.api.inspection import inspect
from onnx_rnn.api.optimization import Optimization, optimize
from onnx_rnn.api.recording import Recording, record
from onnx_rnn.api.results import Conversion
from onnx_rnn.api.rewriting import Rewrite, rewrite
from onnx_rnn.api.verification import verify
from onnx_rnn.api.weights import weights
from onnx_rnn.batches.outcomes import Batch
from onnx_rnn.batches.running import batch
from onnx_rnn.diagnosis.results import Contrast, Inspection
from onnx_rnn.edge.stream import Stream
from onnx_rnn.errors import DriftError, OnnxRnnError, RefusedError, UnverifiedError, VerificationError
from onnx_rnn.options import SourceOptions
from onnx_rnn.porting.weights import Weights
from onnx_rnn.verification.report import Report
from onnx_rnn.version import __version__

__all__ = [
    "Batch",
    "Benchmark",
    "Contrast",
    "Conversion",
    "DriftError",
    "Inspection",
    "OnnxRnnError",
    "Optimization",
    "Recording",
    "RefusedError",
    "Report",
    "Rewrite",
    "SourceOptions",
    "Stream",
    "UnverifiedError",
    "VerificationError",
    "Weights",
    "__version__",
    "batch",
    "bench",
    "compare",
    "convert",
    "inspect",
    "layouts",
    "optimize",
    "record",
    "rewrite",
    "testing",
    "verify",
    "weights",
]
