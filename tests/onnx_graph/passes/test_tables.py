"""A Fourier transform and a mel filter bank take little room in the file, and no time once it is loaded."""

import numpy as np
import onnxruntime
import pytest
import tensorflow as tf

from tests.helpers.arrays import values
from tests.helpers.conversion import assert_converts
from tests.helpers.onnx_files import ops


def log_mels(audio):
    bank = tf.signal.linear_to_mel_weight_matrix(80, 257, 16000, 20, 7600)
    return tf.math.log(tf.abs(tf.signal.stft(audio, 400, 160, 512)) @ bank + 1)


def mfccs(audio):
    power = tf.raw_ops.AudioSpectrogram(input=tf.transpose(audio), window_size=480, stride=160, magnitude_squared=True)
    return tf.raw_ops.Mfcc(spectrogram=power, sample_rate=16000)


def there_and_back(audio):
    return tf.signal.irfft(tf.signal.stft(tf.tanh(audio), 512, 128, window_fn=None))


@pytest.mark.slow
@pytest.mark.parametrize("front_end", [log_mels, mfccs, there_and_back])
def test_a_front_end_of_512_points_is_small_and_is_rebuilt_at_load_time(front_end, tmp_path):
    converted = assert_converts(front_end, tmp_path, values(2, 1000), free=())
    assert converted.path.stat().st_size < 50_000 and "Mod" in converted.ops
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(tmp_path / "loaded.onnx")
    onnxruntime.InferenceSession(converted.path, options, ["CPUExecutionProvider"])
    assert not {"Mod", "ScatterElements"} & set(ops(tmp_path / "loaded.onnx"))


@pytest.mark.parametrize("nudge", [0, 1e-6], ids=["exact", "nearly"])
def test_only_an_exact_table_replaces_a_matrix(nudge, tmp_path):
    matrix = (np.cos(2 * np.pi * (np.outer(range(64), range(33)) % 64) / 64) / 8).astype(np.float32)
    matrix[40, 20] += nudge
    converted = assert_converts(lambda x: x @ matrix, tmp_path, values(2, 64))
    assert ("Mod" in converted.ops) == (not nudge)
