"""Any Keras cell, with any combination of options, becomes one node per cell that agrees with Keras."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from hypothesis import Phase, given, seed, settings
from hypothesis import strategies as st

from tests.helpers.arrays import assert_all_close, padded_sequences
from tests.helpers.conversion import convert
from tests.helpers.keras_models import predict, randomized, saved

ONNX_OPS = {"LSTM": "LSTM", "GRU": "GRU", "SimpleRNN": "RNN"}
ACTIVATIONS = ["tanh", "relu", "linear", "softsign", "softplus", "elu", "sigmoid", "hard_sigmoid"]
FLAGS = ["use_bias", "reset_after", "return_sequences", "return_state", "go_backwards", "unroll", "dropout"]

designs = st.fixed_dictionaries(
    {
        "units": st.sampled_from([2, 4, 5]),
        "activation": st.sampled_from(ACTIVATIONS),
        "recurrent_activation": st.sampled_from(["sigmoid", "hard_sigmoid"]),
        "form": st.sampled_from(["layer", "cell", "stack"]),
        "merge_mode": st.sampled_from(["one way", "one way", "concat", "sum", "mul", "ave", None]),
        "masked": st.booleans(),
        "initial_state": st.booleans(),
        "from_file": st.booleans(),
        **{flag: st.booleans() for flag in FLAGS},
    }
)


def build(package, kind, design):
    """The model, and how many recurrent nodes it should become."""
    layers, units = package.layers, design["units"]
    cell_keys = ["activation", "use_bias", *["recurrent_activation"] * (kind != "SimpleRNN")]
    cell_options = {key: design[key] for key in cell_keys + ["reset_after"] * (kind == "GRU")}
    cell_options["dropout"] = cell_options["recurrent_dropout"] = 0.3 * design["dropout"]
    options = {key: design[key] for key in ("return_sequences", "return_state", "go_backwards", "unroll")}
    is_stack = design["form"] == "stack"
    if design["form"] == "layer":
        layer = getattr(layers, kind)(units, **cell_options, **options)
    else:
        cells = [getattr(layers, f"{kind}Cell")(size, **cell_options) for size in [3] * is_stack + [units]]
        layer = layers.RNN(cells if is_stack else cells[0], **options)
    # Keras itself cannot call a stack both ways, or from given states, in every generation.
    is_bidirectional = design["merge_mode"] != "one way" and not is_stack
    is_bidirectional &= not (package is keras and design["go_backwards"])  # Keras 3 rejects this
    if is_bidirectional:
        layer = layers.Bidirectional(layer, merge_mode=design["merge_mode"])
    count = (1 + (kind == "LSTM")) * (1 + is_bidirectional) * (design["initial_state"] and not is_stack)
    x, states = package.Input((6, 3)), [package.Input((units,)) for _ in range(count)]
    sequence = layers.Masking()(x) if design["masked"] else x
    outputs = layer(sequence, initial_state=states) if states else layer(sequence)
    return randomized(package.Model([x, *states] if states else x, tf.nest.flatten(outputs))), 1 + is_stack


@pytest.mark.parametrize("kind", ONNX_OPS)
@pytest.mark.parametrize("package", [tf_keras, keras], ids=["keras2", "keras3"])
@pytest.mark.slow
def test_a_random_layer_becomes_one_node_for_each_cell_and_agrees_with_keras(package, kind, tmp_path):
    @seed(f"{package.__name__} {kind}")
    @settings(max_examples=5, deadline=None, database=None, phases=[Phase.generate])  # shrinking takes minutes
    @given(designs)
    def check(design):
        model, nodes = build(package, kind, design)
        conversion = convert(saved(model, tmp_path) if design["from_file"] else model, tmp_path)
        rng = np.random.default_rng(1)
        states = [rng.uniform(-1, 1, (5, design["units"])).astype("float32") for _ in model.inputs[1:]]
        inputs = [padded_sequences(), *states]
        assert_all_close(conversion.run(*inputs), predict(model, *inputs))
        if design["activation"] == "softplus":
            assert set(conversion.recurrent_ops) == {"Scan"}
        else:
            assert conversion.recurrent_ops == [ONNX_OPS[kind]] * nodes

    check()
