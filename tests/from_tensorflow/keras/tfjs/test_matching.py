"""No spelling of the weights' names may put an array into another layer of the same shape."""

import re

import numpy as np
import pytest
import tf_keras
from tf_keras import layers

from onnx_rnn import RefusedError
from onnx_rnn.core.notes import Notes
from onnx_rnn.from_tensorflow.keras.model import from_live
from onnx_rnn.from_tensorflow.keras.tfjs.matching import match_weights
from tests.helpers.conversion import convert
from tests.helpers.tfjs import copy_of

SCOPES = ["bi/forward_gru", "bi/backward_gru", "dense", "dense_1"]


@pytest.fixture(scope="module")
def model():
    both = layers.Bidirectional(layers.GRU(3, name="gru"), "sum", name="bi")
    ends = [layers.Dense(3, name=name) for name in SCOPES[2:]]
    return tf_keras.Sequential([tf_keras.Input([None, 3]), both, *ends], name="sequential")


def matched(model, scopes):
    """The number of the array that each variable gets, when its layers' weights have these scopes and are reversed."""
    owners = [model.layers[0].forward_layer, model.layers[0].backward_layer, *model.layers[1:]]
    named = [(scope, one) for scope, owner in zip(scopes, owners, strict=False) for one in owner.weights]
    stored = [
        (f"{scope}/{re.split('[/:]', one.name)[-2]}".lstrip("/"), np.full(one.shape, number))
        for number, (scope, one) in enumerate(named)
    ]
    arrays = match_weights(from_live(model), stored[::-1], Notes())
    return [arrays[id(one)].flat[0] for owner in owners for one in owner.weights]


@pytest.mark.parametrize(
    "scopes",
    [
        SCOPES,
        ["bi/forward_gru/gru_cell_2", "bi/backward_gru/gru_cell_1", "dense", "dense_1"],
        ["forward_gru/gru_cell", "backward_gru/gru_cell", "sequential/dense", "sequential/dense_1"],
        ["bi_1/forward_gru", "bi_1/backward_gru", "dense_1", "dense_1_1"],  # "dense_1" is here the layer "dense"
        ["bi_2/forward_gru_5", "bi_2/backward_gru_5", "dense_2", "dense_1_1"],
    ],
)
def test_each_layer_gets_its_own_weights(model, scopes):
    assert matched(model, scopes) == list(range(10))


@pytest.mark.parametrize(
    ("scopes", "words"),
    [
        ([*SCOPES[:2], "dense_1", "dense_2"], "could be those of 'dense' or 'dense_1'"),
        ([*SCOPES[:2], "first", "dense_1"], "could be those of"),
        (["bi/gru_cell_1", "bi/gru_cell_2", *SCOPES[2:]], "could be those of 'forward_gru' or 'backward_gru'"),
        (["bi/forward_gru", "forward_gru", *SCOPES[2:]], "2 sets of weights for 'forward_gru'"),
        ([*SCOPES[:2], "", ""], "Several weights of 'the model' are named"),
        (SCOPES[:3], "0 sets of weights for 'dense_1'"),
        ([*SCOPES[:3], "bi"], "no layer takes the weights of 'bi'"),
    ],
)
def test_names_that_leave_a_doubt_are_refused(model, scopes, words):
    with pytest.raises(RefusedError, match=words):
        matched(model, scopes)


@pytest.mark.slow
def test_a_part_gets_its_own_weights_when_the_rest_cannot_be_built(tmp_path):
    def spoil_the_end(document):
        document["modelTopology"]["model_config"]["config"]["layers"][-1]["class_name"] = "Mine"

    whole = convert(copy_of("keras3_h5", tmp_path / "a"), tmp_path / "a", outputs=["rnn"])
    part = convert(copy_of("keras3_h5", tmp_path / "b", spoil_the_end), tmp_path / "b", outputs=["rnn"])
    x = np.random.default_rng(0).normal(size=(2, 6, 3)).astype("float32")
    part.assert_gives(whole.run(x), x)
