"""`rewrite` writes a Keras file of stock layers that computes what the source does, or refuses."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from tf_keras.src.layers import CuDNNGRU, CuDNNLSTM

import onnx_rnn
from onnx_rnn import RefusedError, SourceOptions
from tests.helpers.arrays import SEQUENCES
from tests.helpers.commands import cli
from tests.helpers.keras_models import chain, randomized

L = tf_keras.layers
PADDED = SEQUENCES * np.array([[0, 1, 1, 0, 1, 0], [1, 1, 1, 1, 0, 0]], np.float32)[..., None]


def load(framework, path):
    return framework.models.load_model(path, compile=False)


@pytest.mark.parametrize(
    ("framework", "name", "to"), [(keras, "m.keras", None), (tf_keras, "m.h5", None), (keras, "m.h5", "keras3")]
)
@pytest.mark.slow
def test_cudnn_layers_become_stock_ones_that_train(tmp_path, framework, name, to):
    first = CuDNNLSTM(4, return_sequences=True, kernel_regularizer=tf_keras.regularizers.L2(0.25))
    chain(first, CuDNNGRU(5)).save(tmp_path / "gpu.h5")
    oracle = chain(L.LSTM(4, return_sequences=True), L.GRU(5))
    oracle.load_weights(tmp_path / "gpu.h5")
    assert onnx_rnn.rewrite(tmp_path / "gpu.h5", tmp_path / name, to=to).report.evidence == "cpu-rewritten"
    model = load(framework, tmp_path / name)
    np.testing.assert_allclose(model(SEQUENCES), oracle(SEQUENCES), 1e-4, 1e-5)
    assert [type(layer) for layer in model.layers[1:]] == [framework.layers.LSTM, framework.layers.GRU]
    assert model.layers[1].kernel_regularizer.l2 == 0.25
    assert "Zeros" not in type(model.layers[1].kernel_initializer).__name__
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(model(SEQUENCES, training=True))
    assert [bool(np.any(gradient)) for gradient in tape.gradient(loss, model.trainable_weights)] == [True] * 6


@pytest.mark.slow
def test_masks_states_and_hard_sigmoids_reach_keras_3(tmp_path):
    x, hard = tf_keras.Input((None, 3), name="x"), {"recurrent_activation": "hard_sigmoid"}
    sequence, *state = L.LSTM(4, return_sequences=True, return_state=True, **hard)(L.Masking()(x))
    sequence = L.LSTM(4, return_sequences=True)(L.TimeDistributed(L.Dense(3))(sequence), initial_state=state)
    last = L.GRU(5, reset_after=False, **hard)(sequence)
    source = randomized(tf_keras.Model(x, {"last": last[:, 1:] * 2.0, "gate": L.Dense(2, "hard_sigmoid")(last)}))
    onnx_rnn.rewrite(source, tmp_path / "m.keras")
    actual, expected = load(keras, tmp_path / "m.keras")(PADDED), source(PADDED)
    for name in ("last", "gate"):
        np.testing.assert_allclose(actual[name], expected[name], 1e-4, 1e-5)


def test_keras_3_goes_back_to_tf_keras(tmp_path):
    layers = keras.layers
    source = chain(layers.Masking(), layers.GRU(4, recurrent_activation="hard_sigmoid"), layers.LeakyReLU(0.1))
    onnx_rnn.rewrite(source, tmp_path / "m.keras", to="tf-keras")
    np.testing.assert_allclose(load(tf_keras, tmp_path / "m.keras")(PADDED), source(PADDED), 1e-4, 1e-5)


@pytest.mark.parametrize(
    ("layers", "words"),
    [
        (lambda: [L.LSTM(4, time_major=True)], "no time_major"),
        (lambda: [L.GRU(4), L.Lambda(lambda x: x * 2)], "Lambda"),
        (lambda: [L.LSTM(4, activation="hard_sigmoid")], "another slope"),
        (lambda: [L.TimeDistributed(L.LayerNormalization()), L.GRU(4)], "number of steps"),
    ],
)
@pytest.mark.slow
def test_what_keras_3_cannot_compute_is_refused(tmp_path, layers, words):
    with pytest.raises(RefusedError, match=f"Keras 3 cannot compute this model.*{words}.*--to tf-keras"):
        onnx_rnn.rewrite(chain(*layers()), tmp_path / "m.keras")
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_old_rules_for_masks_are_refused_where_they_show(tmp_path):
    chain(L.Masking(), L.Bidirectional(L.SimpleRNN(2, return_sequences=True))).save(tmp_path / "old.h5")
    result = cli("rewrite", tmp_path / "old.h5", "--keras-version", "2.3.1", "-o", tmp_path / "m.h5")
    assert result.exit_code == 2
    assert "treats masked steps differently from Keras 2.3.1" in result.output
    assert [path.name for path in tmp_path.iterdir()] == ["old.h5"]


@pytest.mark.parametrize(("framework", "ending"), [(tf_keras, "h5"), (keras, "keras")])
@pytest.mark.slow
def test_a_files_lambda_is_written_for_its_own_keras(tmp_path, framework, ending):
    model = chain(framework.layers.GRU(4), framework.layers.Lambda(lambda x: x * 2, (4,)))
    model.save(tmp_path / f"in.{ending}")
    path = tmp_path / f"out.{ending}"
    onnx_rnn.rewrite(tmp_path / f"in.{ending}", path, options=SourceOptions(allow_code=True))
    np.testing.assert_allclose(
        framework.models.load_model(path, safe_mode=False)(SEQUENCES), model(SEQUENCES), 1e-4, 1e-5
    )


def test_a_lambda_that_keras_3_cannot_load_back_is_refused(tmp_path):
    model = chain(keras.layers.GRU(4), keras.layers.Lambda(lambda x: tf.tanh(x), (4,)))
    with pytest.raises(RefusedError, match=r"cannot compute this model.*not defined.*--to saved-model"):
        onnx_rnn.rewrite(model, tmp_path / "m.keras")
