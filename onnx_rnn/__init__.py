"""Convert recurrent TensorFlow and Keras models to verified, canonical ONNX.

These names, `onnx_rnn.layouts` and `onnx_rnn.testing` are the public interface. Importing them loads no TensorFlow.
"""

from onnx_rnn import layouts, testing
from onnx_rnn.commands.batch.command import batch
from onnx_rnn.commands.batch.outcomes import Batch, OtherFiles, Outcome
from onnx_rnn.commands.bench import Benchmark, Timing, bench
from onnx_rnn.commands.compare.command import compare
from onnx_rnn.commands.compare.mistakes import Mistake
from onnx_rnn.commands.compare.results import Contrast, Difference, LayerPair
from onnx_rnn.commands.convert import Conversion, convert
from onnx_rnn.commands.inspect import inspect
from onnx_rnn.commands.optimize.command import Optimization, optimize
from onnx_rnn.commands.record import Recording, record
from onnx_rnn.commands.rewrite.command import Rewrite, rewrite
from onnx_rnn.commands.setup.command import Installation, setup
from onnx_rnn.commands.verify.command import verify
from onnx_rnn.commands.weights.command import weights
from onnx_rnn.commands.weights.export import ExportedLayer, Weights
from onnx_rnn.core.errors import DriftError, OnnxRnnError, RefusedError, UnverifiedError, VerificationError
from onnx_rnn.core.inputs import InputSpec, Scaling, Vocabulary
from onnx_rnn.core.notes import Note
from onnx_rnn.core.options import SourceOptions, Tolerance
from onnx_rnn.core.version import __version__
from onnx_rnn.edge.decoder import Decoder
from onnx_rnn.edge.smaller.choosing import Choice
from onnx_rnn.edge.stream import Stream
from onnx_rnn.edge.tokenizer import Tokenizer
from onnx_rnn.gate.measures import Ratio, Replacement, Score
from onnx_rnn.gate.report import Comparison, Exact, Placement, Power, ProbeResult, ProviderRun, Report
from onnx_rnn.gate.verdict import ModelResult, Verdict
from onnx_rnn.onnx_file.metadata import Layer
from onnx_rnn.source.description import Dropout, Inspection, LayerSummary, TensorSummary

__all__ = [
    "Batch",
    "Benchmark",
    "Choice",
    "Comparison",
    "Contrast",
    "Conversion",
    "Decoder",
    "Difference",
    "DriftError",
    "Dropout",
    "Exact",
    "ExportedLayer",
    "InputSpec",
    "Inspection",
    "Installation",
    "Layer",
    "LayerPair",
    "LayerSummary",
    "Mistake",
    "ModelResult",
    "Note",
    "OnnxRnnError",
    "Optimization",
    "OtherFiles",
    "Outcome",
    "Placement",
    "Power",
    "ProbeResult",
    "ProviderRun",
    "Ratio",
    "Recording",
    "RefusedError",
    "Replacement",
    "Report",
    "Rewrite",
    "Scaling",
    "Score",
    "SourceOptions",
    "Stream",
    "TensorSummary",
    "Timing",
    "Tokenizer",
    "Tolerance",
    "UnverifiedError",
    "Verdict",
    "VerificationError",
    "Vocabulary",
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
    "setup",
    "testing",
    "verify",
    "weights",
]
