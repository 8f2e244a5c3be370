"""The tests' way into interfaces that are not public, so that a change to one of them is followed in one place."""

from contextlib import ExitStack

from onnx_rnn import SourceOptions
from onnx_rnn.commands.batch.jobs import Settings
from onnx_rnn.commands.batch.planning import plan_folder
from onnx_rnn.commands.shared.formats import open_source
from onnx_rnn.core.options import Tolerance
from onnx_rnn.from_tensorflow.graph.inline import inline_calls, read_graph
from onnx_rnn.from_tensorflow.graph.session import Session
from onnx_rnn.gate.judgement.verdicts import Case, ProviderJudge
from onnx_rnn.gate.reference import load_reference, reference_path
from onnx_rnn.gate.settings import Tolerances
from onnx_rnn.onnx_file.file import OnnxFile
from onnx_rnn.onnx_file.runtimes.runtime import Runtime


def read_source(path, notes=None, **options):
    """Load a source as `convert` does, without converting it."""
    with ExitStack() as resources:
        source = open_source(path, SourceOptions(**options), resources)
        assert source.identity
    if notes is not None:
        notes += source.notes
    return source


def read_keras_weights(path):
    """The weights of the Keras model that `convert` would build from a path."""
    return read_source(path).model.model.get_weights()


def export_unverified(function, opset, **options):
    """The ONNX model that `convert` would write for a tf.function."""
    with ExitStack() as resources:
        source = open_source(function, SourceOptions(**options), resources)
        return source._model(opset, streaming=False)


def run_as_reference(function, x):
    """The first output of a tf.function of `x`, as the reference branch computes it: cuDNN ops are expanded."""
    graph = read_source(function).original.graph
    with Session(graph, graph.producer) as session:
        return session.run(list(graph.outputs.values()), {graph.inputs["x"]: x})[0]


def judge_on_faulty_provider(model, probe, distort):
    """Judge the probe of that index on a provider that returns `distort(outputs, feed)` in place of its outputs."""

    class Miscomputing(Runtime):
        def call(self, purpose, method, *arguments):
            result = super().call(purpose, method, *arguments)
            return distort(result, arguments[1]) if method == "run" else result

    reference = load_reference(reference_path(model))
    case = Case(OnnxFile(model), reference, Tolerances(Tolerance()), Runtime())
    return ProviderJudge(case, "odd", Miscomputing()).judge(reference.probes[probe])


def plan(root):
    """The jobs that `batch` makes of a folder, by name, and the names that it passes over."""
    jobs, passed_over = plan_folder(root, root / "out", Settings())
    return {job.name: job for job in jobs}, [outcome.name for outcome in passed_over]


def ops_of(function):
    """The ops of a tf.function, once its calls, loops and branches are inlined."""
    graph_def = function.get_concrete_function().graph.as_graph_def()
    graph = read_graph(graph_def)
    inline_calls(graph, graph_def.library)
    return {node.op for node in graph}
