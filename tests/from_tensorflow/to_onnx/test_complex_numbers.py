"""Recurrent models that take audio apart and rebuild it. op_cases/signals.py has the single ops."""

import sys
from types import SimpleNamespace

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from keras.src.utils import module_utils
from tf_keras import layers

import onnx_rnn
from tests.helpers.commands import said
from tests.helpers.conversion import assert_converts, convert
from tests.helpers.keras_models import saved

pytestmark = pytest.mark.slow


def noise(*shape):
    return np.random.default_rng(shape).normal(0, 0.3, shape).astype("float32")


def randomised(model):
    model.set_weights([weights + noise(*weights.shape) / 3 for weights in model.get_weights()])
    return model


def size_and_phase(frames):
    spectrum = tf.signal.rfft(frames)
    return [tf.abs(spectrum), tf.math.angle(spectrum)]


def rebuilt(pair):
    return tf.signal.irfft(tf.cast(pair[0], tf.complex64) * tf.exp(1j * tf.cast(pair[1], tf.complex64)))


def denoiser():
    audio = layers.Input((None,), name="audio")
    frames = layers.Lambda(lambda x: tf.signal.frame(x, 32, 8), name="frames")(audio)
    size, phase = layers.Lambda(size_and_phase)(frames)
    mask = layers.Dense(17, "sigmoid")(layers.LSTM(5, return_sequences=True, name="lstm")(size))
    clean = layers.Lambda(rebuilt, name="clean")([layers.Multiply()([size, mask]), phase])
    return randomised(tf_keras.Model(audio, layers.Lambda(lambda x: tf.signal.overlap_and_add(x, 8))(clean)))


@pytest.mark.parametrize("name", ["model.h5", "saved_model"])
def test_a_denoiser_of_lambda_layers_converts_whole(tmp_path, name):
    (model := denoiser()).save(tmp_path / name)
    converted = convert(tmp_path / name, tmp_path)
    assert converted.recurrent_ops == ["LSTM"]
    converted.assert_matches(model, noise(3, 203) * (np.arange(203) > 70))  # it starts with silent frames


def test_a_denoiser_streams_from_its_frames(tmp_path):
    denoiser().save(path := tmp_path / "model.h5")
    converted = convert(path, tmp_path, streaming=True, inputs=["frames"], outputs=["clean"])
    assert converted.report.passed
    assert [value.name for value in converted.graph.input] == ["frames", "lstm_h_in", "lstm_c_in"]


def test_a_denoiser_of_op_layers_converts(tmp_path):
    audio = layers.Input((None,))
    spectrum = tf.signal.stft(audio, 24, 10, 32)
    size, phase = tf.abs(spectrum), tf.math.angle(spectrum)
    size *= layers.Dense(17, "sigmoid")(layers.GRU(5, return_sequences=True)(size))
    clean = tf.signal.inverse_stft(tf.complex(size * tf.cos(phase), size * tf.sin(phase)), 24, 10, 32)
    (model := randomised(tf_keras.Model(audio, clean))).save(tmp_path / "model.h5")
    converted = convert(tmp_path / "model.h5", tmp_path)
    assert converted.recurrent_ops == ["GRU"]
    converted.assert_matches(model, noise(2, 131))


def test_the_one_axis_of_a_clip_is_time(tmp_path):
    (gru := layers.GRU(17, return_sequences=True)).build((None, None, 17))

    def clean(audio):
        spectrum = tf.signal.stft(audio, 32, 8)
        return tf.signal.inverse_stft(spectrum * tf.cast(gru(tf.abs(spectrum)[None])[0], tf.complex64), 32, 8)

    converted = assert_converts(clean, tmp_path, noise(150))
    assert converted.recurrent_ops == ["GRU"]
    assert [size.dim_param for size in converted.graph.input[0].type.tensor_type.shape.dim] == ["time"]


@pytest.mark.parametrize("full_scale", [1, 32768])
def test_probes_have_the_size_of_the_samples_whatever_the_window(tmp_path, full_scale):
    audio = layers.Input((None,))
    model = tf_keras.Model(audio, layers.GRU(3)(tf.math.log1p(tf.abs(tf.signal.stft(audio / full_scale, 80, 40)))))
    convert(model, tmp_path)
    with np.load(tmp_path / "model.reference.npz") as reference:
        assert 0.5 < reference["0/in/0"].std() / full_scale < 2


@pytest.mark.parametrize(("mode", "padding"), [("log", "valid"), ("angle", "same")])
def test_a_spectrogram_layer_loads_without_scipy(tmp_path, monkeypatch, mode, padding):
    signal = SimpleNamespace(get_window=lambda name, size, periodic=True: np.hamming(size))
    with monkeypatch.context() as saving:
        saving.setattr(module_utils.scipy, "module", SimpleNamespace(signal=signal))
        spectrogram = keras.layers.STFTSpectrogram(mode, 12, 5, 16, window="hamming", padding=padding)
        model = randomised(keras.Sequential([keras.Input((None, 2)), spectrogram, keras.layers.GRU(4)]))
        model.save(tmp_path / "model.keras")
    monkeypatch.setattr(module_utils.scipy, "module", None)
    monkeypatch.setitem(sys.modules, "scipy", None)
    converted = convert(tmp_path / "model.keras", tmp_path)
    assert converted.recurrent_ops == ["GRU"]
    converted.assert_matches(model, noise(3, 83, 2))


@pytest.mark.parametrize(("feature", "is_warned"), [(tf.identity, True), (tf.cos, False)])
def test_a_layer_that_reads_a_phase_itself_gets_a_warning(tmp_path, feature, is_warned):
    audio = layers.Input((None,))
    model = tf_keras.Model(audio, layers.GRU(3)(feature(tf.math.angle(tf.signal.stft(audio, 16, 8)[..., 1:-1]))))
    assert ("reads the phase" in said(onnx_rnn.inspect(saved(model, tmp_path)))) == is_warned
