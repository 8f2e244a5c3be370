"""Each exported layout, loaded into its real target, gives the source's own outputs."""

import itertools
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import keras
import numpy as np
import onnx
import onnxruntime
import pytest
import tensorflow as tf
import tf_keras
from tf_keras.src.saving.legacy.hdf5_format import preprocess_weights_for_loading

from tests.helpers.arrays import SEQUENCES
from tests.helpers.exported_weights import CELL_NAMES, NO_EXACT_FORM, export_layer, in_tf1
from tests.helpers.internals import run_as_reference
from tests.helpers.skipping import skip_outside_ci

L = tf_keras.layers


def in_keras(exported, framework=tf_keras, arrays=None):
    layer = getattr(framework.layers, exported.target.rpartition(".")[2])(return_sequences=True, **exported.arguments)
    layer = framework.layers.Bidirectional(layer) if exported.direction == "bidirectional" else layer
    layer.build(SEQUENCES.shape)
    layer.set_weights(list(exported.arrays.values()))
    return np.asarray(layer(SEQUENCES))


def in_keras_cudnn(exported):
    """cuDNN needs a GPU, so tf-keras's own conversion takes the arrays on to a standard layer."""
    layer = getattr(L, exported.kind)(return_sequences=True, **exported.arguments)
    layer = L.Bidirectional(layer) if exported.direction == "bidirectional" else layer
    layer.build(SEQUENCES.shape)
    layer.set_weights(preprocess_weights_for_loading(layer, list(exported.arrays.values()), "2"))
    return layer(SEQUENCES).numpy()


def in_onnx(exported):
    inputs = ["x", "W", "R", "B", *(["", "", "", "P"] if "P" in exported.arrays else [])]
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node(exported.target, inputs, ["y"], **exported.arguments)],
        "layer",
        [onnx.helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, None)],
        [onnx.ValueInfoProto(name="y")],
        [onnx.numpy_helper.from_array(array, name) for name, array in exported.arrays.items()],
    )
    model = onnx.helper.make_model(graph, ir_version=8, opset_imports=[onnx.helper.make_opsetid("", 17)])
    (y,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": SEQUENCES.swapaxes(0, 1)})
    return y.transpose(2, 0, 1, 3).reshape(*SEQUENCES.shape[:2], -1)


def in_cudnn(exported):
    """The op as the reference branch expands it, which shares no code with the layouts."""
    units, direction = exported.arguments["num_units"], exported.arguments["direction"]
    mode = {"LSTM": "lstm", "GRU": "gru", "RNNRelu": "rnn_relu"}[exported.target.rpartition("Cudnn")[2]]

    @tf.function(input_signature=[tf.TensorSpec([6, 2, 3], name="x")], autograph=False)
    def run(x):
        state = tf.zeros([1 + (direction == "bidirectional"), 2, units])
        buffer = exported.arrays["opaque_kernel"]
        return tf.raw_ops.CudnnRNN(
            input=x, input_h=state, input_c=state, params=buffer, rnn_mode=mode, direction=direction
        )[0]

    return run_as_reference(run, SEQUENCES.swapaxes(0, 1)).swapaxes(0, 1)


TARGETS = {"onnx": in_onnx, "keras": in_keras, "keras-cudnn": in_keras_cudnn, "tf1": in_tf1, "cudnn": in_cudnn}
ONLY_IN_CONTRIB = {("tf1", "gru_after"), ("tf1", "bidirectional")}


@pytest.mark.parametrize(
    ("layout", "name"),
    [p for p in itertools.product(TARGETS, CELL_NAMES) if p[1] not in NO_EXACT_FORM[p[0]] and p not in ONLY_IN_CONTRIB],
)
@pytest.mark.slow
def test_the_real_target_reproduces_the_source(cell_sources, layout, name):
    np.testing.assert_allclose(
        TARGETS[layout](export_layer(cell_sources, name, layout)), cell_sources[name][2], 1e-4, 1e-5
    )


@pytest.mark.parametrize("name", ["tf1_gru", "tf1_lstm"])
def test_keras_3_takes_the_keras_layout(cell_sources, name):
    np.testing.assert_allclose(
        in_keras(export_layer(cell_sources, name, "keras"), keras), cell_sources[name][2], 1e-4, 1e-5
    )


@pytest.mark.parametrize(("layout", "variable"), [("pytorch", "TORCH_PYTHON"), ("tf1", "TF1_PYTHON")])
@pytest.mark.slow
def test_a_target_in_another_python_reproduces_the_source(cell_sources, tmp_path, layout, variable):
    python = os.environ.get(variable) or (layout == "pytorch" and find_spec("torch") and sys.executable)
    if not python:
        skip_outside_ci(f"{variable} names no Python that has this framework")
    names = [
        name for name in CELL_NAMES if name not in NO_EXACT_FORM[layout] and (layout, name) != ("tf1", "bidirectional")
    ]
    for name in names:
        export_layer(cell_sources, name, layout, tmp_path / f"{name}.npz")
    np.save(tmp_path / "x.npy", SEQUENCES)
    script = Path(__file__).with_name("foreign_targets.py")
    environment = {key: value for key, value in os.environ.items() if key != "TF2_BEHAVIOR"}  # TensorFlow 2 sets it
    subprocess.run([python, script, *(tmp_path / f"{name}.npz" for name in names)], check=True, env=environment)
    for name in names:
        np.testing.assert_allclose(np.load(tmp_path / f"{name}.npy"), cell_sources[name][2], 1e-4, 1e-5, err_msg=name)
