"""`rewrite` writes a SavedModel in standard ops that computes what the source does."""

import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from tf_keras.src.layers.rnn import legacy_cells

import onnx_rnn
from onnx_rnn import SourceOptions
from tests.helpers.arrays import SEQUENCES
from tests.helpers.graphs import clipped_block, dynamic, save_checkpoint, v1
from tests.helpers.keras_models import chain

L = tf_keras.layers


def test_block_ops_become_standard_ones(tmp_path):
    """CI runs every test case so, in a process without this package."""
    prefix, _, expected = save_checkpoint(tmp_path, clipped_block)
    onnx_rnn.rewrite(prefix, tmp_path / "served", options=SourceOptions(outputs=["y"]))
    loaded = tf.saved_model.load(tmp_path / "served")
    assert not [op.type for op in loaded.graph.get_operations() if "Block" in op.type]
    np.testing.assert_allclose(
        loaded.signatures["serving_default"](x=tf.constant(SEQUENCES))["y"], expected, 1e-4, 1e-5
    )


@pytest.mark.slow
def test_layer_normalization_in_a_loop_survives_tensorflows_optimizer(tmp_path):
    class Normalized(legacy_cells.BasicRNNCell):
        def call(self, x, state):
            h = super().call(x, state)[0]
            gain, shift = (v1.get_variable(name, [4]) for name in ("gain", "shift"))
            h = tf.nn.batch_normalization(h, *v1.nn.moments(h, [1], keep_dims=True), shift, gain, 1e-12)
            return h, h

    prefix, _, expected = save_checkpoint(tmp_path, dynamic(lambda: Normalized(4)))
    onnx_rnn.rewrite(prefix, tmp_path / "served", options=SourceOptions(outputs=["y"]))
    loaded = tf.saved_model.load(tmp_path / "served")
    np.testing.assert_allclose(
        loaded.signatures["serving_default"](x=tf.constant(SEQUENCES))["y"], expected, 1e-4, 1e-5
    )


def test_large_weights_become_variables(tmp_path):
    model = chain(L.Embedding(40_000, 8), L.GRU(4), shape=(None,), dtype="int32")
    onnx_rnn.rewrite(model, tmp_path / "served")
    assert (tmp_path / "served" / "saved_model.pb").stat().st_size < 200_000
    ids, loaded = np.array([[39_999, 5, 70]], np.int32), tf.saved_model.load(tmp_path / "served")
    (actual,) = loaded.signatures["serving_default"](x=tf.constant(ids)).values()
    np.testing.assert_allclose(actual, model(ids), 1e-4, 1e-5)
