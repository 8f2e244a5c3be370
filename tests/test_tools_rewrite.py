import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from tf_keras.src.layers import CuDNNGRU, CuDNNLSTM
from tf_keras.src.layers.rnn import legacy_cells
from tools_helpers import MODELS, X, chain, cli, clipped_block, dynamic, randomized, save_checkpoint, v1

import onnx_rnn
from onnx_rnn import DriftError, RefusedError, SourceOptions
from onnx_rnn.from_tensorflow.write_back import keras_layers, saved_models, weights_files

L = tf_keras.layers
PADDED = X * np.array([[0, 1, 1, 0, 1, 0], [1, 1, 1, 1, 0, 0]], np.float32)[..., None]


def load(framework, path):
    return framework.models.load_model(path, compile=False)


def test_block_ops_become_standard_ones(tmp_path):
    """CI runs every test case so, in a process without this package."""
    prefix, _, expected = save_checkpoint(tmp_path, clipped_block)
    onnx_rnn.rewrite(prefix, tmp_path / "served", options=SourceOptions(outputs=["y"]))
    loaded = tf.saved_model.load(tmp_path / "served")
    assert not [op.type for op in loaded.graph.get_operations() if "Block" in op.type]
    np.testing.assert_allclose(loaded.signatures["serving_default"](x=tf.constant(X))["y"], expected, 1e-4, 1e-5)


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
    np.testing.assert_allclose(loaded.signatures["serving_default"](x=tf.constant(X))["y"], expected, 1e-4, 1e-5)


def test_large_weights_become_variables(tmp_path):
    model = chain(L.Embedding(40_000, 8), L.GRU(4), shape=(None,), dtype="int32")
    onnx_rnn.rewrite(model, tmp_path / "served")
    assert (tmp_path / "served" / "saved_model.pb").stat().st_size < 200_000
    ids, loaded = np.array([[39_999, 5, 70]], np.int32), tf.saved_model.load(tmp_path / "served")
    (actual,) = loaded.signatures["serving_default"](x=tf.constant(ids)).values()
    np.testing.assert_allclose(actual, model(ids), 1e-4, 1e-5)


@pytest.mark.parametrize(
    ("framework", "name", "to"), [(keras, "m.keras", None), (tf_keras, "m.h5", None), (keras, "m.h5", "keras3")]
)
def test_cudnn_layers_become_stock_ones_that_train(tmp_path, framework, name, to):
    first = CuDNNLSTM(4, return_sequences=True, kernel_regularizer=tf_keras.regularizers.L2(0.25))
    chain(first, CuDNNGRU(5)).save(tmp_path / "gpu.h5")
    oracle = chain(L.LSTM(4, return_sequences=True), L.GRU(5))
    oracle.load_weights(tmp_path / "gpu.h5")
    assert onnx_rnn.rewrite(tmp_path / "gpu.h5", tmp_path / name, to=to).report.evidence == "cpu-rewritten"
    model = load(framework, tmp_path / name)
    np.testing.assert_allclose(model(X), oracle(X), 1e-4, 1e-5)
    assert [type(layer) for layer in model.layers[1:]] == [framework.layers.LSTM, framework.layers.GRU]
    assert model.layers[1].kernel_regularizer.l2 == 0.25
    assert "Zeros" not in type(model.layers[1].kernel_initializer).__name__
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(model(X, training=True))
    assert [bool(np.any(gradient)) for gradient in tape.gradient(loss, model.trainable_weights)] == [True] * 6


def test_masks_states_and_hard_sigmoids_reach_keras_3(tmp_path):
    x, hard = tf_keras.Input((None, 3), name="x"), {"recurrent_activation": "hard_sigmoid"}
    sequence, *state = L.LSTM(4, return_sequences=True, return_state=True, **hard)(L.Masking()(x))
    sequence = L.LSTM(4, return_sequences=True)(L.TimeDistributed(L.Dense(3))(sequence), initial_state=state)
    last = L.GRU(5, reset_after=False, **hard)(sequence)
    source = randomized(tf_keras.Model(x, {"last": last[:, 1:] * 2.0, "gate": L.Dense(2, "hard_sigmoid")(last)}))
    onnx_rnn.rewrite(source, tmp_path / "m.keras")
    actual, expected = load(keras, tmp_path / "m.keras")(PADDED), source(PADDED)
    for name in ("last", "gate"):
        np.testing.assert_allclose(actual[name], expected[name], 1e-4, 1e-5)


def test_keras_3_goes_back_to_tf_keras(tmp_path):
    layers = keras.layers
    source = chain(
        layers.Masking(), layers.GRU(4, recurrent_activation="hard_sigmoid"), layers.LeakyReLU(0.1), keras=keras
    )
    onnx_rnn.rewrite(source, tmp_path / "m.keras", to="tf-keras")
    np.testing.assert_allclose(load(tf_keras, tmp_path / "m.keras")(PADDED), source(PADDED), 1e-4, 1e-5)


@pytest.mark.parametrize(
    ("layers", "words"),
    [
        (lambda: [L.LSTM(4, time_major=True)], "no time_major"),
        (lambda: [L.GRU(4), L.Lambda(lambda x: x * 2)], "Lambda"),
        (lambda: [L.LSTM(4, activation="hard_sigmoid")], "another slope"),
        (lambda: [L.TimeDistributed(L.LayerNormalization()), L.GRU(4)], "number of steps"),
    ],
)
def test_what_keras_3_cannot_compute_is_refused(tmp_path, layers, words):
    with pytest.raises(RefusedError, match=f"Keras 3 cannot compute this model.*{words}.*--to tf-keras"):
        onnx_rnn.rewrite(chain(*layers()), tmp_path / "m.keras")
    assert not list(tmp_path.iterdir())


def test_old_rules_for_masks_are_refused_where_they_show(tmp_path):
    chain(L.Masking(), L.Bidirectional(L.SimpleRNN(2, return_sequences=True))).save(tmp_path / "old.h5")
    result = cli("rewrite", tmp_path / "old.h5", "--keras-version", "2.3.1", "-o", tmp_path / "m.h5")
    assert result.exit_code == 2
    assert "treats masked steps differently from Keras 2.3.1" in result.output
    assert [path.name for path in tmp_path.iterdir()] == ["old.h5"]


def test_weights_alone_load_into_standard_layers(tmp_path):
    chain(CuDNNLSTM(4, return_sequences=True), L.Bidirectional(CuDNNGRU(5)), L.Dense(2)).save_weights(
        tmp_path / "gpu.h5"
    )
    assert onnx_rnn.rewrite(tmp_path / "gpu.h5", tmp_path / "cpu.h5").target == "weights"
    outputs = []
    for framework, name in ((tf_keras, "gpu.h5"), (keras, "cpu.h5")):  # only tf-keras converts as it loads
        layers = framework.layers
        model = chain(
            layers.LSTM(4, return_sequences=True), layers.Bidirectional(layers.GRU(5)), layers.Dense(2), keras=framework
        )
        model.load_weights(tmp_path / name)
        outputs.append(model(X))
    np.testing.assert_allclose(*outputs, 1e-4, 1e-5)
    with pytest.raises(RefusedError, match="holds no cuDNN"):
        onnx_rnn.rewrite(tmp_path / "cpu.h5", tmp_path / "again.h5")


@pytest.mark.parametrize("module", [keras_layers, weights_files])
def test_a_faulty_conversion_never_takes_the_name(tmp_path, monkeypatch, module):
    model = chain(CuDNNLSTM(4))
    (model.save_weights if module is weights_files else model.save)(tmp_path / "gpu.h5")
    (tmp_path / "m.h5").write_text("good")
    monkeypatch.setattr(module, "from_cudnn", lambda kind, arrays: [*arrays[:2], np.add(*np.split(arrays[2], 2))])
    with pytest.raises(DriftError, match=r"m\.unverified\.h5"):
        onnx_rnn.rewrite(tmp_path / "gpu.h5", tmp_path / "m.h5")
    assert (tmp_path / "m.h5").read_text() == "good"
    assert (tmp_path / "m.unverified.h5").exists()


def test_a_saved_model_is_judged_by_its_files_and_replaces_only_its_like(tmp_path, monkeypatch):
    model, target = chain(L.GRU(4)), tmp_path / "served"
    for _ in range(2):
        onnx_rnn.rewrite(model, target)
    good, write_graph = (target / "saved_model.pb").read_bytes(), saved_models.write_graph

    def faulty(*arguments):
        graph_def = write_graph(*arguments)
        next(node for node in graph_def.node if node.op == "Tanh").op = "Softsign"
        return graph_def

    monkeypatch.setattr(saved_models, "write_graph", faulty)
    with pytest.raises(DriftError):
        onnx_rnn.rewrite(model, target)
    assert (target / "saved_model.pb").read_bytes() == good
    assert sorted(path.name for path in tmp_path.iterdir()) == ["served", "served.unverified"]
    (target / "notes.txt").write_text("mine")
    with pytest.raises(RefusedError, match="holds other things"):
        onnx_rnn.rewrite(model, target)


@pytest.mark.parametrize(
    ("source", "words", "message"),
    [
        ("cudnn_checkpoint", ["m.keras"], "has no Keras layers"),
        ("keras1_gru.h5", ["m.onnx"], "use `onnx-rnn convert`"),
        ("keras1_gru.h5", ["m", "--to", "keras3"], "ends in .keras or .h5"),
        ("keras1_gru.h5", ["m.h5", "--to", "torch"], "no target 'torch'"),
        ("keras1_gru.h5", ["m.h5", "--outputs", "gru"], "holds the whole model"),
    ],
)
def test_bad_usage(tmp_path, monkeypatch, source, words, message):
    monkeypatch.chdir(tmp_path)
    result = cli("rewrite", MODELS / source, "-o", *words)
    assert (result.exit_code, message in result.output, list(tmp_path.iterdir())) == (2, True, [])


@pytest.mark.parametrize(("framework", "ending"), [(tf_keras, "h5"), (keras, "keras")])
def test_a_files_lambda_is_written_for_its_own_keras(tmp_path, framework, ending):
    model = chain(framework.layers.GRU(4), framework.layers.Lambda(lambda x: x * 2, (4,)), keras=framework)
    model.save(tmp_path / f"in.{ending}")
    path = tmp_path / f"out.{ending}"
    onnx_rnn.rewrite(tmp_path / f"in.{ending}", path, options=SourceOptions(allow_code=True))
    np.testing.assert_allclose(framework.models.load_model(path, safe_mode=False)(X), model(X), 1e-4, 1e-5)


@pytest.mark.parametrize("name", ["m.weights.h5", "frozen.pb", "m.tflite"])
def test_a_name_that_promises_another_format_is_refused(tmp_path, name):
    chain(CuDNNLSTM(4)).save_weights(tmp_path / "gpu.h5")
    with pytest.raises(RefusedError, match="Give -o"):
        onnx_rnn.rewrite(tmp_path / "gpu.h5", tmp_path / name)


def test_a_lambda_that_keras_3_cannot_load_back_is_refused(tmp_path):
    model = chain(keras.layers.GRU(4), keras.layers.Lambda(lambda x: tf.tanh(x), (4,)), keras=keras)
    with pytest.raises(RefusedError, match=r"cannot compute this model.*not defined.*--to saved-model"):
        onnx_rnn.rewrite(model, tmp_path / "m.keras")
