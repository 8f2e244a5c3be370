"""The last step of a sequence is read from the node's final state, where the two are equal."""

import pytest
from tf_keras import layers

from tests.helpers.arrays import values
from tests.helpers.conversion import assert_converts
from tests.helpers.keras_models import chain, sequences


def test_the_last_step_is_read_from_the_final_state(tmp_path):
    converted = assert_converts(chain(sequences(layers.LSTM, 5), lambda y: y[:, -1]), tmp_path, values(2, 7, 3))
    assert converted.ops == ["Transpose", "LSTM", "Squeeze"]
    assert converted.graph.node[1].output[0] == ""


@pytest.mark.slow
def test_the_last_step_of_both_directions_is_no_final_state(tmp_path):
    model = chain(layers.Bidirectional(sequences(layers.GRU, 4)), lambda y: y[:, -1])
    assert assert_converts(model, tmp_path, values(2, 7, 3)).ops == [
        "Transpose",
        "GRU",
        "Transpose",
        "Reshape",
        "Gather",
    ]
