"""A cell that has no ONNX node becomes a Scan whose step does nothing that could be done outside it."""

from collections import Counter

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from tests.helpers.arrays import assert_close, padded_sequences, values, weights
from tests.helpers.cells import CELL_INPUT, FEATURES, WIDTH, scanned
from tests.helpers.conversion import assert_converts
from tests.helpers.keras_models import both_generations, chain
from tests.helpers.streams import convert_streaming, in_chunks

slow = pytest.mark.slow
KERNEL, BIAS = weights(FEATURES + WIDTH, 4 * WIDTH), weights(4 * WIDTH)
SCALE, SHIFT = weights(WIDTH, seed=1) + 1, weights(WIDTH, seed=2)


def step_of(converted):
    """How often each op is in the body of the file's only Scan."""
    (scan,) = (node for node in converted.graph.node if node.op_type == "Scan")
    body = next(attribute.g for attribute in scan.attribute if attribute.name == "body")
    return Counter(node.op_type for node in body.node)


def wavy_lstm(cut):
    def cell(x, h, c):
        i, g, f, o = cut(tf.concat([x, h], 1) @ KERNEL + BIAS)
        c = tf.sigmoid(f + 1) * c + tf.sigmoid(i) * tf.sin(g)
        return tf.sigmoid(o) * tf.tanh(c), c

    return cell


def by_slices(sums):
    return [sums[:, start : start + WIDTH] for start in range(0, 4 * WIDTH, WIDTH)]


@pytest.mark.parametrize("cut", [lambda sums: tf.split(sums, 4, 1), pytest.param(by_slices, marks=slow)])
def test_a_step_has_one_product_one_sigmoid_and_no_bookkeeping(cut, tmp_path):
    converted = assert_converts(scanned(wavy_lstm(cut)), tmp_path, CELL_INPUT)
    once = dict.fromkeys(("Gemm", "Sigmoid", "Split", "Slice", "Sin", "Add", "Tanh", "Identity"), 1)
    assert step_of(converted) == {**once, "Mul": 3}
    assert not {"Loop", "ScatterND", "Range"} & set(converted.ops)
    assert all(any(one.kind == "layer" for one in result.comparisons) for result in converted.report.results)
    assert not converted.report.power.untested


def by_moments(v):
    return tf.nn.batch_normalization(v, *tf.nn.moments(v, [1], keepdims=True), SHIFT, SCALE, 1e-3)


def centred(v):
    return v - tf.reduce_mean(v, 1, keepdims=True)


def variance(v):
    return tf.reduce_mean(centred(v) ** 2, 1, keepdims=True)


NORMS = {
    "moments": (by_moments, True),
    "written out": (lambda v: SCALE * centred(v) / tf.sqrt(variance(v) + 0.01) + SHIFT, True),
    "with no scale": (lambda v: centred(v) * tf.math.rsqrt(variance(v) + 0.01), True),
    "a tiny epsilon": (lambda v: centred(v) * tf.math.rsqrt(variance(v) + 1e-12), True),
    "a tiny epsilon after a blend that can saturate": (
        lambda v: centred(blend := 0.5 * tf.tanh(v) + 0.1 * v) * tf.math.rsqrt(variance(blend) + 1e-12),
        False,
    ),
    "epsilon outside the root": (lambda v: centred(v) / (tf.sqrt(variance(v) + 1e-4) + 0.1), False),
    "not centred": (lambda v: v / tf.sqrt(variance(v) + 0.1), False),
    "of the mean square": (lambda v: centred(v) / tf.sqrt(tf.reduce_mean(v * v, 1, keepdims=True) + 0.01), False),
    "of a weighted variance": (lambda v: centred(v) / tf.sqrt(variance(v * SCALE) + 0.1), False),
}


@slow
@pytest.mark.parametrize("name", NORMS)
def test_a_layer_normalization_becomes_one_op_and_its_near_misses_do_not(name, tmp_path):
    norm, is_one = NORMS[name]

    def cell(x, h, c):
        return tf.tanh(0.5 * norm(tf.concat([x, 0.3 * h], 1) @ KERNEL[:, :WIDTH] + BIAS[:WIDTH])), c

    step = step_of(assert_converts(scanned(cell), tmp_path, CELL_INPUT))
    assert (step["LayerNormalization"], bool(step["ReduceMean"])) == (is_one, not is_one)


def normalized_cell(package):
    class Cell(package.layers.Layer):
        state_size = output_size = WIDTH

        def build(self, shape):
            self.kernel = self.add_weight(name="kernel", shape=(shape[-1] + WIDTH, WIDTH))
            self.norm = package.layers.LayerNormalization()
            self.norm.build((None, WIDTH))
            self.built = True

        def call(self, x, states):
            h = tf.tanh(self.norm(tf.concat([x, states[0]], 1) @ self.kernel))
            return h, [h]

    return Cell()


@slow
@both_generations
def test_a_masked_keras_cell_has_no_shape_arithmetic_in_its_step(package, tmp_path):
    model = chain(package.layers.Masking(), package.layers.RNN(normalized_cell(package), go_backwards=True))
    step = step_of(assert_converts(model, tmp_path, padded_sequences()))
    assert step.keys() <= {"Gemm", "LayerNormalization", "Tanh", "Where", "Identity"}


@slow
def test_a_cell_after_a_convolution_and_one_after_that_are_scans(tmp_path):
    cells = (keras.layers.SimpleRNN(size, activation="gelu", return_sequences=True) for size in (4, 2))
    assert assert_converts(chain(keras.layers.Conv1D(4, 2), *cells), tmp_path).recurrent_ops == ["Scan", "Scan"]


@slow
def test_a_loop_that_may_have_no_steps_stays_a_loop(tmp_path):
    layers = tf_keras.layers
    model = chain(layers.Lambda(lambda x: x[:, 1:]), layers.SimpleRNN(4, activation="gelu", return_sequences=True))
    assert assert_converts(model, tmp_path).recurrent_ops == ["Loop"]


@slow
def test_a_step_may_use_its_own_number(tmp_path):
    def run(x):
        steps = tf.transpose(x, [1, 0, 2])
        numbers = tf.range(tf.shape(steps)[0])
        return tf.scan(
            lambda h, pair: tf.sin(h + pair[0] / tf.cast(pair[1] + 1, tf.float32)), (steps, numbers), steps[0]
        )

    assert assert_converts(run, tmp_path, np.float32(CELL_INPUT)).recurrent_ops == ["Scan"]


@slow
def test_a_loop_that_indexes_its_input_is_a_scan_and_streams(tmp_path):
    @tf.function(input_signature=[tf.TensorSpec([None, None, FEATURES])])
    def run(x):
        h = tf.zeros([tf.shape(x)[0], WIDTH])
        for t in tf.range(tf.shape(x)[1]):
            h = tf.sin(tf.concat([x[:, t, :], h], 1) @ KERNEL[:, :WIDTH] / 2)
        return h

    x = values(2, 9, FEATURES)
    assert step_of(assert_converts(run, tmp_path, x)).keys() <= {"Gemm", "Div", "Mul", "Sin"}
    assert_close(in_chunks(convert_streaming(run, tmp_path).path, x)[-1], run(x))


@slow
def test_a_computed_position_may_count_from_the_end(tmp_path):
    def run(x):
        back = -tf.shape(x)[0]
        return x[back], x[:, :, -1 + back % 2], x[:, tf.shape(x)[1] - 1, 1:], x[..., back % 3]

    assert_converts(run, tmp_path, np.float32(CELL_INPUT))


@slow
def test_a_cell_after_one_with_an_initial_state_is_a_scan_too(tmp_path):
    first, second = (tf_keras.layers.SimpleRNN(3, activation="gelu", return_sequences=True) for _ in range(2))
    converted = assert_converts(chain(lambda x: first(x, initial_state=x[:, 0]), second), tmp_path)
    assert converted.recurrent_ops == ["Scan", "Scan"] and "ScatterND" not in converted.ops
