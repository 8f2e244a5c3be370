"""Cells are found in weights that come without a graph or an architecture."""

import h5py
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from tf_keras.src.layers import CuDNNGRU, CuDNNLSTM

import onnx_rnn
from onnx_rnn import RefusedError
from tests.helpers.exported_weights import TF1_SOURCES, assert_same_arrays, in_tf1
from tests.helpers.graphs import dynamic, save_checkpoint, v1
from tests.helpers.keras_models import chain
from tests.helpers.paths import CHECKPOINT, KERAS1_GRU

L = tf_keras.layers


@pytest.mark.parametrize("name", ["tf1_lstm", "tf1_gru", "projection", "peepholes"])
@pytest.mark.slow
def test_a_checkpoint_with_no_graph_shows_its_cells(tmp_path, name):
    def build(x):
        tf.Variable(tf.zeros([7, 16]), name="rnn/dense/kernel")
        tf.Variable(tf.zeros([16]), name="rnn/dense/bias")
        return dynamic(TF1_SOURCES[name])(x)

    prefix, _, y = save_checkpoint(tmp_path, build, meta=False)
    result = onnx_rnn.weights(prefix, layout="tf1", forget_bias=0.5 if name == "peepholes" else None)
    (layer,) = result.layers
    np.testing.assert_allclose(in_tf1(layer), y, 1e-4, 1e-5)
    assert any("forget bias" in note.text for note in result.notes) == (name in ("tf1_lstm", "projection"))


def test_canonical_cudnn_keys_need_no_graph(tmp_path):
    for path in (CHECKPOINT).glob("*.ckpt.[di]*"):
        (tmp_path / path.name).write_bytes(path.read_bytes())
    bare, whole = (onnx_rnn.weights(path, layout="keras").layers for path in (tmp_path, CHECKPOINT))
    assert len(bare) == 2
    assert_same_arrays(bare, whole)


@pytest.mark.parametrize("name", ["old.h5", "new.weights.h5", "checkpoint"])
@pytest.mark.slow
def test_weights_alone_match_the_whole_model(tmp_path, name):
    model = chain(L.Bidirectional(L.GRU(4, return_sequences=True)), L.Dense(3), L.LSTM(5))
    model.save_weights(tmp_path / name.replace("checkpoint", "model"))
    assert_same_arrays(onnx_rnn.weights(tmp_path).layers, onnx_rnn.weights(model).layers)


def test_cudnn_and_keras_1_weights_alone_match_the_whole_model(tmp_path):
    model = chain(CuDNNLSTM(4, return_sequences=True), L.Bidirectional(CuDNNGRU(5)))
    model.save_weights(tmp_path / "cudnn.h5")
    assert_same_arrays(onnx_rnn.weights(tmp_path / "cudnn.h5").layers, onnx_rnn.weights(model).layers)
    (tmp_path / "old.h5").write_bytes((KERAS1_GRU).read_bytes())
    with h5py.File(tmp_path / "old.h5", "r+") as file:
        del file.attrs["model_config"]
    bare, whole = (onnx_rnn.weights(path).layers for path in (tmp_path / "old.h5", KERAS1_GRU))
    assert_same_arrays(bare, whole)
    assert bare[0].arguments == whole[0].arguments
    (stated,) = onnx_rnn.weights(tmp_path / "old.h5", layout="keras", gate_activation="sigmoid").layers
    assert stated.arguments["recurrent_activation"] == "sigmoid"


class WithPeepholes(L.LSTMCell):
    def build(self, shape):
        super().build(shape)
        self.peephole = self.add_weight("peephole", (self.units,))


@pytest.mark.parametrize("name", ["old.h5", "new.weights.h5", "model"])
def test_a_cell_with_further_weights_is_not_passed_off_as_standard(tmp_path, name):
    chain(L.RNN(WithPeepholes(4), return_sequences=True), L.GRU(5, dropout=0.1)).save_weights(tmp_path / name)
    result = onnx_rnn.weights(tmp_path)
    assert [layer.kind for layer in result.layers] == ["GRU"]
    assert any(note.kind == "warning" and "no standard cell" in note.text for note in result.notes)


def test_a_checkpoints_other_layers_are_not_passed_off_as_cells(tmp_path):
    def build(x):
        for scope in ("lstm_output", "own_lstm_cell", "odd_cell"):
            tf.Variable(tf.zeros([7, 16]), name=f"{scope}/kernel")
            tf.Variable(tf.zeros([16]), name=f"{scope}/bias")
        tf.Variable(tf.zeros([4]), name="own_lstm_cell/gain")
        y = dynamic(TF1_SOURCES["tf1_lstm"])(x)
        v1.train.AdamOptimizer().minimize(tf.reduce_sum(y))
        return y

    result = onnx_rnn.weights(save_checkpoint(tmp_path, build, meta=False)[0])
    assert [layer.name for layer in result.layers] == ["rnn/lstm_cell"]
    assert [n.text.split("'")[1] for n in result.notes if n.kind == "warning"] == ["odd_cell", "own_lstm_cell"]


def test_stacked_cells_that_share_a_scope_are_told_apart(tmp_path):
    model = chain(L.RNN([L.LSTMCell(4), L.GRUCell(5)]))
    with h5py.File(tmp_path / "w.h5", "w") as file:
        file.attrs.update(layer_names=["stack"], keras_version="2.4.0")
        names = [f"stack/{part}{n}:0" for n in ("", "_1") for part in ("kernel", "recurrent_kernel", "bias")]
        file.create_group("stack").attrs["weight_names"] = names
        file["stack"].update(zip(names, model.get_weights(), strict=True))
    assert_same_arrays(onnx_rnn.weights(tmp_path / "w.h5").layers, onnx_rnn.weights(model).layers)


def test_cudnn_weights_in_the_numbered_format_are_exported_but_not_rewritten(tmp_path):
    model = chain(L.Bidirectional(CuDNNGRU(5, return_sequences=True)), L.TimeDistributed(L.Dense(2)), CuDNNLSTM(4))
    model.save_weights(source := tmp_path / "m.weights.h5")
    assert_same_arrays(onnx_rnn.weights(source).layers, onnx_rnn.weights(model).layers)
    with pytest.raises(RefusedError, match="no standard layer would find"):
        onnx_rnn.rewrite(source, tmp_path / "standard.h5")
