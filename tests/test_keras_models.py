"""Models as people build them, live and saved, against Keras's own predictions."""

import keras
import numpy as np
import onnx
import pytest
import tensorflow as tf
import tf_keras
from keras_support import (
    assert_close,
    assert_matches,
    both_generations,
    chain,
    converted,
    padded_sequences,
    predict,
    randomized,
    recurrences,
    run_onnx,
    saved,
)

import onnx_rnn
from onnx_rnn import RefusedError

SEQUENCES = {"return_sequences": True}


def warnings_of(conversion):
    return " ".join(note.text for note in conversion.notes if note.kind == "warning")


@both_generations
def test_state_carries_from_call_to_call_and_the_live_model_keeps_its_own(package, tmp_path):
    layers = package.layers
    model = chain(
        package,
        layers.Bidirectional(layers.GRU(2, stateful=True, **SEQUENCES)),
        layers.RNN([layers.LSTMCell(4), layers.GRUCell(3)], stateful=True),
        batch=5,
    )
    first, second = padded_sequences(1), padded_sequences(2)
    expected = predict(model, first)
    attributes = [dict(vars(layer)) for layer in model.layers]
    path = converted(model, tmp_path).path
    for layer, before in zip(model.layers, attributes, strict=True):
        assert {name for name, value in vars(layer).items() if value is not before.get(name)} == set()
    expected += predict(model, second)

    one, *state = run_onnx(path, first, *(np.zeros((5, size), "float32") for size in (2, 2, 4, 4, 3)))
    assert_close([one, run_onnx(path, second, *state)[0]], expected)


@both_generations
def test_a_subclassed_model_needs_its_weights_and_its_shape(package, tmp_path):
    class Encoder(package.Model):
        def __init__(self):
            super().__init__()
            self.recurrent, self.dropout = package.layers.GRU(4), package.layers.Dropout(0.5)

        def call(self, x, training=None):
            return self.dropout(self.recurrent(x), training=training)

    model, shape = Encoder(), {"x": ["batch", "time", 3]}
    with pytest.raises(RefusedError, match="not built"):
        converted(model, tmp_path, shape=shape)
    model(padded_sequences())
    with pytest.raises(RefusedError, match="--shape"):
        converted(model, tmp_path)
    conversion = converted(randomized(model), tmp_path, shape=shape)
    assert_matches(conversion, model)
    assert recurrences(conversion.path) == ["GRU"]


@both_generations
def test_a_shared_layer_in_a_nested_model_is_a_node_for_each_call(package, tmp_path):
    shared = package.layers.GRU(3, name="shared", **SEQUENCES)
    inner = chain(package, shared, shared)
    model = chain(package, inner, package.layers.Dense(2))
    conversion = converted(saved(model, tmp_path), tmp_path)
    assert_matches(conversion, model)
    assert {layer.name for layer in conversion.layers} == {f"{inner.name}/shared", f"{inner.name}/shared#2"}


@both_generations
def test_time_distributed_covers_a_free_number_of_steps(package, tmp_path):
    layers = package.layers
    model = chain(package, layers.TimeDistributed(layers.GRU(4)), layers.LSTM(2), shape=(None, 6, 3))
    conversion, x = converted(model, tmp_path), np.stack([padded_sequences(1), padded_sequences(2)])
    assert_close(run_onnx(conversion.path, x), [np.asarray(model(x))])
    assert recurrences(conversion.path) == ["GRU", "LSTM"]


@both_generations
def test_an_unrolled_backward_layer_zeroes_the_steps_that_keras_does(package, tmp_path):
    layers = package.layers
    model = chain(
        package, layers.Masking(), layers.Bidirectional(layers.GRU(2, unroll=True, **SEQUENCES)), shape=(6, 3)
    )
    conversion = converted(model, tmp_path)
    assert_matches(conversion, model)
    assert "wrong order" in warnings_of(conversion)


def test_time_major(tmp_path):
    model = chain(tf_keras, tf_keras.layers.Bidirectional(tf_keras.layers.LSTM(2, time_major=True, **SEQUENCES)))
    assert_matches(converted(model, tmp_path), model)


def test_tensorflow_functions_and_activation_layers_lift(tmp_path):
    layers = tf_keras.layers
    model = chain(
        tf_keras,
        layers.GRU(4, activation=tf.nn.leaky_relu, recurrent_activation=tf.nn.sigmoid, **SEQUENCES),
        layers.LSTM(2, activation=layers.ELU(0.7), **SEQUENCES),
        layers.SimpleRNN(3, activation=layers.ThresholdedReLU(0.1)),
    )
    conversion = converted(model, tmp_path)
    assert_matches(conversion, model)
    assert recurrences(conversion.path) == ["GRU", "LSTM", "RNN"]


class Doubling(tf_keras.layers.GRUCell):
    def call(self, inputs, states, training=None):
        return super().call(2 * inputs, states)


@pytest.mark.parametrize(
    ("package", "make", "shape", "reason"),
    [
        (keras, lambda: keras.layers.GRU(2, activation="selu", name="odd"), (None, 3), "no activation selu"),
        (tf_keras, lambda: tf_keras.layers.RNN(Doubling(2), name="odd"), (None, 3), "Doubling has its own call()"),
        (tf_keras, lambda: tf_keras.layers.ConvLSTM1D(2, 2, name="odd"), (None, 3, 1), "no convolutional LSTM"),
    ],
    ids=["activation", "subclass", "convolutional"],
)
def test_what_has_no_node_stays_a_loop_and_says_why(package, make, shape, reason, tmp_path):
    model = chain(package, make(), shape=shape)
    conversion = converted(model, tmp_path)
    assert_matches(conversion, model, padded_sequences().reshape(5, 6, *shape[1:]))
    (layer,) = conversion.layers
    assert layer.name == "odd"
    assert layer.op_type in ("Loop", "Scan")
    assert reason in layer.reason


@pytest.mark.parametrize(("dtype", "atol"), [("float16", 5e-3), ("float64", 1e-5)])
def test_other_precisions_keep_their_types(dtype, atol, tmp_path):
    model = chain(tf_keras, tf_keras.layers.LSTM(4, dtype=dtype), dtype=dtype)
    conversion, x = converted(saved(model, tmp_path), tmp_path), padded_sequences().astype(dtype)
    (y,) = run_onnx(conversion.path, x)
    assert y.dtype == dtype
    assert_close([y], predict(model, x), atol)
    assert any("float32" in note.text for note in conversion.notes)


@both_generations
def test_inputs_and_outputs_cut_at_layers(package, tmp_path):
    middle = package.layers.GRU(4, name="middle")
    model = chain(package, package.layers.Dense(3, name="front"), middle, package.layers.Dense(2))
    conversion, x = converted(model, tmp_path, inputs=["front"], outputs=["middle"]), padded_sequences()
    assert ([spec.name for spec in conversion.inputs], conversion.outputs) == (["front"], ["middle"])
    assert_close(run_onnx(conversion.path, x), [np.asarray(middle(x))])


@both_generations
def test_shape_frees_the_sizes_of_a_stateful_model(package, tmp_path):
    model = chain(package, package.layers.GRU(4, stateful=True, **SEQUENCES), shape=(6, 3), batch=5)
    path, x = converted(model, tmp_path, shape={"x": ["rows", "steps", 3]}).path, padded_sequences()
    assert [size.dim_param for size in onnx.load(path).graph.input[0].type.tensor_type.shape.dim] == [
        "rows",
        "steps",
        "",
    ]
    assert_close(run_onnx(path, x[:2, :4], np.zeros((2, 4), "float32"))[:1], [predict(model, x)[0][:2, :4]])


def test_keras_version_decides_whether_a_mask_gets_past_a_layer(tmp_path):
    layers = keras.layers
    first, second = layers.GRU(4, **SEQUENCES), layers.LSTM(2)
    source, x = saved(chain(keras, layers.Masking(), first, second), tmp_path), padded_sequences()
    mask = tf.constant(x.any(axis=2))
    hidden = np.asarray(first(x, mask=mask))

    dropping = converted(source, tmp_path, keras_version="3.16.0")
    assert_close(run_onnx(dropping.path, x), [np.asarray(second(hidden))])
    assert "does not pass a mask on" in warnings_of(dropping)
    passing = converted(source, tmp_path, keras_version="3.15.0")
    assert_close(run_onnx(passing.path, x), [np.asarray(second(hidden, mask=mask))])


@pytest.mark.parametrize("ending", ["h5", "keras"])
def test_a_wrapped_cudnn_layer_that_todays_tf_keras_saved(tmp_path, ending):
    wrapped = tf_keras.layers.Bidirectional(tf_keras.src.layers.CuDNNGRU(4))
    tf_keras.Sequential([tf_keras.Input((None, 3)), wrapped]).save(tmp_path / f"m.{ending}")
    result = onnx_rnn.convert(tmp_path / f"m.{ending}", tmp_path / "m.onnx")
    assert [layer.op_type for layer in result.layers] == ["GRU", "GRU"]
    assert result.report.evidence == "cpu-rewritten"


def test_a_convolutional_lstm_over_images(tmp_path):
    model = chain(tf_keras, tf_keras.layers.ConvLSTM2D(3, 3, padding="same"), shape=(None, 5, 6, 2))
    frames = np.random.default_rng(0).normal(size=(2, 4, 5, 6, 2)).astype(np.float32)
    assert_matches(converted(model, tmp_path), model, frames)
