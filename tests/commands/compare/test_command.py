"""`compare` says whether two models compute the same, and where they first differ."""

import numpy as np
import onnx
import pytest
import tensorflow as tf
import tf_keras
from tf_keras.src.layers.rnn import legacy_cells

import onnx_rnn
from tests.helpers.arrays import SEQUENCES
from tests.helpers.commands import cli, cli_json
from tests.helpers.graphs import save_checkpoint, v1, with_dropout
from tests.helpers.keras_models import chain, holding, randomized
from tests.helpers.samples import NOT_INSTALLED, converted_sample


@pytest.mark.slow
def test_compare_needs_the_providers_that_it_is_asked_for(tmp_path):
    model = converted_sample("classifier", tmp_path)
    assert cli_json("compare", model, model, "--provider", "cpu")[0] == 0
    status, document = cli_json("compare", model, model, "--provider", f"cpu,{NOT_INSTALLED}")
    assert status == 3 and "not installed" in document["comparison"]["explanation"]


L = tf_keras.layers


def named(result):
    return [mistake.name for mistake in result.mistakes]


@pytest.mark.parametrize(
    ("changed", "words"),
    [(0, "look at what feeds it"), (3, "with other weights"), (5, "models differ after them")],
)
@pytest.mark.slow
def test_it_says_where_they_part(changed, words):
    a, b = (chain(L.Dense(3), L.GRU(4), L.Dense(2)) for _ in range(2))
    b.weights[changed].assign(b.weights[changed] * 1.05)
    result = onnx_rnn.compare(a, b)
    assert (result.verdict, named(result)) == ("different", [])
    assert words in result.explanation


@pytest.mark.slow
def test_outputs_that_hide_a_layer_do_not_make_them_the_same():
    a, b = (chain(L.GRU(4), L.Rescaling(1e-9), seed=seed) for seed in (0, 1))
    result = onnx_rnn.compare(a, b)
    assert not result.same
    assert "No probe shows it in the outputs" in result.explanation


@pytest.mark.slow
def test_a_mask_on_one_side_shows_whichever_side_that_is(tmp_path):
    plain, masked = chain(L.GRU(4)), chain(L.Masking(), L.GRU(4))
    converted = onnx_rnn.convert(masked, tmp_path / "masked.onnx").path
    for pair in ((plain, masked), (converted, plain), (plain, converted)):
        result = onnx_rnn.compare(*pair)
        assert not result.same
        assert [difference.what for difference in result.pairs[0].differences] == ["padding"]


def test_models_with_other_inputs_or_outputs_are_different():
    both = chain(L.SimpleRNN(4, return_state=True))
    others = {"Neither takes": chain(L.SimpleRNN(4), shape=(None, 5)), "one has more": both}
    for words, other in others.items():
        result = onnx_rnn.compare(tf_keras.Model(both.inputs, both.outputs[0]), other)
        assert (result.verdict, words in result.explanation) == ("different", True)


@pytest.mark.slow
def test_onnx_files_of_another_converter_are_compared_layer_by_layer(tmp_path):
    model = chain(L.Embedding(9, 3, mask_zero=True), L.Bidirectional(L.LSTM(4)), shape=(None,), dtype="int32")
    ours = onnx_rnn.convert(model, tmp_path / "ours.onnx").path
    foreign = onnx.load(ours)
    foreign.ClearField("metadata_props")
    for node in foreign.graph.node:
        node.name = ""
    onnx.save(foreign, tmp_path / "foreign.onnx")
    result = onnx_rnn.compare(model, tmp_path / "foreign.onnx")
    assert (result.same, [pair.agrees for pair in result.pairs]) == (True, [True, True])
    (node,) = (node for node in foreign.graph.node if node.op_type == "LSTM")
    for tensor in foreign.graph.initializer:
        if tensor.name in node.input[1:4]:  # as if Keras's order were ONNX's
            array = onnx.numpy_helper.to_array(tensor)
            gates = array.reshape(2, -1, 4, 4, *array.shape[2:])[:, :, [0, 2, 3, 1]]
            tensor.CopyFrom(onnx.numpy_helper.from_array(gates.reshape(array.shape), tensor.name))
    onnx.save(foreign, tmp_path / "wrong.onnx")
    status, printed = cli_json("compare", ours, tmp_path / "wrong.onnx")
    assert status == 1
    assert [[m["name"] for m in pair["mistakes"]] for pair in printed["comparison"]["pairs"]] == [
        ["gates-permuted"]
    ] * 2


@pytest.mark.slow
def test_amplified_rounding_is_no_difference_and_hides_none(tmp_path):
    def chaotic():
        model = randomized(chain(L.SimpleRNN(48, return_sequences=True), shape=(120, 3)), scale=0.05)
        model.weights[1].assign(model.weights[1] * 14)
        return model

    a, b = chaotic(), chaotic()
    b.weights[1].assign(np.nextafter(b.weights[1].numpy(), np.float32(9)))
    assert np.abs(a(np.tile(SEQUENCES, (1, 20, 1))) - b(np.tile(SEQUENCES, (1, 20, 1)))).max() > 1e-4
    result = onnx_rnn.compare(a, b)
    assert result.same
    assert any(probe.windowed for probe in result.results)
    b.weights[1].assign(b.weights[1] * 1.002)
    assert onnx_rnn.compare(a, b).verdict == "different"


@pytest.mark.slow
def test_shared_directions_and_dropout_are_listed_with_an_option_for_one_side(tmp_path):
    def both_ways(shared):
        def build(x):
            forward = legacy_cells.LSTMCell(4)
            backward = forward if shared else legacy_cells.LSTMCell(4)
            if not shared:
                x = v1.nn.dropout(x, keep_prob=v1.placeholder(tf.float32, [], "keep_prob"))
            return tf.concat(v1.nn.bidirectional_dynamic_rnn(forward, backward, x, dtype=tf.float32)[0], 2)

        return save_checkpoint(tmp_path / str(shared), build)[0]

    words = ("compare", both_ways(True), both_ways(False), "--outputs", "y")
    status, printed = cli_json(*words, "--set", "b:keep_prob=1.0")
    assert status == 1
    assert printed["comparison"]["differences"] == [
        {"what": "dropout", "a": "none", "b": "before the recurrent layers (at the rate that 'keep_prob' feeds)"}
    ]
    shared = {"what": "weights shared between directions", "a": "yes", "b": "no"}
    assert [pair["differences"] for pair in printed["comparison"]["pairs"]] == [[shared]] * 2
    refused = cli(*words, "--set", "keep_prob=1.0")
    assert refused.exit_code == 2
    assert "A: --set names 'keep_prob'" in refused.output


@pytest.mark.slow
def test_dropout_that_is_still_on_is_named_with_its_side(tmp_path):
    prefix = save_checkpoint(tmp_path, with_dropout("keep_prob"))[0]
    words = ("compare", prefix, prefix, "--outputs", "y", "--set", "keep_prob=1.0")
    assert cli(*words).exit_code == 0
    result = cli(*words, "--set", "b:keep_prob=0.5")
    assert result.exit_code == 1
    assert "Dropout is still on at inference in B" in result.output
    x = tf_keras.Input((None, 3))
    forced = tf_keras.Model(x, L.GRU(4)(L.Dropout(0.5)(x, training=True)))
    assert "still on at inference in A" in onnx_rnn.compare(forced, chain(L.GRU(4))).explanation


def test_a_scale_folded_into_the_kernel_is_no_difference():
    a, b = chain(L.Rescaling(2.0), L.SimpleRNN(4)), chain(L.SimpleRNN(4))
    b.weights[0].assign(b.weights[0] * 2)
    result = onnx_rnn.compare(a, b)
    assert result.same
    assert any("other weights in B" in note.text for note in result.notes)


@pytest.mark.parametrize("is_one_hot", [False, True])
@pytest.mark.slow
def test_one_row_of_a_large_table_is_a_difference(tmp_path, is_one_hot):
    def model():
        first = L.Lambda(lambda x: tf.one_hot(x, 9000)) if is_one_hot else L.Embedding(9000, 3, mask_zero=True)
        return chain(first, L.SimpleRNN(4), shape=(None,), dtype="int32")

    a, b = model(), model()
    converted = onnx_rnn.convert(a, tmp_path / "a.onnx").path
    assert onnx_rnn.compare(converted, b).same
    b.weights[0][4321].assign(b.weights[0][2])
    for first in (a, converted):
        result = onnx_rnn.compare(first, b)
        assert result.verdict == "different"
        assert [r.probe for r in result.results if r.status == "drift"][
            -1
        ] == "ids of x whose rows differ, such as 4321"


def test_swapped_directions_are_shown_as_such():
    a = chain(L.Bidirectional(L.SimpleRNN(4)))
    result = onnx_rnn.compare(a, holding(a.get_weights()[3:] + a.get_weights()[:3], L.Bidirectional(L.SimpleRNN(4))))
    assert not result.same
    assert [(pair.same_cell, pair.differences[0].what) for pair in result.pairs] == [(True, "direction")] * 2
