"""Several releases of TensorFlow write "2.2.4-tf", and build a cell in two ways. tests/cases has standalone Keras."""

import pytest
import tensorflow as tf
import tf_keras

from tests.helpers.arrays import weights
from tests.helpers.conversion import convert


class StepCell(tf_keras.layers.Layer):
    state_size = 4

    def build(self, shape):
        self.add_kernel(shape[-1] + 2)

    def add_kernel(self, width):
        self.kernel = self.add_weight("kernel", (width + self.state_size, self.state_size))

    def call(self, x, states, constants):
        h = tf.tanh(tf.concat([x, constants[0], states[0]], 1) @ self.kernel + 0.2)
        return h, [h]


class ListCell(StepCell):
    def build(self, shapes):
        step, context = shapes
        self.add_kernel(step[-1] + context[-1])


@pytest.mark.slow
@pytest.mark.parametrize("cell", [StepCell, ListCell])
def test_a_cell_gets_the_shapes_that_it_can_read(cell, tmp_path):
    x, context = tf_keras.Input((None, 3)), tf_keras.Input((2,))
    model = tf_keras.Model([x, context], tf_keras.layers.RNN(StepCell())(x, constants=context))
    model.save(tmp_path / "m.h5")
    converted = convert(tmp_path / "m.h5", tmp_path, custom_objects={"StepCell": cell}, keras_version="2.2.4-tf")
    converted.assert_matches(model, weights(3, 5, 3), weights(3, 2))
    assert converted.recurrent_ops == ["Scan"]
