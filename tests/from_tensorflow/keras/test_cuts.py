"""`--inputs` and `--outputs` cut a Keras model at its layers."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from onnx_rnn import RefusedError
from tests.helpers.arrays import assert_all_close, padded_sequences, values, weights
from tests.helpers.conversion import convert
from tests.helpers.keras_models import both_generations, chain, randomized


@both_generations
def test_inputs_and_outputs_cut_at_layers(package, tmp_path):
    middle = package.layers.GRU(4, name="middle")
    model = chain(package.layers.Dense(3, name="front"), middle, package.layers.Dense(2))
    conversion, x = convert(model, tmp_path, inputs=["front"], outputs=["middle"]), padded_sequences()
    assert ([spec.name for spec in conversion.inputs], conversion.outputs) == (["front"], ["middle"])
    assert_all_close(conversion.run(x), [np.asarray(middle(x))])


@pytest.mark.slow
@pytest.mark.parametrize(("shape", "steps"), [({}, 10), ({"front": ["batch", "time", 3]}, 17)])
def test_a_cut_keeps_the_models_length_unless_shape_frees_it(shape, steps, tmp_path):
    recurrent = keras.layers.GRU(5)
    model = chain(keras.layers.Dense(3, name="front"), recurrent, shape=(10, 4))
    converted, x = convert(model, tmp_path, inputs=["front"], shape=shape), values(2, steps, 3)
    assert converted.inputs[0].shape == ("batch", "time" if shape else 10, 3)
    converted.assert_gives(recurrent(x), x)


@pytest.mark.slow
def test_a_cut_behind_a_keras2_dense_layer_has_a_free_length(tmp_path):
    recurrent = tf_keras.layers.GRU(5, activation="swish")  # a loop, which would stop at the traced length
    model = chain(tf_keras.layers.Dense(3, name="front"), recurrent, shape=(10, 4))
    x = values(2, 17, 3)
    convert(model, tmp_path, inputs=["front"]).assert_gives(recurrent(x), x)


@pytest.mark.slow
@both_generations
def test_a_decoder_is_cut_out_at_its_encoders_states(package, tmp_path):
    source, target = package.Input((None, 3), name="source"), package.Input((None, 2), name="target")
    _, *states = package.layers.LSTM(5, return_state=True, name="encoder")(source)
    decoder = package.layers.LSTM(5, return_sequences=True)
    model = randomized(package.Model([source, target], decoder(target, initial_state=states)))
    converted = convert(model, tmp_path, inputs=["target", "encoder:1", "encoder:2"])
    x, h, c = values(2, 6, 2), weights(2, 5), weights(2, 5, seed=1)
    assert converted.recurrent_ops == ["LSTM"]
    converted.assert_gives(decoder(x, initial_state=list(map(tf.constant, (h, c)))), x, h, c)
    with pytest.raises(RefusedError, match="also need 'source'"):
        convert(model, tmp_path, inputs=["target", "encoder:1"])


@pytest.mark.slow
def test_a_cut_at_a_layer_that_returns_its_input_spares_that_inputs_other_readers(tmp_path):
    x, recurrent = keras.Input((None, 3), name="x"), keras.layers.GRU(4)
    model = randomized(keras.Model(x, recurrent(keras.layers.Dropout(0.5, name="drop")(x) - 2 * x)))
    own, dropped = values(2, 6, 3), weights(2, 6, 3)
    convert(model, tmp_path, inputs=["x", "drop"]).assert_gives(recurrent(dropped - 2 * own), own, dropped)
