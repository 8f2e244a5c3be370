"""Whatever flags a refusal or a note spells out, the conversion succeeds with them."""

import re
import shlex

import keras
import pytest
import tensorflow as tf
import tf_keras
from tf_keras.src.layers.rnn import legacy_cells

from tests.helpers.commands import cli, cli_json
from tests.helpers.graphs import RNN_INPUT, sequence_input, simple_rnn, v1, write_graph
from tests.helpers.keras_models import chain, randomized
from tests.helpers.scripts import saved_weights, written
from tests.helpers.training import dense, save_session, train

pytestmark = pytest.mark.slow

_VALUE = r"(?:'[^']*'|[^\s']*[^\s'.,])"
_CUT = rf"--(?:inputs|outputs) {_VALUE}(?= to (?:start|end))"
_FLAG = rf"--(?:set|shape) (?='?[^\s=]+=){_VALUE}|{_CUT}|--streaming|--allow-code"


def suggestions(text):
    """Each run of flags that `text` spells out, as words. A whole command gives what follows its `convert`."""
    commands = re.findall(r"onnx-rnn convert ([^`\n]+)", text, re.MULTILINE)
    runs = [found.group() for found in re.finditer(rf"(?:{_FLAG})(?: (?:{_FLAG}))*", text)]
    return [shlex.split(line) for line in commands or runs]


def graph(build):
    return lambda folder: write_graph(lambda: tf.identity(build(), "y"), folder / "graph.pb")


@graph
def text_beside_numbers():
    numbers = tf.strings.to_number(v1.placeholder(tf.string, [None, None, 3], "text"))
    return simple_rnn(numbers * v1.placeholder(tf.float32, [3], "gain"))


@graph
def unsupported_in_the_middle():
    return tf.tanh(tf.math.lgamma(simple_rnn(sequence_input())))


@graph
def noise():
    x = sequence_input()
    return simple_rnn(x + tf.random.normal(tf.shape(x)))


@graph
def switch_that_is_true_at_inference():
    x = sequence_input()
    return simple_rnn(tf.cond(v1.placeholder(tf.bool, [], "is_test"), lambda: x, lambda: x * 2))


def steps_of(sequence):
    return tf.fill(tf.shape(sequence)[:1], tf.shape(sequence)[1])


@graph
def beam_search():
    scores = tf.stack([simple_rnn(sequence_input())] * 2, 1)
    paths, _ = tf.nn.ctc_beam_search_decoder(tf.transpose(scores, [1, 0, 2]), steps_of(scores), 4)
    return tf.strings.to_number(tf.as_string(tf.sparse.to_dense(paths[0])))


def exported_beam_search(folder):
    def decode(scores):
        return keras.ops.ctc_decode(scores, steps_of(scores), "beam_search", 3)[0][0]

    x = keras.Input((None, 3))
    labels = keras.layers.Lambda(decode, output_shape=(None,))(keras.layers.GRU(4, return_sequences=True)(x))
    keras.Model(x, labels).export(folder / "export", verbose=False)
    return folder / "export"


def language_model(folder):
    def build():
        cell, tokens = legacy_cells.GRUCell(5), v1.placeholder(tf.int32, [4, 6], "tokens")
        steps = tf.unstack(tf.gather(v1.get_variable("table", [9, 3]), tokens), axis=1)
        logits = dense(tf.stack(v1.nn.static_rnn(cell, steps, cell.zero_state(4, tf.float32))[0], 1), 9)
        train(tf.nn.sparse_softmax_cross_entropy_with_logits(v1.placeholder(tf.int32, [4, 6]), logits))
        return []

    return save_session(folder, build, {})[0]


def two_inputs_of_a_fixed_batch(folder):
    x, start = keras.Input((5, 3), batch_size=2, name="x"), keras.Input((4,), batch_size=2, name="start")
    randomized(keras.Model([x, start], keras.layers.GRU(4)(x, initial_state=start))).save(folder / "m.keras")
    return folder / "m.keras"


def stateful_keras_model(folder):
    chain(tf_keras.layers.GRU(4, stateful=True), batch=2).save(folder / "m.h5")
    return folder / "m.h5"


def stateful_export(folder):
    chain(keras.layers.LSTM(4, stateful=True), batch=2).export(folder / "export", verbose=False)
    return folder / "export"


def unsupported_in_a_keras_layer(folder):
    x = tf_keras.Input((5, 3))
    tf_keras.Model(x, tf.math.lgamma(tf_keras.layers.GRU(4)(x))).save(folder / "m.h5")
    return folder / "m.h5"


def unsupported_in_a_loop(folder):
    def build():
        tf.scan(lambda h, x: tf.math.lgamma(h + x), sequence_input(), RNN_INPUT[0])

    return write_graph(build, folder / "graph.pb")


def weights_beside_their_script(folder):
    written(folder, "Sequential([GRU(4, input_shape=table.shape[1:])])", "my script.py")
    return saved_weights(chain(tf_keras.layers.GRU(4)), folder, "my weights.h5")


def weights_beside_two_architectures(folder):
    for activation in ("relu", "tanh"):
        model = tf_keras.Sequential([tf_keras.layers.GRU(4, activation, input_shape=(5, 3), name="gru")])
        (folder / f"with {activation}.json").write_text(model.to_json())
    return saved_weights(model, folder, "my weights.h5")


def architecture_beside_two_weights(folder):
    for name in ("first try.h5", "second try.h5"):
        model = tf_keras.Sequential([tf_keras.layers.GRU(4, input_shape=(5, 3), name="gru")])
        saved_weights(model, folder, name)
    (folder / "m.json").write_text(model.to_json())
    return folder / "m.json"


def custom_layer_beside_its_script(folder):
    class Twice(tf_keras.layers.Layer):
        def call(self, x):
            return 2 * x

    written(folder, "class Twice(Layer):\n def call(self, x): return 2 * x", "my script.py")
    chain(tf_keras.layers.GRU(4), Twice()).save(folder / "m.h5")
    return folder / "m.h5"


@pytest.mark.parametrize(
    ("save", "count"),
    [
        (text_beside_numbers, 1),
        (unsupported_in_the_middle, 2),
        (noise, 1),
        (beam_search, 1),
        (exported_beam_search, 1),
        (switch_that_is_true_at_inference, 1),
        (language_model, 2),
        (two_inputs_of_a_fixed_batch, 1),
        (stateful_keras_model, 1),
        (stateful_export, 1),
        (unsupported_in_a_keras_layer, 1),
        (unsupported_in_a_loop, 0),
        (weights_beside_their_script, 1),
        (weights_beside_two_architectures, 1),
        (architecture_beside_two_weights, 1),
        (custom_layer_beside_its_script, 1),
    ],
)
def test_following_the_advice_converts_the_model(tmp_path, monkeypatch, save, count):
    monkeypatch.chdir(tmp_path)
    source = save(tmp_path)
    _, document = cli_json("convert", source, "-o", "first.onnx")
    notes = document.get("conversion", {}).get("notes", ())
    text = "\n".join([document.get("error") or "", *(note["text"] for note in notes)])
    found = suggestions(text)
    assert len(found) == count, text
    for words in found:
        result = cli("convert", *([source] if words[0].startswith("--") else []), *words, "-o", "second.onnx")
        assert result.exit_code == 0, (words, result.output)
