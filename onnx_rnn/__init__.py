"""Convert recurrent TensorFlow and Keras models to verified, canonical ONNX.

These names, `onnx_rnn.layouts` and `onnx_rnn.testing` are the public interface. Importing them loads no TensorFlow.
"""

from onnx_rnn import layouts, testing
from onnx_rnn.commands.batch.command import batch
from onnx_rnn.commands.batch.outcomes import Batch
from onnx_rnn.commands.bench import Benchmark, bench
from onnx_rnn.commands.compare.command import compare
from onnx_rnn.commands.compare.results import Contrast
from onnx_rnn.commands.convert import convert
from onnx_rnn.commands.inspect import inspect
from onnx_rnn.commands.optimize import Optimization, optimize
from onnx_rnn.commands.record import Recording, record
from onnx_rnn.commands.rewrite.command import Rewrite, rewrite
from onnx_rnn.commands.shared.results import Conversion
from onnx_rnn.commands.verify import verify
from onnx_rnn.commands.weights.command import weights
from onnx_rnn.commands.weights.export import Weights
from onnx_rnn.core.errors import DriftError, OnnxRnnError, RefusedError, UnverifiedError, VerificationError
from onnx_rnn.core.options import SourceOptions
from onnx_rnn.core.version import __version__
from onnx_rnn.edge.stream import Stream
from onnx_rnn.gate.report import Report
from onnx_rnn.source.description import Inspection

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
