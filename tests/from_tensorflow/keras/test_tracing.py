"""Tracing subclassed models, other precisions, and models that are cut at a layer."""

import numpy as np
import pytest
import tf_keras

from onnx_rnn import RefusedError
from tests.helpers.arrays import assert_all_close, padded_sequences
from tests.helpers.conversion import convert
from tests.helpers.keras_models import both_generations, chain, predict, randomized, saved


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


@both_generations
def test_inputs_and_outputs_cut_at_layers(package, tmp_path):
    middle = package.layers.GRU(4, name="middle")
    model = chain(package.layers.Dense(3, name="front"), middle, package.layers.Dense(2))
    conversion, x = convert(model, tmp_path, inputs=["front"], outputs=["middle"]), padded_sequences()
    assert ([spec.name for spec in conversion.inputs], conversion.outputs) == (["front"], ["middle"])
    assert_all_close(conversion.run(x), [np.asarray(middle(x))])
