"""`convert --streaming` exposes every state, so that chunks give what Keras gives for the whole sequence."""

import keras
import numpy as np
import onnx
import pytest
import tensorflow as tf
import tf_keras
from tf_keras import layers

import onnx_rnn
from tests.helpers.arrays import assert_close, every_mask, values
from tests.helpers.keras_models import chain, randomized
from tests.helpers.streams import CUTS, convert_streaming, in_chunks, streamed


def test_every_state_is_exposed_and_chunks_give_the_whole(speech):
    model, path, conversion = speech
    graph, states = onnx.load(path).graph, ["front_history", "lower_h", "lower_c", "upper_h"]
    assert [value.name for value in graph.input] == ["x", *(f"{state}_in" for state in states)]
    assert [value.name for value in graph.output[1:]] == [f"{state}_out" for state in states]
    assert [spec["shape"] for spec in conversion["inputs"][:3]] == [
        ["batch", "time", 3],
        ["batch", 3, 4],
        [1, "batch", 5],
    ]
    assert "long, in chunks" in [result["probe"] for result in conversion["report"]["results"]]
    assert_close(np.concatenate(in_chunks(path, values(2, 9, 3)), axis=1), model(values(2, 9, 3)))
    assert onnx_rnn.verify(path).passed


def test_a_final_output_is_that_of_the_sequence_so_far(tmp_path):
    model, x = chain(layers.SimpleRNN(4), layers.Dense(2)), values(2, 9, 3)
    for output, end in zip(in_chunks(convert_streaming(model, tmp_path).path, x), [*CUTS, 9], strict=True):
        assert_close(output, model(x[:, :end]))


@pytest.mark.slow
def test_padding_may_lie_anywhere_in_a_chunk(tmp_path):
    stack = [layers.GRU(4, return_sequences=True), layers.LSTM(5, return_sequences=True)]
    model, x = chain(layers.Embedding(9, 3, mask_zero=True), *stack, shape=(None,), dtype="int32"), every_mask(7, 9)
    assert_close(np.concatenate(in_chunks(convert_streaming(model, tmp_path).path, x), axis=1), model(x))


def test_a_given_initial_state_holds_for_the_first_chunk_only(tmp_path):
    inputs = [tf_keras.Input((None, 3), name="x"), tf_keras.Input((4,), name="start")]
    model = randomized(tf_keras.Model(inputs, layers.GRU(4, return_sequences=True)(inputs[0], initial_state=inputs[1])))
    stream, x, start = onnx_rnn.Stream(convert_streaming(model, tmp_path).path), values(2, 9, 3), values(2, 4)
    outputs = [next(iter(stream({"x": chunk, "start": start}).values())) for chunk in np.split(x, CUTS, axis=1)]
    assert_close(np.concatenate(outputs, axis=1), model([x, start]))


@pytest.mark.parametrize("keras", [keras, tf_keras], ids=["Keras 3", "Keras 2"])
@pytest.mark.slow
def test_norms_and_pooling_within_a_step_stream_and_histories_have_their_layers_names(keras, tmp_path):
    kinds = keras.layers
    image = [kinds.ZeroPadding2D(((2, 0), (1, 1))), kinds.Conv2D(2, 3, name="image"), kinds.BatchNormalization()]
    image += [kinds.MaxPooling2D((1, 2)), kinds.LayerNormalization(axis=[2, 3]), kinds.Reshape((-1, 4))]
    steps = [kinds.ZeroPadding1D((2, 0)), kinds.SeparableConv1D(4, 3, name="apart"), kinds.LayerNormalization()]
    steps += [kinds.Conv1D(4, 2, padding="causal", groups=2, name="grouped")]
    model, x = chain(*image, *steps, shape=(None, 4, 1)), values(2, 9, 4, 1)
    conversion = convert_streaming(model, tmp_path)
    assert [spec.name for spec in conversion.inputs[1:]] == [f"{n}_history_in" for n in ("image", "apart", "grouped")]
    assert_close(np.concatenate(in_chunks(conversion.path, x), axis=1), model(x))


@pytest.mark.slow
def test_a_masked_scan_gives_zeros_until_the_first_real_step_of_the_stream(tmp_path):
    inputs = [tf_keras.Input((None,), name="x", dtype="int32"), tf_keras.Input((4,), name="start")]
    embedded = layers.Embedding(9, 3, mask_zero=True)(inputs[0])
    states = layers.SimpleRNN(4, "softplus", return_sequences=True)(embedded, initial_state=inputs[1])
    model, x = randomized(tf_keras.Model(inputs, states)), every_mask(7, 9)
    converted, start = convert_streaming(model, tmp_path), values(len(x), 4)
    stream = onnx_rnn.Stream(converted.path)
    outputs = [next(iter(stream({"x": chunk, "start": start}).values())) for chunk in np.split(x, CUTS, axis=1)]
    assert converted.recurrent_ops == ["Scan"]
    assert_close(np.concatenate(outputs, axis=1), model([x, start]))


@pytest.mark.slow
def test_a_cumulative_sum_goes_on_from_chunk_to_chunk_unless_it_runs_backwards(tmp_path):
    def less_the_mean_so_far(y):
        return y - tf.cumsum(y, 1, exclusive=True) / tf.cumsum(tf.ones_like(y), 1)

    model, x = chain(layers.Conv1D(4, 3, 2), less_the_mean_so_far), values(2, 19, 3)
    assert_close(np.concatenate(streamed(convert_streaming(model, tmp_path).path, x, [1, 1, 5]), axis=1), model(x))
    with pytest.raises(onnx_rnn.RefusedError, match="reads later steps"):
        convert_streaming(chain(lambda y: tf.cumsum(y, 1, reverse=True)), tmp_path)
