"""Keras 1 configurations are translated to Keras 2, or refused."""

import copy

import pytest

from onnx_rnn.core.errors import RefusedError
from onnx_rnn.from_tensorflow.keras.keras1 import is_keras1, upgrade


def layer(kind, name="it", **config):
    return {"class_name": kind, "config": {"name": name, **config}}


def dense(name, **config):
    return layer("Dense", name, output_dim=2, activation="linear", init="uniform", **config)


def first(name):
    return dense(name, batch_input_shape=[None, 3], input_dtype="float32")


def sequential(*layers):
    return {"class_name": "Sequential", "config": list(layers)}


def merge(mode, *branches, **config):
    options = {"mode_type": "raw", "concat_axis": -1, "dot_axes": [1, 1], **config}
    return layer("Merge", "merge", mode=mode, layers=list(branches), **options)


def convolution(length, mode, stride=1):
    options = {"nb_filter": 2, "activation": "relu", "subsample_length": stride}
    return layer("Convolution1D", filter_length=length, border_mode=mode, **options)


def upgraded(*layers, **options):
    """What the layers become behind an input and a first layer."""
    return upgrade(sequential(first("front"), *layers), **options)["config"]["layers"][2:]


def calls(model):
    return {entry["name"]: entry["inbound_nodes"] for entry in model["config"]["layers"]}


def test_recognises_keras1_by_its_keys():
    assert is_keras1(sequential(first("a")))
    assert is_keras1(sequential(layer("TimeDistributed", layer=dense("inner"))))
    assert is_keras1(layer("Model", layers=[layer("InputLayer", input_dtype="float32")]))


@pytest.mark.parametrize(
    "config",
    [
        sequential(layer("Embedding", input_dim=5, output_dim=2), layer("Dense", units=2)),
        sequential(layer("Attention", output_dim=2, init="uniform", input_dtype="float32")),
        {},
        {"class_name": "Sequential", "config": [None, 3, {"class_name": [], "config": {}}]},
    ],
)
def test_does_not_mistake_other_configurations(config):
    assert not is_keras1(config)


def test_leaves_its_argument_alone():
    config = sequential(merge("sum", sequential(first("a")), sequential(first("b"))), layer("Permute", dims=[1]))
    before = copy.deepcopy(config)
    upgrade(config)["config"]["layers"][-1]["config"]["dims"].clear()
    assert config == before


def test_gru_states_what_later_versions_default_differently():
    (gru,) = upgraded(layer("GRU", output_dim=3, activation="tanh", inner_activation="hard_sigmoid"))
    assert gru["config"]["reset_after"] is False
    assert gru["config"]["recurrent_activation"] == "hard_sigmoid"


def test_only_the_input_layer_keeps_a_shape():
    source, *rest = upgrade(sequential(first("a"), first("b")))["config"]["layers"]
    assert source == layer("InputLayer", "a_input", batch_input_shape=[None, 3], dtype="float32")
    assert not any("batch_input_shape" in entry["config"] for entry in rest)


def test_unknown_layers_pass_through():
    custom = layer("Attention", output_dim=4, init="uniform")
    assert upgraded(custom) == [custom]


def test_leading_merge_becomes_a_functional_model():
    model = upgrade(sequential(merge("concat", sequential(first("a")), sequential(first("b"))), dense("c")))
    assert model["class_name"] == "Model"
    assert model["config"]["input_layers"] == [["a_input", 0, 0], ["b_input", 0, 0]]
    assert calls(model)["merge"] == [[["a", 0, 0], ["b", 0, 0]]]


def test_branches_share_layers_by_name():
    branches = [sequential(first(name), dense("shared")) for name in "aab"]
    model = upgrade(sequential(merge("sum", *branches)))
    assert len(model["config"]["input_layers"]) == 2
    assert calls(model)["merge"] == [[["shared", 0, 0], ["shared", 0, 0], ["shared", 1, 0]]]


def test_merge_of_keras2_layers_is_upgraded_too():
    modern = [layer("Dense", name, units=2, batch_input_shape=[None, 3], dtype="float32") for name in "ab"]
    layers = upgrade(sequential(merge("mul", *map(sequential, modern))))["config"]["layers"]
    assert [entry["class_name"] for entry in layers] == ["InputLayer", "Dense", "InputLayer", "Dense", "Multiply"]
    assert layers[1]["config"] == modern[0]["config"]


def test_cosine_keeps_every_call_of_a_functional_merge():
    stored = [[[name, 0, 0, {"mask": None}] for name in pair] for pair in ("ab", "bc")]
    model = upgrade(layer("Model", layers=[merge("cos") | {"name": "merge", "inbound_nodes": stored}]))
    assert calls(model) == {
        "merge_cosine": [[["a", 0, 0], ["b", 0, 0]], [["b", 0, 0], ["c", 0, 0]]],
        "merge": [[["merge_cosine", 0, 0]], [["merge_cosine", 1, 0]]],
    }


@pytest.mark.parametrize(("kind", "key"), [("Lambda", "function"), ("Merge", "mode")])
def test_stored_code_becomes_a_lambda_layer(kind, key):
    (result,) = upgraded(layer(kind, **{key: ["code", None, None], f"{key}_type": "lambda"}))
    assert result["class_name"] == "Lambda"
    assert (result["config"]["function"], result["config"]["function_type"]) == (["code", None, None], "lambda")


@pytest.mark.parametrize(
    ("source", "theano", "padding"),
    [
        (convolution(4, "same"), False, None),
        (convolution(3, "same"), True, None),
        (convolution(4, "same"), True, [2, 1]),
        (convolution(3, "same", stride=2), True, [1, 1]),
        (convolution(3, "full"), True, [2, 2]),
    ],
)
def test_padding_that_tensorflow_lacks_is_spelled_out(source, theano, padding):
    *front, last = upgraded(source, theano=theano)
    assert [entry["config"]["padding"] for entry in front] == ([padding] if padding else [])
    assert (last["config"]["name"], last["config"]["padding"]) == ("it", "valid" if padding else "same")


def test_missing_dim_ordering_comes_from_the_other_layers():
    padding, _ = upgraded(
        layer("ZeroPadding2D", padding=[1, 2, 3, 4]), layer("GlobalMaxPooling2D", "b", dim_ordering="th")
    )
    assert padding["config"]["data_format"] == "channels_first"
    assert padding["config"]["padding"] == [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (layer("BatchNormalization", mode=2), "mode=2"),
        (layer("UpSampling2D", size=[2, 2]), "dim_ordering"),
        (layer("ConvLSTM2D", dim_ordering="th"), "weight layout"),
        (layer("Deconvolution2D"), "output shape"),
        (layer("MaxPooling1D", pool_length=2, stride=2, border_mode="same"), "Theano"),
        (merge("cos", dot_axes=[2, 2]), "cosine of sequences"),
        (merge("dot", dot_axes=[3, 3]), "rank 4"),
        (merge("join"), "unknown mode"),
        (merge("f", mode_type="function", output_mask="g"), "mask of its own"),
        (layer("LSTM"), "incomplete or damaged"),
    ],
)
def test_refuses_what_cannot_be_exact(source, reason):
    with pytest.raises(RefusedError, match=reason):
        upgraded(source, theano=True)


def test_refuses_batch_normalization_that_stored_a_deviation():
    config = sequential(first("a"), layer("BatchNormalization", mode=0, axis=-1, epsilon=1e-6))
    upgrade(config | {"keras_version": "1.0.8"})
    with pytest.raises(RefusedError, match="deviation"):
        upgrade(config | {"keras_version": "1.0.6"})
