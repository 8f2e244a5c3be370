"""Tracing subclassed models, and other precisions."""

import pytest
import tf_keras

from onnx_rnn import RefusedError
from tests.helpers.arrays import assert_all_close, padded_sequences
from tests.helpers.conversion import convert
from tests.helpers.keras_models import both_generations, chain, predict, randomized, saved


@both_generations
@pytest.mark.slow
def test_a_subclassed_model_needs_its_weights_and_its_shape(package, tmp_path):
    class Encoder(package.Model):
        def __init__(self):
            super().__init__()
            self.recurrent, self.dropout = package.layers.GRU(4), package.layers.Dropout(0.5)

        def call(self, x, training=None):
            return self.dropout(self.recurrent(x), training=training)

    model, shape = Encoder(), {"x": ["batch", "time", 3]}
    with pytest.raises(RefusedError, match="not built"):
        convert(model, tmp_path, shape=shape)
    model(padded_sequences())
    with pytest.raises(RefusedError, match="--shape"):
        convert(model, tmp_path)
    conversion = convert(randomized(model), tmp_path, shape=shape)
    conversion.assert_matches(model)
    assert conversion.recurrent_ops == ["GRU"]


@pytest.mark.parametrize(("dtype", "atol"), [("float16", 5e-3), ("float64", 1e-5)])
@pytest.mark.slow
def test_other_precisions_keep_their_types(dtype, atol, tmp_path):
    model = chain(tf_keras.layers.LSTM(4, dtype=dtype), dtype=dtype)
    conversion, x = convert(saved(model, tmp_path), tmp_path), padded_sequences().astype(dtype)
    (y,) = conversion.run(x)
    assert y.dtype == dtype
    assert_all_close([y], predict(model, x), atol)
    assert any("float32" in note.text for note in conversion.notes)
