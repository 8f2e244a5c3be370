"""Each exported layout, loaded into its real target, must give the source's own outputs."""

import itertools
import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import keras
import numpy as np
import onnx
import onnxruntime
import pytest
import tensorflow as tf
import tf_keras
from tf_keras.src.layers import CuDNNGRU, CuDNNLSTM
from tf_keras.src.layers.rnn import legacy_cells
from tf_keras.src.saving.legacy.hdf5_format import preprocess_weights_for_loading
from tools_helpers import CASES, MODELS, X, chain, cli, cli_json, clipped_block, dynamic, save_checkpoint, v1

import onnx_rnn
from onnx_rnn import RefusedError, SourceOptions, layouts
from onnx_rnn.from_tensorflow.branches import Branches
from onnx_rnn.from_tensorflow.graph.session import Session

L = tf_keras.layers
KERAS_SOURCES = {
    "lstm": lambda: L.LSTM(4, return_sequences=True),
    "gru_after": lambda: L.GRU(5, return_sequences=True),
    "hard_lstm": lambda: L.LSTM(4, recurrent_activation="hard_sigmoid", activation="softsign", return_sequences=True),
    "relu_rnn": lambda: L.SimpleRNN(5, activation="relu", return_sequences=True),
    "bidirectional": lambda: L.Bidirectional(L.GRU(4, return_sequences=True)),
}
TF1_SOURCES = {
    "tf1_lstm": lambda: legacy_cells.LSTMCell(4),
    "tf1_gru": lambda: legacy_cells.GRUCell(5),
    "peepholes": lambda: legacy_cells.LSTMCell(4, use_peepholes=True, forget_bias=0.5),
    "projection": lambda: legacy_cells.LSTMCell(5, num_proj=2),
}
REFUSED = {
    "onnx": {"projection": "projection", "clip": "clip"},
    "keras": {"projection": "projection", "clip": "clip", "peepholes": "peepholes"},
    "pytorch": {"clip": "clip", "peepholes": "peepholes", "tf1_gru": "resets before", "hard_lstm": "HardSigmoid"},
    "tf1": {"hard_lstm": "always sigmoids"},
}
REFUSED["cudnn"] = REFUSED["pytorch"] | {"projection": "projection"}
REFUSED["keras-cudnn"] = REFUSED["cudnn"] | {"relu_rnn": "simple RNN"}
NAMES = [*KERAS_SOURCES, *TF1_SOURCES, "clip"]


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """By name: the source, its options, and what its own framework computes from X."""
    made = {}
    for name, layer in KERAS_SOURCES.items():
        model = chain(layer())
        made[name] = (model, SourceOptions(), model(X).numpy())
    for name, build in ({name: dynamic(cell) for name, cell in TF1_SOURCES.items()} | {"clip": clipped_block}).items():
        has_graph = name != "projection"
        prefix, _, y = save_checkpoint(tmp_path_factory.mktemp(name), build, meta=has_graph)
        made[name] = (prefix, SourceOptions(outputs=["y"] * has_graph), y)
    return made


def export(sources, name, layout, output=None):
    source, options, _ = sources[name]
    (layer,) = onnx_rnn.weights(source, output, layout=layout, options=options).layers
    return layer


def in_keras(exported, framework=tf_keras, arrays=None):
    layer = getattr(framework.layers, exported.target.rpartition(".")[2])(return_sequences=True, **exported.arguments)
    layer = framework.layers.Bidirectional(layer) if exported.direction == "bidirectional" else layer
    layer.build(X.shape)
    layer.set_weights(list(exported.arrays.values()))
    return np.asarray(layer(X))


def in_keras_cudnn(exported):
    """cuDNN needs a GPU, so tf-keras's own conversion takes the arrays on to a standard layer."""
    layer = getattr(L, exported.kind)(return_sequences=True, **exported.arguments)
    layer = L.Bidirectional(layer) if exported.direction == "bidirectional" else layer
    layer.build(X.shape)
    layer.set_weights(preprocess_weights_for_loading(layer, list(exported.arrays.values()), "2"))
    return layer(X).numpy()


def in_onnx(exported):
    inputs = ["x", "W", "R", "B", *(["", "", "", "P"] if "P" in exported.arrays else [])]
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node(exported.target, inputs, ["y"], **exported.arguments)],
        "layer",
        [onnx.helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, None)],
        [onnx.ValueInfoProto(name="y")],
        [onnx.numpy_helper.from_array(array, name) for name, array in exported.arrays.items()],
    )
    model = onnx.helper.make_model(graph, ir_version=8, opset_imports=[onnx.helper.make_opsetid("", 17)])
    (y,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": X.swapaxes(0, 1)})
    return y.transpose(2, 0, 1, 3).reshape(*X.shape[:2], -1)


def in_tf1(exported):
    with tf.Graph().as_default(), v1.Session() as session:
        cell = getattr(legacy_cells, exported.target.rpartition(".")[2])(**exported.arguments)
        y = v1.nn.dynamic_rnn(cell, tf.constant(X), dtype=tf.float32)[0]
        assert [f"forward/{v.op.name.split('/', 2)[2]}" for v in cell.weights] == list(exported.arrays)
        for variable, array in zip(cell.weights, exported.arrays.values(), strict=True):
            session.run(variable.initializer, {variable.initializer.inputs[1]: array})
        return session.run(y)


def in_cudnn(exported):
    """The op as `rewriting` expands it, which shares no code with the layouts."""
    units, direction = exported.arguments["num_units"], exported.arguments["direction"]
    mode = {"LSTM": "lstm", "GRU": "gru", "RNNRelu": "rnn_relu"}[exported.target.rpartition("Cudnn")[2]]

    @tf.function(input_signature=[tf.TensorSpec([6, 2, 3], name="x")], autograph=False)
    def run(x):
        state = tf.zeros([1 + (direction == "bidirectional"), 2, units])
        buffer = exported.arrays["opaque_kernel"]
        return tf.raw_ops.CudnnRNN(
            input=x, input_h=state, input_c=state, params=buffer, rnn_mode=mode, direction=direction
        )[0]

    graph = Branches(run, SourceOptions()).original.graph
    with Session(graph, graph.producer) as session:
        return session.run(list(graph.outputs.values()), {graph.inputs["x"]: X.swapaxes(0, 1)})[0].swapaxes(0, 1)


TARGETS = {"onnx": in_onnx, "keras": in_keras, "keras-cudnn": in_keras_cudnn, "tf1": in_tf1, "cudnn": in_cudnn}
ONLY_IN_CONTRIB = {("tf1", "gru_after"), ("tf1", "bidirectional")}


@pytest.mark.parametrize(
    ("layout", "name"),
    [p for p in itertools.product(TARGETS, NAMES) if p[1] not in REFUSED[p[0]] and p not in ONLY_IN_CONTRIB],
)
def test_the_real_target_reproduces_the_source(sources, layout, name):
    np.testing.assert_allclose(TARGETS[layout](export(sources, name, layout)), sources[name][2], 1e-4, 1e-5)


@pytest.mark.parametrize("name", ["tf1_gru", "tf1_lstm"])
def test_keras_3_takes_the_keras_layout(sources, name):
    np.testing.assert_allclose(in_keras(export(sources, name, "keras"), keras), sources[name][2], 1e-4, 1e-5)


@pytest.mark.parametrize(("layout", "variable"), [("pytorch", "TORCH_PYTHON"), ("tf1", "TF1_PYTHON")])
def test_a_target_in_another_python_reproduces_the_source(sources, tmp_path, layout, variable):
    python = os.environ.get(variable) or (layout == "pytorch" and find_spec("torch") and sys.executable)
    if not python:
        pytest.skip(f"{variable} names no Python that has this framework")
    names = [name for name in NAMES if name not in REFUSED[layout] and (layout, name) != ("tf1", "bidirectional")]
    for name in names:
        export(sources, name, layout, tmp_path / f"{name}.npz")
    np.save(tmp_path / "x.npy", X)
    script = Path(__file__).with_name("tools_foreign_targets.py")
    environment = {key: value for key, value in os.environ.items() if key != "TF2_BEHAVIOR"}  # TensorFlow 2 sets it
    subprocess.run([python, script, *(tmp_path / f"{name}.npz" for name in names)], check=True, env=environment)
    for name in names:
        np.testing.assert_allclose(np.load(tmp_path / f"{name}.npy"), sources[name][2], 1e-4, 1e-5, err_msg=name)


@pytest.fixture(scope="module")
def by_gate(sources):
    return {name: export(sources, name, "gates") for name in NAMES if name != "bidirectional"}


def repack(gates, layout):
    return layouts.convert(gates.kind, gates.arrays, "gates", layout, **gates.arguments)


@pytest.mark.parametrize(("layout", "name"), [(layout, name) for layout in REFUSED for name in REFUSED[layout]])
def test_what_cannot_be_exact_is_refused(by_gate, layout, name):
    with pytest.raises(RefusedError, match=f"no exact form in the {layout} layout.*{REFUSED[layout][name]}"):
        repack(by_gate[name], layout)


@pytest.mark.parametrize("layout", REFUSED)
def test_each_reader_undoes_its_writer(by_gate, layout):
    keywords = {"activation", "recurrent_activation", "reset_after", "forget_bias", "cell_clip", "nonlinearity"}
    keywords |= {"linear_before_reset", "activations", "activation_alpha", "activation_beta"}
    for name, gates in by_gate.items():
        if name not in REFUSED[layout]:
            there = repack(gates, layout)
            arguments = {key: value for key, value in there.arguments.items() if key in keywords}
            if layout == "cudnn":
                arguments = {"num_units": there.arguments["num_units"]}
                arguments |= {"nonlinearity": "relu"} if name == "relu_rnn" else {}
            arguments |= {"keras": 2} if layout == "keras" else {}
            back = layouts.convert(gates.kind, there.arrays, layout, "gates", **arguments)
            assert (back.arguments, list(back.arrays)) == (gates.arguments, list(gates.arrays)), name
            for key, array in gates.arrays.items():
                other = key.replace("input_bias", "recurrent_bias")
                if key.endswith("input_bias"):  # some layouts keep only the sum
                    np.testing.assert_allclose(
                        back.arrays[key] + back.arrays[other], array + gates.arrays[other], 0, 1e-6
                    )
                elif not key.endswith("recurrent_bias") or (gates.kind == "GRU" and "candidate" in key):
                    np.testing.assert_array_equal(back.arrays[key], array)


LSTM_ARRAYS = [np.ones((3, 16)), np.ones((4, 16)), np.ones(16)]
TORCH_ARRAYS = {"weight_ih_l0": np.ones((16, 3)), "weight_hh_l0": np.ones((16, 4))}


@pytest.mark.parametrize(
    ("kind", "arrays", "source", "arguments", "words"),
    [
        ("GRU", LSTM_ARRAYS, "keras", {}, "no GRU in the keras layout"),
        ("RNN", LSTM_ARRAYS, "keras", {}, "comes out as"),
        ("LSTM", [*LSTM_ARRAYS[:2], np.ones(32)], "keras", {}, "keras-cudnn"),
        ("LSTM", LSTM_ARRAYS, "keras", {"recurrent_activation": "hard_sigmoid"}, "keras=2 or keras=3"),
        ("LSTM", LSTM_ARRAYS, "keras", {"forget_bias": 1}, "forget_bias"),
        ("LSTM", LSTM_ARRAYS, "tf1", {}, "by name"),
        ("LSTM", {"kernel": np.ones((7, 16))}, "tf1", {}, "needs the array 'bias'"),
        ("LSTM", TORCH_ARRAYS | {"weight_ih_l1": np.ones((16, 4))}, "pytorch", {}, "no place for weight_ih_l1"),
        ("lstm", LSTM_ARRAYS, "keras", {}, "no kind"),
        ("LSTM", LSTM_ARRAYS, "caffe", {}, "no layout"),
    ],
)
def test_arrays_that_do_not_fit_are_refused(kind, arrays, source, arguments, words):
    with pytest.raises(RefusedError, match=words):
        layouts.convert(kind, arrays, source, "onnx", **arguments)


def assert_same_arrays(actual, expected):
    assert [(layer.direction, list(layer.arrays)) for layer in actual] == [
        (e.direction, list(e.arrays)) for e in expected
    ]
    for one, other in zip(actual, expected, strict=True):
        for name, array in other.arrays.items():
            np.testing.assert_array_equal(one.arrays[name], array)


@pytest.mark.parametrize("name", ["tf1_lstm", "tf1_gru", "projection", "peepholes"])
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
    for path in (MODELS / "cudnn_checkpoint").glob("*.ckpt.[di]*"):
        (tmp_path / path.name).write_bytes(path.read_bytes())
    bare, whole = (onnx_rnn.weights(path, layout="keras").layers for path in (tmp_path, MODELS / "cudnn_checkpoint"))
    assert len(bare) == 2
    assert_same_arrays(bare, whole)


@pytest.mark.parametrize("name", ["old.h5", "new.weights.h5", "checkpoint"])
def test_weights_alone_match_the_whole_model(tmp_path, name):
    model = chain(L.Bidirectional(L.GRU(4, return_sequences=True)), L.Dense(3), L.LSTM(5))
    model.save_weights(tmp_path / name.replace("checkpoint", "model"))
    assert_same_arrays(onnx_rnn.weights(tmp_path).layers, onnx_rnn.weights(model).layers)


def test_cudnn_and_keras_1_weights_alone(tmp_path):
    import h5py

    model = chain(CuDNNLSTM(4, return_sequences=True), L.Bidirectional(CuDNNGRU(5)))
    model.save_weights(tmp_path / "cudnn.h5")
    assert_same_arrays(onnx_rnn.weights(tmp_path / "cudnn.h5").layers, onnx_rnn.weights(model).layers)
    (tmp_path / "old.h5").write_bytes((MODELS / "keras1_gru.h5").read_bytes())
    with h5py.File(tmp_path / "old.h5", "r+") as file:
        del file.attrs["model_config"]
    bare, whole = (onnx_rnn.weights(path).layers for path in (tmp_path / "old.h5", MODELS / "keras1_gru.h5"))
    assert_same_arrays(bare, whole)
    assert bare[0].arguments == whole[0].arguments
    (stated,) = onnx_rnn.weights(tmp_path / "old.h5", layout="keras", gate_activation="sigmoid").layers
    assert stated.arguments["recurrent_activation"] == "sigmoid"


def test_an_onnx_file_gives_its_sources_weights(tmp_path):
    source = MODELS / "cudnn_lstm_classifier.h5"
    converted = onnx_rnn.convert(source, tmp_path / "model.onnx").path
    assert_same_arrays(onnx_rnn.weights(converted).layers, onnx_rnn.weights(source).layers)


def test_the_command_writes_a_described_file(tmp_path):
    words = ("weights", MODELS / "cudnn_lstm_classifier.h5", "--layout", "keras", "--layer", "summary")
    (shown,) = cli_json(*words, "-o", tmp_path / "w")["weights"]["layers"]
    file = np.load(tmp_path / "w")
    manifest = json.loads(str(file["manifest"]))
    assert (manifest["version"], manifest["layers"]) == (1, [shown])
    assert shown["arguments"]["reset_after"] is True
    assert file["summary/forward/bias"].shape == (2, 30)


@pytest.mark.parametrize(
    ("source", "words", "message"),
    [
        (MODELS / "keras1_gru.h5", ["--layout", "pytorch"], "resets before"),
        (MODELS / "keras1_gru.h5", ["--layer", "lstm"], "It has gru"),
        (MODELS / "keras1_gru.h5", ["--forget-bias", "1"], "for weights alone"),
        (CASES / "graphs" / "update_gate_cell", [], "No LSTM, GRU or simple RNN"),
    ],
)
def test_a_refusal_leaves_the_old_file(tmp_path, source, words, message):
    (tmp_path / "w.npz").write_text("old")
    result = cli("weights", source, "-o", tmp_path / "w.npz", *words)
    assert (result.exit_code, (tmp_path / "w.npz").read_text()) == (2, "old")
    assert message in result.output


def test_the_source_is_never_written_over(tmp_path):
    prefix, _, _ = save_checkpoint(tmp_path, dynamic(TF1_SOURCES["tf1_gru"]), meta=False)
    for source in (prefix, tmp_path, f"{prefix}.data-00000-of-00001"):
        with pytest.raises(RefusedError, match="would replace"):
            onnx_rnn.weights(source, f"{prefix}.index")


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


def test_stacked_cells_that_share_a_scope(tmp_path):
    import h5py

    model = chain(L.RNN([L.LSTMCell(4), L.GRUCell(5)]))
    with h5py.File(tmp_path / "w.h5", "w") as file:
        file.attrs.update(layer_names=["stack"], keras_version="2.4.0")
        names = [f"stack/{part}{n}:0" for n in ("", "_1") for part in ("kernel", "recurrent_kernel", "bias")]
        file.create_group("stack").attrs["weight_names"] = names
        file["stack"].update(zip(names, model.get_weights(), strict=True))
    assert_same_arrays(onnx_rnn.weights(tmp_path / "w.h5").layers, onnx_rnn.weights(model).layers)


def test_cudnn_weights_in_the_numbered_format(tmp_path):
    model = chain(L.Bidirectional(CuDNNGRU(5, return_sequences=True)), L.TimeDistributed(L.Dense(2)), CuDNNLSTM(4))
    model.save_weights(source := tmp_path / "m.weights.h5")
    assert_same_arrays(onnx_rnn.weights(source).layers, onnx_rnn.weights(model).layers)
    with pytest.raises(RefusedError, match="no standard layer would find"):
        onnx_rnn.rewrite(source, tmp_path / "standard.h5")
