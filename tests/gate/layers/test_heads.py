"""What lies before a saturating op is compared, since the op hides faults from the output."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from onnx_rnn import verify
from onnx_rnn.gate.reference import load_reference
from tests.helpers.arrays import assert_close, weights
from tests.helpers.conversion import convert
from tests.helpers.graph_faults import matrix_scaled, plant_everywhere
from tests.helpers.keras_models import chain, sequences

KERNEL, BIAS = weights(3, 4), np.float32([40, -40, -30, -35])
slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("head", "ops", "expected"),
    [
        (tf.nn.softmax, ["Softmax"], lambda logits: logits),
        (
            lambda y: tf.argmax(tf.nn.softmax(y), -1),
            ["ArgMax", "Softmax"],
            lambda logits: (logits * np.sin([1, 2, 3, 4])).mean(-1),
        ),
        pytest.param(lambda y: tf.reduce_mean(tf.tanh(y), 1) * 2, ["Tanh"], lambda y: y.mean(1) * 2, marks=slow),
        pytest.param(lambda y: tf.sigmoid(y)[:, 2], ["Sigmoid"], lambda logits: logits[:, 2], marks=slow),
        pytest.param(lambda y: tf.cast(tf.sigmoid(y) > 0.5, tf.int32), ["Sigmoid", "Threshold"], np.array, marks=slow),
        pytest.param(
            lambda y: tf.concat([tf.tanh(y), tf.nn.relu(-tf.abs(y))], 1),
            ["Relu", "Tanh"],
            lambda logits: np.concatenate([logits, -np.abs(logits)], 1),
            marks=slow,
        ),
    ],
)
def test_a_fault_behind_a_saturated_head_is_drift(tmp_path, head, ops, expected):
    function = tf.function(lambda x: {"y": head(x @ KERNEL + BIAS)}, input_signature=[tf.TensorSpec([None, 3])])
    converted, faulty = convert(function, tmp_path), tmp_path / "faulty.onnx"
    reference = load_reference(converted.reference_path)
    assert reference.head_ops == {"y": ops}
    assert_close(reference.probes[0].heads["y"], expected(reference.probes[0].inputs["x"] @ KERNEL + BIAS))
    next(plant_everywhere(matrix_scaled, converted.path, faulty))
    report = verify(faulty, converted.reference_path)
    first = next(result for result in report.results if result.status != "pass")
    assert report.status == "drift" and "'y', before its last activation, is off" in first.explanation
    assert all(c.agrees for c in first.comparisons if c.kind == "output")
    assert not any(c.kind == "head" for c in verify(faulty, converted.reference_path, atol=1e-2).results[0].comparisons)


@pytest.mark.parametrize(
    ("scale", "offset"), [(1e-6, 0), pytest.param(1, 1000, marks=slow), pytest.param([0.01, 8], [48, 15], marks=slow)]
)
def test_an_output_that_varies_little_gets_a_tighter_tolerance(tmp_path, scale, offset):
    converted = convert(chain(layers.GRU(4), layers.Dense(2), keras.layers.Rescaling(scale, offset)), tmp_path)
    faulty = tmp_path / "faulty.onnx"
    next(plant_everywhere(matrix_scaled, converted.path, faulty))
    report = verify(faulty, converted.reference_path)
    assert not report.passed and any("varies so little" in note.text for note in report.notes)


@slow
@pytest.mark.parametrize("after", [layers.GlobalAveragePooling1D, lambda: layers.Rescaling(100)], ids=["mean", "x100"])
def test_a_rare_event_is_no_false_alarm(tmp_path, after):
    model = chain(sequences(layers.GRU, 4), layers.Dense(1, "sigmoid"), after())
    model.layers[2].bias.assign([-12])
    assert convert(model, tmp_path).report.max_error < 1e-6
