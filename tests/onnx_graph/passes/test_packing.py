"""Masked layers are packed once, and match Keras for every pattern of padding."""

import pytest
from tf_keras import layers

from tests.helpers.arrays import every_mask, values
from tests.helpers.conversion import assert_converts
from tests.helpers.keras_models import chain, sequences


@pytest.mark.slow
def test_masked_layers_stay_packed_and_are_exact_for_every_mask(tmp_path):
    stack = [layers.Bidirectional(sequences(layers.GRU, 3)), layers.Dense(5, "tanh"), layers.LSTM(4)]
    model = chain(layers.Embedding(9, 4, mask_zero=True), *stack, dtype="int32", shape=(None,))
    found = assert_converts(model, tmp_path, every_mask(6, 9)).ops
    assert (found.count("Gather"), found.count("ScatterElements"), found.count("Shape")) == (1, 1, 0)


@pytest.mark.parametrize("go_backwards", [False, True])
@pytest.mark.slow
def test_a_masked_sequence_repeats_its_output_for_every_mask(tmp_path, go_backwards):
    model = chain(layers.Masking(), sequences(layers.LSTM, 4, go_backwards=go_backwards))
    assert_converts(model, tmp_path, values(64, 6, 3) * (every_mask(6, 9) > 0)[..., None])
