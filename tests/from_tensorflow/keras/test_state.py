"""The state of stateful Keras layers becomes inputs and outputs."""

import numpy as np
import onnx
import pytest
import tf_keras

from tests.helpers.arrays import assert_all_close, padded_sequences
from tests.helpers.commands import assert_refused
from tests.helpers.conversion import convert
from tests.helpers.keras_models import both_generations, chain, predict, saved, sequences
from tests.helpers.onnx_files import run_onnx


@both_generations
@pytest.mark.slow
def test_state_carries_from_call_to_call_and_the_live_model_keeps_its_own(package, tmp_path):
    layers = package.layers
    model = chain(
        layers.Bidirectional(sequences(layers.GRU, 2, stateful=True)),
        layers.RNN([layers.LSTMCell(4), layers.GRUCell(3)], stateful=True),
        batch=5,
    )
    first, second = padded_sequences(1), padded_sequences(2)
    expected = predict(model, first)
    attributes = [dict(vars(layer)) for layer in model.layers]
    path = convert(model, tmp_path).path
    for layer, before in zip(model.layers, attributes, strict=True):
        assert {name for name, value in vars(layer).items() if value is not before.get(name)} == set()
    expected += predict(model, second)

    one, *state = run_onnx(path, first, *(np.zeros((5, size), "float32") for size in (2, 2, 4, 4, 3)))
    assert_all_close([one, run_onnx(path, second, *state)[0]], expected)


@both_generations
def test_shape_frees_the_sizes_of_a_stateful_model(package, tmp_path):
    model = chain(sequences(package.layers.GRU, 4, stateful=True), shape=(6, 3), batch=5)
    path, x = convert(model, tmp_path, shape={"x": ["rows", "steps", 3]}).path, padded_sequences()
    assert [size.dim_param for size in onnx.load(path).graph.input[0].type.tensor_type.shape.dim] == [
        "rows",
        "steps",
        "",
    ]
    assert_all_close(run_onnx(path, x[:2, :4], np.zeros((2, 4), "float32"))[:1], [predict(model, x)[0][:2, :4]])


def test_a_shared_stateful_layer_of_an_old_keras_is_refused(tmp_path):
    shared = tf_keras.layers.GRU(3, stateful=True, return_sequences=True)
    source = saved(chain(shared, shared, batch=2), tmp_path)
    assert_refused(source, "error: The stateful layer", "--keras-version", "2.2.4")
