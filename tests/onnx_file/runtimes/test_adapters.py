"""Every runtime in the table loads and runs a model through the one interface, and its listed limits are real."""

from importlib.util import find_spec

import numpy as np
import pytest
from tf_keras import layers

import onnx_rnn
from onnx_rnn.gate.reference import load_reference, reference_path
from onnx_rnn.onnx_file.file import OnnxFile
from onnx_rnn.onnx_file.runtimes.runtime import IsolatedRuntime
from onnx_rnn.onnx_file.runtimes.table import RUNTIMES
from tests.helpers.keras_models import chain
from tests.helpers.samples import converted_sample, masked_model
from tests.helpers.skipping import skip_outside_ci

pytestmark = pytest.mark.slow


def agrees(name, model):
    """Whether the runtime computes the original's outputs on every probe."""
    if not find_spec(name):
        skip_outside_ci(f"needs {name}")
    with IsolatedRuntime(kind=RUNTIMES[name]) as runtime:
        assert runtime.describe()[1]
        session = runtime.load(OnnxFile(model))
        return all(
            np.allclose(actual, probe.outputs[output], rtol=1e-4, atol=1e-5)
            for probe in load_reference(reference_path(model)).probes
            for output, actual in session.run(probe.inputs, list(probe.outputs)).items()
        )


@pytest.mark.parametrize("name", ["onnxruntime", "openvino", "tract"])
def test_a_plain_model_gives_the_originals_outputs(tmp_path, name):
    model = converted_sample("classifier", tmp_path)
    assert not RUNTIMES[name].warnings(OnnxFile(model).proto.graph) and agrees(name, model)


@pytest.mark.parametrize("name", ["openvino", "tract"])
def test_a_model_that_gets_a_warning_does_go_wrong(tmp_path, name):
    source = masked_model() if name == "openvino" else chain(layers.GRU(4, recurrent_activation="hard_sigmoid"))
    model = onnx_rnn.convert(source, tmp_path / "m.onnx").path
    assert RUNTIMES[name].warnings(OnnxFile(model).proto.graph) and not agrees(name, model)
