"""A Keras 3 export whose `TimeDistributed` counts rows in place of steps gets a warning."""

import keras
import pytest
import tensorflow as tf

import onnx_rnn
from tests.helpers.arrays import values
from tests.helpers.commands import said
from tests.helpers.conversion import convert
from tests.helpers.keras_models import chain, sequences

WARNING = "'each' covers only as many steps as the batch has rows"


def tagger():
    return chain(sequences(keras.layers.GRU, 4), keras.layers.TimeDistributed(keras.layers.Dense(2), name="each"))


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(None, None, 3), (2, None, 3), (None, 5, 3)])
def test_the_warning_comes_if_and_only_if_the_export_loses_steps(shape, tmp_path):
    tagger().export(tmp_path / "export", verbose=False, input_signature=[tf.TensorSpec(shape, name="x")])
    loaded = tf.saved_model.load(tmp_path / "export")
    loses_steps = loaded.serve(values(2, 5, 3)).shape[1] < 5
    assert loses_steps == (shape[1] is None)
    assert (WARNING in said(onnx_rnn.inspect(tmp_path / "export"), "warning")) == loses_steps


@pytest.mark.slow
def test_a_loop_that_counts_the_steps_gets_no_warning(tmp_path):
    @tf.function(input_signature=[tf.TensorSpec([None, None, 3])])
    def run(x):
        with tf.name_scope("each"):
            steps = tf.transpose(x, [1, 0, 2])
            return tf.vectorized_map(lambda time: tf.tanh(steps[time]), tf.range(tf.shape(x)[1]))

    assert WARNING not in said(convert(run, tmp_path))
