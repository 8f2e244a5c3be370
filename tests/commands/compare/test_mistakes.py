"""`compare` names the usual mistakes of moving weights by hand."""

from functools import partial

import keras
import numpy as np
import pytest
import tf_keras
from tf_keras.src.layers import CuDNNLSTM
from tf_keras.src.layers.rnn import legacy_cells

import onnx_rnn
from onnx_rnn import SourceOptions
from tests.helpers.graphs import clipped_block, dynamic, save_checkpoint
from tests.helpers.keras_models import chain, holding

L = tf_keras.layers
Y = SourceOptions(outputs=["y"])


def named(result):
    return [mistake.name for mistake in result.mistakes]


def test_copied_cudnn_kernels_are_named_as_not_transposed():
    standard = chain(L.LSTM(4, name="lstm"))
    kernel, recurrent, bias = standard.get_weights()
    result = onnx_rnn.compare(standard, holding([kernel, recurrent, np.pad(bias, (0, 16))], CuDNNLSTM(4)))
    assert (result.verdict, named(result)) == ("different", ["cudnn-kernels-not-transposed"])
    assert "first differ at 'lstm', from step 0" in result.explanation


def test_three_mistakes_in_one_copy_are_all_named():
    cudnn = chain(CuDNNLSTM(4))
    kernel, recurrent, bias = cudnn.get_weights()
    result = onnx_rnn.compare(
        cudnn, holding([kernel, recurrent, bias[:16]], L.LSTM(4, recurrent_activation="hard_sigmoid"))
    )
    assert named(result) == ["cudnn-kernels-not-transposed", "bias-half-lost", "hard-sigmoid-for-sigmoid"]


@pytest.mark.slow
def test_a_gru_cell_copied_to_keras_has_permuted_gates_and_another_reset(tmp_path):
    prefix, values, _ = save_checkpoint(tmp_path, dynamic(lambda: legacy_cells.GRUCell(4)))
    kernel, bias = (
        np.concatenate([values[f"rnn/gru_cell/{gate}/{part}"] for gate in ("gates", "candidate")], axis=-1)
        for part in ("kernel", "bias")
    )
    wrong = holding([kernel[:3], kernel[3:], np.stack([bias, 0 * bias])], L.GRU(4, return_sequences=True))
    result = onnx_rnn.compare(prefix, wrong, options_a=Y)
    assert (result.verdict, named(result)) == ("different", ["gates-permuted", "reset-form-changed"])
    assert [(d.what, d.a, d.b) for d in result.pairs[0].differences] == [("reset", "before", "after")]


@pytest.fixture(scope="module")
def lstm_cell(tmp_path_factory):
    prefix, values, _ = save_checkpoint(tmp_path_factory.mktemp("cell"), dynamic(lambda: legacy_cells.LSTMCell(4)))
    return prefix, values["rnn/lstm_cell/kernel"], values["rnn/lstm_cell/bias"]


@pytest.mark.parametrize(
    ("order", "forget_bias", "mistakes"),
    [
        ([0, 2, 1, 3], 1, []),
        ([0, 2, 1, 3], 0, ["forget-bias-lost"]),
        ([0, 1, 2, 3], 0, ["gates-permuted", "forget-bias-lost"]),
    ],
)
@pytest.mark.slow
def test_an_lstm_cell_moved_to_keras_needs_its_gates_reordered_and_its_forget_bias(
    lstm_cell, order, forget_bias, mistakes
):
    prefix, kernel, bias = lstm_cell
    columns = np.arange(16).reshape(4, 4)[order].ravel()
    bias = (bias + np.repeat([0, 0, forget_bias, 0], 4))[columns]
    moved = holding([kernel[:3, columns], kernel[3:, columns], bias], L.LSTM(4, return_sequences=True))
    result = onnx_rnn.compare(prefix, moved, options_a=Y)
    assert (result.same, named(result)) == (not mistakes, mistakes)
    assert [(d.what, d.a, d.b) for d in result.pairs[0].differences] == [("forget bias", "1", "0")]


def test_the_hard_sigmoids_of_keras_2_and_3_are_told_apart():
    old = chain(L.GRU(4, recurrent_activation="hard_sigmoid"))
    new = holding(old.get_weights(), keras.layers.GRU(4, recurrent_activation="hard_sigmoid"))
    assert named(onnx_rnn.compare(old, new)) == ["hard-sigmoid-slope"]


def test_a_clip_that_no_probe_reaches_is_a_difference(tmp_path):
    a, b = (save_checkpoint(tmp_path / str(clip), partial(clipped_block, clip=clip))[0] for clip in (50.0, -1.0))
    result = onnx_rnn.compare(a, b)
    assert (result.verdict, named(result)) == ("different", ["cell-clip-changed"])
    assert "No probe shows it" in result.explanation
