"""Each kind of translator is split, and decodes as Keras does. What cannot be stepped is refused."""

import keras
import numpy as np
import onnx
import pytest
import tensorflow as tf
import tf_keras
from tf_keras import layers
from tf_keras.src.layers.rnn.legacy_cells import GRUCell

import onnx_rnn
from tests.helpers.arrays import values
from tests.helpers.commands import said
from tests.helpers.conversion import convert
from tests.helpers.graphs import v1
from tests.helpers.keras_models import chain, randomized
from tests.helpers.onnx_files import recurrent_ops
from tests.helpers.translators import (
    TOKENS,
    WORDS,
    Oracle,
    additive,
    around,
    assert_decodes,
    heads,
    luong,
    sentences,
    translator,
)


def gru(y, state=None, **settings):
    return layers.GRU(6, return_sequences=True, **settings)(y, initial_state=state)


def scored(y, **settings):
    return layers.Dense(TOKENS, "softmax", **settings)(y)


def test_all_that_depends_only_on_the_source_is_in_the_encoder(translation):
    encoder, step = (onnx.load(path).graph for path in translation[1].decoder_paths)
    assert [node.name for node in encoder.node if node.op_type == "GRU"] == ["encoder_0"]
    assert [node.name for node in step.node if node.op_type == "GRU"] == ["decoder_0"]
    assert any("keys" in node.name for node in encoder.node) and not any("keys" in node.name for node in step.node)
    assert_each_node_needs_the_token(step)


def assert_each_node_needs_the_token(step):
    """No node of the step computes anything from the encoder's results alone."""
    context = {value.name for value in step.input if value.name.startswith("context_")}
    moved = {value.name for value in step.input} - context
    for node in step.node:
        if moved & set(node.input):
            moved |= set(node.output)
        else:
            assert node.op_type == "Shape" or not context & set(node.input), node.name


KINDS = {
    "one-hot and masked": lambda: translator(cell="GRU", one_hot=True, masked=True),
    "bidirectional stack": lambda: translator(depth=2, both_ways=True, masked=True),
    "additive": lambda: translator(cell="GRU", attend=additive, masked=True),
    "heads": lambda: translator(cell="GRU", attend=heads, masked=True),
    "heads of fixed length": lambda: translator(keras, attend=heads, lengths=(6, 6)),
    "repeated context": lambda: around(
        lambda y, _, h: scored(gru(layers.concatenate([y, layers.Dense(3, "tanh")(layers.RepeatVector(6)(h))]))),
        length=6,
        masked=True,
    ),
    "tiled context": lambda: around(
        lambda y, _, h: scored(gru(tf.concat([y, tf.tile(h[:, None], [1, tf.shape(y)[1], 1])], -1)))
    ),
    "masked Scan": lambda: around(lambda y, _, h: scored(gru(y, h, activation="softplus")), masked=True),
    "causal convolution": lambda: around(lambda y, _, h: scored(gru(layers.Conv1D(4, 3, padding="causal")(y), h))),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_a_translator_decodes_as_keras_does(kind, tmp_path):
    converted = assert_decodes(KINDS[kind](), tmp_path)
    assert_each_node_needs_the_token(onnx.load(converted.decoder_paths[1]).graph)


@pytest.mark.slow
def test_beams_add_up_logits_as_log_probabilities(tmp_path):
    converted = assert_decodes(translator(attend=luong, masked=True, activation=None), tmp_path, logits=True)
    assert "token ids, and reads 'scores' as logits" in said(converted, "assumption")


@pytest.mark.slow
def test_the_whole_model_keeps_its_bytes_and_the_steps_go_past_its_length(tmp_path):
    model = translator(cell="GRU", joined=True, lengths=(6, 4))
    converted = assert_decodes(model, tmp_path)
    assert converted.path.read_bytes() == convert(model, tmp_path / "plain").path.read_bytes()
    assert onnx_rnn.Decoder(converted.path).decode(sentences(model), start=1, steps=9).shape == (4, 9)


@pytest.mark.slow
def test_there_may_be_several_sources_strings_and_other_outputs(tmp_path):
    words, image = tf_keras.Input((None,), name="words", dtype="string"), tf_keras.Input((3,), name="image")
    target = tf_keras.Input((None,), name="target")
    read = layers.GRU(6)(layers.Embedding(4, 2)(layers.StringLookup(vocabulary=["a", "b", "c"])(words)))
    y = gru(layers.Embedding(TOKENS, 4)(target), read) + layers.Dense(6)(image)[:, None]
    model = randomized(tf_keras.Model([words, image, target], [gru(y, go_backwards=True), scored(y), read]), scale=1)
    source = {"words": np.array([["a", "c"], ["b", "unknown"]]), "image": values(2, 3)}
    decoder = onnx_rnn.Decoder(convert(model, tmp_path, decoder="target").path)
    expected = Oracle(tf_keras.Model(model.inputs, model.outputs[1]), list(source.values()), 1, 4).search(3)
    assert decoder.decode(source, start=1, steps=4, beams=3).tolist() == expected


def graph_with_lengths(path, shares_lengths=False):
    """A time-major TensorFlow 1 translator of 7 steps. Returns a function that runs it."""
    with tf.Graph().as_default() as graph, v1.Session() as session:
        v1.set_random_seed(0)
        lengths = v1.placeholder(tf.int32, [None], "lengths")
        counts = lengths if shares_lengths else v1.placeholder(tf.int32, [None], "counts")
        source, target = (v1.placeholder(tf.int32, [7, None], name) for name in ("source", "target"))
        state = None
        for name, ids, size, limit in (("encoder", source, WORDS, lengths), ("decoder", target, TOKENS, counts)):
            x = tf.gather(v1.get_variable(f"{name}_table", [size, 4]) * 4, ids)
            y, state = v1.nn.dynamic_rnn(GRUCell(6), x, limit, state, tf.float32, time_major=True, scope=name)
        tf.tensordot(y, v1.get_variable("head", [6, TOKENS]), 1, name="logits")
        session.run(v1.global_variables_initializer())
        frozen = v1.graph_util.convert_variables_to_constants(session, graph.as_graph_def(), ["logits"])
    path.write_bytes(frozen.SerializeToString())

    def run(feed):
        with tf.Graph().as_default(), v1.Session() as session:
            tf.import_graph_def(frozen, name="")
            return session.run("logits:0", {f"{name}:0": array for name, array in feed.items()})

    return run


@pytest.mark.slow
def test_the_decoders_own_lengths_are_not_asked_for(tmp_path):
    run = graph_with_lengths(tmp_path / "m.pb")
    source = {"source": np.random.default_rng(0).integers(0, WORDS, (7, 3)), "lengths": np.array([7, 2, 4])}
    converted = convert(tmp_path / "m.pb", tmp_path, decoder="target:0")
    found = onnx_rnn.Decoder(converted.path).decode(source, start=1, steps=7)
    read = np.vstack([[1] * 3, found.T[:-1]])
    assert np.array_equal(run(source | {"target": read, "counts": [7] * 3}).argmax(-1).T, found)
    assert list(map(recurrent_ops, converted.decoder_paths)) == [["GRU"], ["GRU"]]


@pytest.mark.slow
def test_lengths_that_the_encoder_reads_too_are_refused(tmp_path):
    graph_with_lengths(tmp_path / "m.pb", shares_lengths=True)
    with pytest.raises(onnx_rnn.RefusedError, match="number of the decoder's steps"):
        convert(tmp_path / "m.pb", tmp_path, decoder="target")


CANNOT = {
    "culprit.*backwards": lambda y, _, h: scored(gru(y, h, go_backwards=True, name="culprit")),
    "later steps": lambda y, _, h: scored(gru(layers.Conv1D(4, 3, padding="same")(y), h)),
    "culprit.*later steps": lambda y, _, h: scored(layers.Attention(name="culprit")([gru(y, h)] * 2)),
    "culprit.*each position": lambda y, memory, _: scored(layers.Add(name="culprit")([gru(y), memory])),
    "No output scores": lambda y, _, h: scored(layers.GRU(6)(y, initial_state=h)),
    "Any of one, two": lambda y, _, h: [scored(gru(y, h), name=name) for name in ("one", "two")],
    "no encoder": lambda y, _, h: [scored(gru(y)), h],
}


@pytest.mark.slow
@pytest.mark.parametrize("reason", CANNOT)
def test_a_decoder_that_cannot_be_stepped_is_refused(reason, tmp_path):
    with pytest.raises(onnx_rnn.RefusedError, match=reason):
        convert(around(CANNOT[reason], length=6), tmp_path, decoder="target")
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_fixed_batch_is_refused_with_the_shapes_that_free_it(tmp_path):
    model = translator(cell="GRU", batch=2)
    with pytest.raises(onnx_rnn.RefusedError, match="--shape source=batch") as refusal:
        convert(model, tmp_path, decoder="target")
    assert_decodes(model, tmp_path, **refusal.value.remedy)


@pytest.mark.slow
@pytest.mark.parametrize("keywords", [{"streaming": True}, {"decoder": "source"}], ids=["streaming", "wrong input"])
def test_a_refusal_names_the_input_that_works(keywords, tmp_path):
    with pytest.raises(onnx_rnn.RefusedError, match="--decoder target"):
        convert(translator(cell="GRU", joined=True, lengths=(6, 6)), tmp_path, **keywords)


@pytest.mark.slow
def test_bad_usage_is_refused(translation, tmp_path):
    for model, keywords, message in (
        (translation[0], {"decoder": "target", "streaming": True}, "Give one of them"),
        (translation[0], {"decoder": ""}, "--decoder cannot be"),
        (translation[0], {"decoder": "tokens"}, "inputs are source, target"),
        (chain(layers.Dense(3)), {"decoder": "x"}, "use --streaming"),
    ):
        with pytest.raises(onnx_rnn.RefusedError, match=message):
            convert(model, tmp_path, **keywords)
