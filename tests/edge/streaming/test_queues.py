"""Strides, frames, look-ahead and overlap-and-add stream in chunks of any size, and give what Keras gives."""

import json
from itertools import product

import numpy as np
import onnx
import pytest
import tensorflow as tf
from tf_keras import layers

import onnx_rnn
from tests.helpers.arrays import assert_close, values
from tests.helpers.commands import said
from tests.helpers.conversion import convert
from tests.helpers.keras_models import chain, sequences
from tests.helpers.streams import convert_streaming, streamed

SIZES = ([1], [5, 1, 13], [1000])


def gru(width=3):
    return sequences(layers.GRU, width)


def beside(branch):
    return lambda x: x + branch(x)


def denoise(x):
    spectrum = tf.signal.stft(x, 12, 5, 16, pad_end=True)
    gain = tf.cast(layers.Dense(9, "sigmoid")(gru()(tf.abs(spectrum))), tf.complex64)
    return tf.signal.inverse_stft(spectrum * gain, 12, 5, 16)[:, : tf.shape(x)[1]]


def emphasise(x):
    return tf.concat([x[:, :1], x[:, 1:] - 0.97 * x[:, :-1]], 1)


def mirrored(x):
    return tf.pad(x, [[0, 0], [3, 2], [0, 0]], "REFLECT")


MODELS = {
    "frames, and back": lambda: chain(emphasise, beside(denoise), shape=(None,)),
    "strides": lambda: chain(layers.Conv1D(4, 4, 2, "same"), layers.Conv1D(3, 2, 3, "causal"), gru()),
    "pooling": lambda: chain(
        layers.ZeroPadding1D((2, 0)), layers.MaxPooling1D(3, 2), gru(), layers.AveragePooling1D(4, 1, "same")
    ),
    "padding and cropping": lambda: chain(
        mirrored, gru(), layers.Cropping1D((1, 2)), lambda y: tf.concat([tf.ones((tf.shape(y)[0], 2, 3)), y], 1)
    ),
    "down and up": lambda: chain(
        beside(lambda x: layers.Conv1DTranspose(3, 5, 2, "same")(gru()(layers.Conv1D(2, 4, 2, "same")(x)))),
        layers.Conv1D(2, 3, padding="causal"),
        layers.Conv1DTranspose(2, 2, 3),
    ),
    "regrouping": lambda: chain(layers.Reshape((-1, 6)), gru(4), layers.UpSampling1D(3), lambda y: y[:, 1::2]),
    "pictures": lambda: chain(
        layers.Conv2D(2, 3, (1, 2), "same"), layers.MaxPooling2D(2), layers.Reshape((-1, 4)), gru(), shape=(None, 8, 1)
    ),
    "masks": lambda: chain(
        layers.Conv1D(2, 3, 2, activation="relu"), layers.Masking(), gru(), sequences(layers.LSTM, 2)
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_chunks_add_up_to_the_whole_sequence(name, tmp_path):
    model = MODELS[name]()
    converted = convert_streaming(model, tmp_path)
    assert "GRU" in converted.recurrent_ops and not {"If", "Loop"} & set(converted.ops)
    for steps, sizes in zip((38, 42, 40), SIZES, strict=True):
        x = values(2, steps, *model.input_shape[2:])
        assert_close(np.concatenate(streamed(converted.path, x, sizes), axis=1), model(x))


@pytest.mark.slow
def test_a_final_result_covers_the_frames_so_far(tmp_path):
    def summaries(y):
        pooled = [layers.GlobalAveragePooling1D()(y), layers.GlobalMaxPooling1D()(y - 2), tf.reduce_sum(y, 1)]
        return tf.concat([layers.LSTM(3)(y), layers.Softmax()(y)[:, -1], *pooled], 1)

    model, x = chain(layers.Conv1D(4, 4, 3), gru(), summaries), values(2, 12, 3)
    results = streamed(convert_streaming(model, tmp_path).path, x, [1])
    assert_close(results[3:], [model(x[:, :steps]) for steps in range(4, 13)])


@pytest.mark.slow
def test_tensorflows_own_audio_ops_stream(tmp_path):
    model = chain(gru(), shape=(None, 4))

    @tf.function(input_signature=[tf.TensorSpec((None, 1), name="x")])
    def recognise(x):
        power = tf.raw_ops.AudioSpectrogram(input=x, window_size=60, stride=25, magnitude_squared=True)
        counts = {"filterbank_channel_count": 6, "dct_coefficient_count": 4}
        return model(tf.raw_ops.Mfcc(spectrogram=power, sample_rate=8000, **counts) / 4)

    path, x = convert_streaming(recognise, tmp_path).path, values(300, 1)
    assert_close(np.concatenate(streamed(path, x, [7, 40], axis=0), axis=1), recognise(x))


def test_the_timing_is_stated_in_the_summary_the_shapes_and_the_metadata(delayed):
    converted = delayed[1]
    assert "1 step for every 2 steps of input, starting once it has 4. Its delay is 1 step" in said(converted, "info")
    assert [size.dim_param for size in converted.graph.output[0].type.tensor_type.shape.dim[:2]] == [
        "batch",
        "upper_steps",
    ]
    metadata = json.loads(next(one.value for one in onnx.load(converted.path).metadata_props if one.key == "onnx_rnn"))
    assert metadata["version"] == 3
    assert metadata["timing"]["outputs"] == {"upper": {"axis": 1, "steps": 1, "per": 2, "first": 4, "delay": 1}}


def test_the_counters_of_a_long_stream_stay_small(delayed):
    stream = onnx_rnn.Stream(delayed[1].path)
    for size in (1, 1000, 3, 10_001):
        stream(values(1, size, 3))
        assert max(abs(array.item()) for name, array in stream.state.items() if "position" in name) <= 2


@pytest.mark.slow
def test_a_delayed_stream_can_be_optimized(delayed, tmp_path):
    onnx_rnn.optimize(delayed[1].path, tmp_path / "small.onnx", data=values(4, 9, 3))
    assert onnx_rnn.verify(tmp_path / "small.onnx").passed


@pytest.mark.slow
def test_tract_is_refused_since_it_cannot_hold_steps_back(delayed, tmp_path):
    with pytest.raises(onnx_rnn.RefusedError, match="tract must know each size"):
        convert_streaming(delayed[0], tmp_path, targets=["tract"])


@pytest.mark.slow
def test_an_onnx_file_streams_with_a_delay_too(tmp_path):
    model, x = chain(beside(layers.Conv1D(3, 3, padding="same")), layers.MaxPooling1D(2), gru()), values(2, 11, 3)
    (tmp_path / "whole").mkdir()
    converted = convert_streaming(convert(model, tmp_path / "whole").path, tmp_path)
    assert_close(np.concatenate(streamed(converted.path, x, [1, 3]), axis=1), model(x))


@pytest.mark.slow
def test_samples_of_16_bits_can_be_flushed(tmp_path):
    def frames(x):
        return tf.signal.frame(tf.cast(x, tf.float32) / 300, 6, 2, pad_end=True)

    model, x = chain(frames, gru(), shape=(None,), dtype="int16"), np.int16(values(2, 11) * 300)
    assert_close(np.concatenate(streamed(convert_streaming(model, tmp_path).path, x, [3]), axis=1), model(x))


def with_edges(x):
    return tf.gather(x, tf.clip_by_value(tf.range(-3, tf.shape(x)[1] + 2), 0, tf.shape(x)[1] - 1), axis=1)


def edge_padding_file(folder):
    text = """<ir_version: 8, opset_import: ["": 17]> g (float[batch, time, 3] x) => (float[batch, more, 3] y)
        <int64[6] pads = {0, 3, 0, 0, 2, 0}> {y = Pad<mode = "edge">(x, pads)}"""
    onnx.save(onnx.parser.parse_model(text), folder / "source.onnx")
    return folder / "source.onnx"


PADDINGS = {
    "symmetric": ("symmetric", 3, lambda _: chain(lambda x: tf.pad(x, [[0, 0], [3, 2], [0, 0]], "SYMMETRIC"))),
    "reflected": ("reflect", 4, lambda _: chain(mirrored)),
    "gathered edges": ("edge", 1, lambda _: chain(layers.Lambda(with_edges))),
    "edges in ONNX": ("edge", 1, edge_padding_file),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", PADDINGS)
def test_copies_of_the_ends_pad_even_the_shortest_stream(name, tmp_path):
    mode, shortest, make = PADDINGS[name]
    path = convert_streaming(make(tmp_path), tmp_path).path
    for steps, sizes in product(range(shortest, 9), ([1], [2, 5], [9])):
        x = values(2, steps, 3)
        assert_close(np.concatenate(streamed(path, x, sizes), axis=1), np.pad(x, [(0, 0), (3, 2), (0, 0)], mode))
