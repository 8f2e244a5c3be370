"""`convert --streaming`, `Stream` and the deployment examples, against Keras on the whole sequence."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import onnx
import pytest
import tensorflow as tf
import tf_keras
from edge_models import assert_close, build, every_mask, randomised, values
from graph_helpers import v1
from tf_keras import layers
from tf_keras.src.layers.rnn import legacy_cells
from typer.testing import CliRunner

import onnx_rnn
from onnx_rnn.cli.app import app
from onnx_rnn.edge.streaming import states as streaming

ROOT = Path(__file__).parents[1]
CUTS = [1, 2, 5]


def convert(source, folder, **options):
    return onnx_rnn.convert(source, folder / "m.onnx", streaming=True, options=onnx_rnn.SourceOptions(**options))


def in_chunks(path, x):
    stream = onnx_rnn.Stream(path)
    return [next(iter(stream(chunk).values())) for chunk in np.split(x, CUTS, axis=1)]


def speech_model():
    return build(
        (9, 3),
        layers.Conv1D(4, 3, padding="causal", dilation_rate=2, name="front"),
        layers.BatchNormalization(),
        layers.LSTM(5, return_sequences=True, name="lower"),
        layers.GRU(6, return_sequences=True, name="upper"),
        layers.Dense(2, activation="softmax"),
    )


@pytest.fixture(scope="module")
def speech(tmp_path_factory):
    folder, model = tmp_path_factory.mktemp("speech"), speech_model()
    model.save(folder / "m.h5")
    words = ["convert", str(folder / "m.h5"), "-o", str(folder / "m.onnx"), "--streaming", "--json"]
    result = CliRunner().invoke(app, words)
    assert result.exit_code == 0, result.output
    return model, folder / "m.onnx", json.loads(result.stdout)["conversion"]


def test_every_state_is_exposed_and_chunks_give_the_whole(speech):
    model, path, conversion = speech
    graph, states = onnx.load(path).graph, ["front_history", "lower_h", "lower_c", "upper_h"]
    assert [value.name for value in graph.input] == ["x", *(f"{state}_in" for state in states)]
    assert [value.name for value in graph.output[1:]] == [f"{state}_out" for state in states]
    assert [spec["shape"] for spec in conversion["inputs"][:3]] == [
        ["batch", "time", 3],
        ["batch", 3, 4],
        [1, "batch", 5],
    ]
    assert "long, in chunks" in [result["probe"] for result in conversion["report"]["results"]]
    assert_close(np.concatenate(in_chunks(path, values(2, 9, 3)), axis=1), model(values(2, 9, 3)))
    assert onnx_rnn.verify(path).passed


def test_a_final_output_is_that_of_the_sequence_so_far(tmp_path):
    model, x = build((None, 3), layers.SimpleRNN(4), layers.Dense(2)), values(2, 9, 3)
    for output, end in zip(in_chunks(convert(model, tmp_path).path, x), [*CUTS, 9], strict=True):
        assert_close(output, model(x[:, :end]))


def test_padding_may_lie_anywhere_in_a_chunk(tmp_path):
    stack = [layers.GRU(4, return_sequences=True), layers.LSTM(5, return_sequences=True)]
    model, x = build((None,), layers.Embedding(9, 3, mask_zero=True), *stack, dtype="int32"), every_mask(7, 9)
    assert_close(np.concatenate(in_chunks(convert(model, tmp_path).path, x), axis=1), model(x))


def test_a_given_initial_state_holds_for_the_first_chunk_only(tmp_path):
    inputs = [tf_keras.Input((None, 3), name="x"), tf_keras.Input((4,), name="start")]
    model = randomised(tf_keras.Model(inputs, layers.GRU(4, return_sequences=True)(inputs[0], initial_state=inputs[1])))
    stream, x, start = onnx_rnn.Stream(convert(model, tmp_path).path), values(2, 9, 3), values(2, 4)
    outputs = [next(iter(stream({"x": chunk, "start": start}).values())) for chunk in np.split(x, CUTS, axis=1)]
    assert_close(np.concatenate(outputs, axis=1), model([x, start]))


@pytest.mark.parametrize("keras", [keras, tf_keras], ids=["Keras 3", "Keras 2"])
def test_norms_and_pooling_within_a_step_stream_and_histories_have_their_layers_names(keras, tmp_path):
    kinds = keras.layers
    image = [kinds.ZeroPadding2D(((2, 0), (1, 1))), kinds.Conv2D(2, 3, name="image"), kinds.BatchNormalization()]
    image += [kinds.MaxPooling2D((1, 2)), kinds.LayerNormalization(axis=[2, 3]), kinds.Reshape((-1, 4))]
    steps = [kinds.ZeroPadding1D((2, 0)), kinds.SeparableConv1D(4, 3, name="apart"), kinds.LayerNormalization()]
    steps += [kinds.Conv1D(4, 2, padding="causal", groups=2, name="grouped")]
    model, x = build((None, 4, 1), *image, *steps, keras=keras), values(2, 9, 4, 1)
    conversion = convert(model, tmp_path)
    assert [spec.name for spec in conversion.inputs[1:]] == [f"{n}_history_in" for n in ("image", "apart", "grouped")]
    assert_close(np.concatenate(in_chunks(conversion.path, x), axis=1), model(x))


def test_the_last_step_may_keep_its_axis_and_the_channels_may_come_first(tmp_path):
    stack = [layers.Permute((2, 1)), layers.GRU(4, return_sequences=True), lambda y: y[:, -1:]]
    model, x = build((3, None), *stack), values(2, 3, 9)
    stream = onnx_rnn.Stream(convert(model, tmp_path).path)
    outputs = [next(iter(stream(chunk).values())) for chunk in np.split(x, CUTS, axis=2)]
    assert_close(outputs[-1], model(x))


def test_a_decoder_streams_beside_an_encoder_that_it_starts_from_and_attends_to(tmp_path):
    x, source = tf_keras.Input((None, 3), name="x"), tf_keras.Input((None, 4), name="source")
    summary = layers.Bidirectional(layers.GRU(2))(source)
    joined = tf.concat([x, tf.tile(summary[:, None], [1, tf.shape(x)[1], 1])], 2)
    decoded = layers.GRU(4, return_sequences=True)(joined, initial_state=summary)
    model = randomised(tf_keras.Model([x, source], layers.Attention()([decoded, source])))
    stream = onnx_rnn.Stream(convert(model, tmp_path, shape={"x": ["batch", "time", 3]}).path)
    x, source = values(2, 9, 3), values(2, 5, 4)
    outputs = [next(iter(stream({"x": chunk, "source": source}).values())) for chunk in np.split(x, CUTS, axis=1)]
    assert_close(np.concatenate(outputs, axis=1), model([x, source]))


def with_lengths(lengths_of, path):
    """A frozen TensorFlow 1 graph, and its result for `values(2, 9, 3)`."""
    with tf.Graph().as_default() as graph, v1.Session() as session:
        x = v1.placeholder(tf.float32, (None, None, 3), "x")
        y = tf.identity(v1.nn.dynamic_rnn(legacy_cells.GRUCell(4), x, lengths_of(x), dtype=tf.float32)[0], "y")
        session.run(v1.global_variables_initializer())
        frozen = v1.graph_util.convert_variables_to_constants(session, graph.as_graph_def(), ["y"])
        path.write_bytes(frozen.SerializeToString())
        return path, session.run(y, {x: values(2, 9, 3)})


def test_lengths_that_cover_the_sequence_stream(tmp_path):
    source, expected = with_lengths(lambda x: tf.fill(tf.shape(x)[:1], tf.shape(x)[1]), tmp_path / "m.pb")
    assert_close(np.concatenate(in_chunks(convert(source, tmp_path).path, values(2, 9, 3)), axis=1), expected)


@pytest.mark.parametrize("is_mask", [False, True], ids=["lengths", "mask"])
def test_a_length_that_is_built_in_is_refused_though_no_probe_reaches_it(is_mask, tmp_path):
    def limit(x):
        return tf.fill(tf.shape(x)[:1], 100_000)

    def masked(y):
        return y * tf.sequence_mask(limit(y), tf.shape(y)[1], tf.float32)[..., None]

    gru = layers.GRU(4, return_sequences=True)
    model = build((None, 3), gru, masked) if is_mask else with_lengths(limit, tmp_path / "m.pb")[0]
    with pytest.raises(onnx_rnn.RefusedError, match="depends on the length"):
        convert(model, tmp_path)


LOOKING_AHEAD = {
    "backwards": lambda: layers.Bidirectional(layers.GRU(2, return_sequences=True), name="culprit"),
    "not causal": lambda: layers.Conv1D(2, 3, padding="same", name="culprit"),
    "whole sequence": lambda: layers.Softmax(axis=1, name="culprit"),
    "stride": lambda: layers.Conv1D(2, 1, strides=2, name="culprit"),
    "later steps": lambda: lambda y: layers.MultiHeadAttention(1, 2, name="culprit")(y, y),
    "steps built in": lambda: layers.Reshape((9, 2, 2), name="culprit"),
    "length": lambda: layers.Lambda(lambda y: y / tf.cast(tf.unstack(tf.shape(y))[1], y.dtype), name="culprit"),
    "no axis of its own": lambda: lambda y: layers.Dense(2)(layers.UpSampling1D(name="culprit")(y)),
    "flattens": lambda: lambda y: layers.Dense(2)(layers.Flatten(name="culprit")(y)),
}


@pytest.mark.parametrize("reason", LOOKING_AHEAD)
def test_a_model_that_looks_ahead_is_refused_by_its_layer(reason, tmp_path):
    model = build((9, 3), layers.GRU(4, return_sequences=True), LOOKING_AHEAD[reason]())
    with pytest.raises(onnx_rnn.RefusedError, match=f"cannot stream: [^']*'[^']*culprit.*{reason}"):
        convert(model, tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_layer_that_cannot_be_built_for_any_length_is_refused_for_that(tmp_path):
    with pytest.raises(onnx_rnn.RefusedError, match="cannot stream: it needs its fixed length"):
        convert(build((9, 3), layers.GRU(4, unroll=True)), tmp_path)


def test_a_history_that_is_forgotten_is_drift(tmp_path, monkeypatch):
    monkeypatch.setattr(streaming._Editor, "expose_history", lambda *_: None)
    with pytest.raises(onnx_rnn.DriftError, match="in chunks"):
        convert(speech_model(), tmp_path)
    assert not (tmp_path / "m.onnx").exists()
    replayed = onnx_rnn.verify(tmp_path / "m.unverified.onnx")
    assert replayed.status == "drift" and "in chunks" in replayed.failure


def test_a_stream_resets_single_rows_and_survives_a_bad_chunk(speech):
    model, path, _ = speech
    stream, x = onnx_rnn.Stream(path), values(2, 9, 3)
    stream(x[:, :4])
    for bad in (x[:1], x[:, :0], x[0]):
        with pytest.raises(ValueError):
            stream(bad)
    stream.reset([1])
    (y,) = stream(np.stack([x[0, 4:], x[1, :5]])).values()
    assert_close(y, [model(x)[0, 4:], model(x)[1, :5]])


@pytest.mark.parametrize("command", [[sys.executable, "stream.py"], ["node", "stream.cjs"]], ids=["python", "node"])
def test_the_examples_need_no_onnx_rnn(command, speech, tmp_path):
    if command[0] == "node" and not (shutil.which("node") and os.environ.get("NODE_PATH")):
        pytest.skip("needs Node, and onnxruntime-web under NODE_PATH")
    model, path, _ = speech
    x = values(1, 9, 3)
    (tmp_path / "frames.json").write_text(json.dumps(x[0].tolist()))
    printed = subprocess.check_output([*command, path, tmp_path / "frames.json"], cwd=ROOT / "examples", text=True)
    assert_close([json.loads(line) for line in printed.splitlines()], model(x)[0])


def test_a_node_that_another_runtime_gets_wrong_is_warned_of(tmp_path):
    model = build((None, 3), layers.GRU(4, recurrent_activation="hard_sigmoid", name="old"))
    assert any(note.text.startswith("tract gives wrong results for 'old'") for note in convert(model, tmp_path).notes)
