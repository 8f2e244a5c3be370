"""A model streams only if no step depends on later steps or on the length of the sequence."""

import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from tf_keras import layers
from tf_keras.src.layers.rnn import legacy_cells

import onnx_rnn
from tests.helpers.arrays import assert_close, values
from tests.helpers.graphs import v1
from tests.helpers.keras_models import chain, randomized
from tests.helpers.streams import CUTS, convert_streaming, in_chunks


def test_the_last_step_may_keep_its_axis_and_the_channels_may_come_first(tmp_path):
    stack = [layers.Permute((2, 1)), layers.GRU(4, return_sequences=True), lambda y: y[:, -1:]]
    model, x = chain(*stack, shape=(3, None)), values(2, 3, 9)
    stream = onnx_rnn.Stream(convert_streaming(model, tmp_path).path)
    outputs = [next(iter(stream(chunk).values())) for chunk in np.split(x, CUTS, axis=2)]
    assert_close(outputs[-1], model(x))


@pytest.mark.slow
def test_a_decoder_streams_beside_an_encoder_that_it_starts_from_and_attends_to(tmp_path):
    x, source = tf_keras.Input((None, 3), name="x"), tf_keras.Input((None, 4), name="source")
    summary = layers.Bidirectional(layers.GRU(2))(source)
    joined = tf.concat([x, tf.tile(summary[:, None], [1, tf.shape(x)[1], 1])], 2)
    decoded = layers.GRU(4, return_sequences=True)(joined, initial_state=summary)
    model = randomized(tf_keras.Model([x, source], layers.Attention()([decoded, source])))
    stream = onnx_rnn.Stream(convert_streaming(model, tmp_path, shape={"x": ["batch", "time", 3]}).path)
    x, source = values(2, 9, 3), values(2, 5, 4)
    outputs = [next(iter(stream({"x": chunk, "source": source}).values())) for chunk in np.split(x, CUTS, axis=1)]
    assert_close(np.concatenate(outputs, axis=1), model([x, source]))


def with_lengths(lengths_of, path):
    """A frozen TensorFlow 1 graph, and its result for `values(2, 9, 3)`."""
    with tf.Graph().as_default() as graph, v1.Session() as session:
        x = v1.placeholder(tf.float32, (None, None, 3), "x")
        y = tf.identity(v1.nn.dynamic_rnn(legacy_cells.GRUCell(4), x, lengths_of(x), dtype=tf.float32)[0], "y")
        session.run(v1.global_variables_initializer())
        frozen = v1.graph_util.convert_variables_to_constants(session, graph.as_graph_def(), ["y"])
        path.write_bytes(frozen.SerializeToString())
        return path, session.run(y, {x: values(2, 9, 3)})


def test_lengths_that_cover_the_sequence_stream(tmp_path):
    source, expected = with_lengths(lambda x: tf.fill(tf.shape(x)[:1], tf.shape(x)[1]), tmp_path / "m.pb")
    assert_close(np.concatenate(in_chunks(convert_streaming(source, tmp_path).path, values(2, 9, 3)), axis=1), expected)


@pytest.mark.parametrize("is_mask", [False, True], ids=["lengths", "mask"])
def test_a_length_that_is_built_in_is_refused_though_no_probe_reaches_it(is_mask, tmp_path):
    def limit(x):
        return tf.fill(tf.shape(x)[:1], 100_000)

    def masked(y):
        return y * tf.sequence_mask(limit(y), tf.shape(y)[1], tf.float32)[..., None]

    gru = layers.GRU(4, return_sequences=True)
    model = chain(gru, masked) if is_mask else with_lengths(limit, tmp_path / "m.pb")[0]
    with pytest.raises(onnx_rnn.RefusedError, match="depends on the length"):
        convert_streaming(model, tmp_path)


@pytest.mark.slow
def test_lengths_that_the_model_counts_are_refused(tmp_path):
    source, _ = with_lengths(
        lambda x: tf.cast(tf.reduce_sum(tf.sign(tf.abs(x[..., 0])), 1), tf.int32), tmp_path / "m.pb"
    )
    with pytest.raises(onnx_rnn.RefusedError, match="cannot stream"):
        convert_streaming(source, tmp_path)


LOOKING_AHEAD = {
    "backwards": lambda: layers.Bidirectional(layers.GRU(2, return_sequences=True), name="culprit"),
    "pad the start": lambda: layers.Conv1D(2, 3, 2, "same", name="culprit"),
    "whole sequence": lambda: layers.Softmax(axis=1, name="culprit"),
    "a summary": lambda: lambda y: layers.Subtract(name="culprit")([y, tf.reduce_mean(y, 1, keepdims=True)]),
    "later steps": lambda: lambda y: layers.MultiHeadAttention(1, 2, name="culprit")(y, y),
    "steps built in": lambda: layers.Reshape((9, 2, 2), name="culprit"),
    "limit of 50 steps": lambda: layers.Lambda(lambda y: y[:, :50], name="culprit"),
    "length": lambda: layers.Lambda(lambda y: y / tf.cast(tf.unstack(tf.shape(y))[1], y.dtype), name="culprit"),
    "no axis of its own": lambda: layers.Lambda(lambda y: tf.reshape(y, [-1, 4]), name="culprit"),
    "flattens": lambda: lambda y: layers.Dense(2)(layers.Flatten(name="culprit")(y)),
}


@pytest.mark.parametrize("reason", LOOKING_AHEAD)
@pytest.mark.slow
def test_a_model_that_looks_ahead_is_refused_by_its_layer(reason, tmp_path):
    model = chain(layers.GRU(4, return_sequences=True), LOOKING_AHEAD[reason](), shape=(9, 3))
    with pytest.raises(onnx_rnn.RefusedError, match=f"cannot stream: [^']*'[^']*culprit.*{reason}"):
        convert_streaming(model, tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_layer_that_cannot_be_built_for_any_length_is_refused_for_that(tmp_path):
    with pytest.raises(onnx_rnn.RefusedError, match="cannot stream: it needs its fixed length"):
        convert_streaming(chain(layers.GRU(4, unroll=True), shape=(9, 3)), tmp_path)


@pytest.mark.slow
def test_steps_that_attend_to_another_input_stream(tmp_path):
    x, memory = tf_keras.Input((None, 3), name="x"), tf_keras.Input((4, 5), name="memory")
    attended = layers.MultiHeadAttention(2, 6)(layers.GRU(7, return_sequences=True)(x), memory)
    model, feed = randomized(tf_keras.Model([x, memory], attended)), [values(2, 9, 3), values(2, 4, 5)]
    stream = onnx_rnn.Stream(convert_streaming(model, tmp_path).path)
    chunks = [next(iter(stream({"x": chunk, "memory": feed[1]}).values())) for chunk in np.split(feed[0], 3, axis=1)]
    assert_close(np.concatenate(chunks, axis=1), model(feed).numpy())
