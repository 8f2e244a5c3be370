"""Our reading of a node's activations is the one that ONNX Runtime computes, or else is declined."""

import numpy as np
import pytest
from onnx import helper

import onnx_rnn
from onnx_rnn.recurrence.evaluate import activate
from onnx_rnn.recurrence.onnx_activations import read_activations
from onnx_rnn.recurrence.value import SIGMOID, Activation
from tests.helpers.onnx_files import run_onnx
from tests.helpers.samples import small_model

X = np.float32([[[-1.5], [0.4], [2.0]]])


def one_unit(folder, **attributes):
    """A simple RNN whose first step gives its activation of the input."""
    node = helper.make_node("RNN", ["x", "w", "w"], ["", "y"], hidden_size=1, **attributes)
    return small_model(folder / "m.onnx", [node], {"w": np.ones((1, 1, 1), "f")})


@pytest.mark.parametrize("name", ["LeakyRelu", "HardSigmoid", "Elu", "Softsign"])
def test_default_parameters_are_the_runtimes(tmp_path, name):
    ((activation,),) = read_activations("RNN", 1, [name], [], [])
    np.testing.assert_allclose(activate(activation, X), run_onnx(one_unit(tmp_path, activations=[name]), X)[0], 1e-5)


@pytest.mark.parametrize("name", ["Affine", "ScaledTanh", "ThresholdedRelu"])
def test_no_weights_are_exported_for_parameters_that_are_left_to_the_runtime(tmp_path, name):
    with pytest.raises(onnx_rnn.RefusedError, match="no stated parameters"):
        onnx_rnn.weights(one_unit(tmp_path, activations=[name]))
    arrays = {"W": np.ones((1, 1, 1)), "R": np.ones((1, 1, 1))}
    with pytest.raises(onnx_rnn.RefusedError, match="no stated parameters"):
        onnx_rnn.layouts.convert("RNN", arrays, "onnx", "gates", activations=[name])


def test_parameters_go_only_to_the_activations_that_take_them():
    names = ["sigmoid", "Elu", "HardSigmoid", "Affine"]
    assert read_activations("GRU", 2, names, [0.7, 0.3, 2.0], [0.4, 0.1]) == [
        (SIGMOID, Activation("Elu", 0.7)),
        (Activation("HardSigmoid", 0.3, 0.4), Activation("Affine", 2.0, 0.1)),
    ]
