"""The probes fit the model, so that a file is not verified if it is wrong on inputs that the model is made for."""

from functools import partial

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from keras import layers
from onnx.numpy_helper import from_array, to_array

from onnx_rnn import InputSpec, RefusedError, UnverifiedError, verify
from onnx_rnn.gate.probes.feeds import make_feed
from onnx_rnn.gate.probes.plans import Plan, stride_plans
from onnx_rnn.gate.reference import load_reference
from tests.helpers.arrays import values, weights
from tests.helpers.commands import said
from tests.helpers.conversion import assert_converts, convert
from tests.helpers.graph_faults import plant_everywhere, put_before, table_edge_zeroed
from tests.helpers.keras_models import chain, randomized, sequences
from tests.helpers.onnx_files import edit_model


def inputs_by_probe(converted):
    return {probe.name: probe.inputs for probe in load_reference(converted.reference_path).probes}


@pytest.fixture(scope="module")
def masked(tmp_path_factory):
    return convert(chain(layers.Masking(), layers.LSTM(5), layers.Dense(2)), tmp_path_factory.mktemp("masked"))


def edited(converted, folder, change):
    path = folder / "edited.onnx"
    path.write_bytes(converted.path.read_bytes())
    edit_model(path, change)
    return verify(path, converted.reference_path)


def mask_by_all(model):
    count_test = next(node for node in model.graph.node if node.op_type == "Greater")
    limit = next(tensor for tensor in model.graph.initializer if tensor.name == count_test.input[1])
    model.graph.initializer.append(from_array(to_array(limit) + 2, "all"))
    count_test.input[1] = "all"


@pytest.mark.parametrize(
    ("change", "probe"),
    [
        (partial(put_before, "x", "Slice", ([0], [256], [1])), "very long"),
        (partial(put_before, "x", "Clip", np.float32([-100, 100])), "outliers"),
        (mask_by_all, "partly zero"),
    ],
    ids=["cut", "clipped", "mask"],
)
def test_a_fault_that_ordinary_inputs_hide_is_drift_on_its_own_probe(masked, tmp_path, change, probe):
    report = edited(masked, tmp_path, change)
    assert [result.probe for result in report.results if result.status == "drift"] == [probe]


@pytest.mark.parametrize(
    ("front", "dtype", "mean", "deviation"),
    [
        (
            lambda: [layers.Normalization(mean=[1013, 20, 0], variance=[64, 4, 1e-4])],
            "float32",
            [1013, 20, 0],
            [8, 2, 0.01],
        ),
        pytest.param(
            lambda: [layers.Masking(), layers.Rescaling(0.01, -5)], "float32", 500, 100, marks=pytest.mark.slow
        ),
        pytest.param(lambda: [layers.Rescaling(1 / 2000)], "int16", 0, 2000, marks=pytest.mark.slow),
    ],
)
def test_probes_undo_the_models_own_scaling(tmp_path, front, dtype, mean, deviation):
    converted = convert(chain(*front(), layers.GRU(5), dtype=dtype), tmp_path)
    standard = (inputs_by_probe(converted)["long"]["x"] - np.array(mean)) / deviation
    assert np.abs(standard.mean(axis=(0, 1))).max() < 0.2 and np.abs(standard.std(axis=(0, 1)) - 1).max() < 0.2
    assert np.abs(inputs_by_probe(converted)["unscaled"]["x"]).max() < 6


@pytest.mark.slow
def test_probes_follow_a_batch_normalization(tmp_path):
    model = chain(tf_keras.layers.BatchNormalization(), tf_keras.layers.GRU(4))
    model.layers[1].set_weights([np.ones(3), np.zeros(3), np.full(3, -300), np.full(3, 25)])
    x = inputs_by_probe(convert(model, tmp_path))["long"]["x"]
    assert abs(x.mean() + 300) < 1 and abs(x.std() - 5) < 1


def test_the_first_and_last_rows_of_a_table_are_tested(tmp_path):
    converted = convert(chain(layers.Embedding(20000, 4), layers.GRU(3), shape=(None,), dtype="int32"), tmp_path)
    faulty = tmp_path / "faulty.onnx"
    found = [
        verify(faulty, converted.reference_path) for _ in plant_everywhere(table_edge_zeroed, converted.path, faulty)
    ]
    assert [report.decisive.probe for report in found] == ["first ids", "last ids"]


@pytest.mark.parametrize(("limit", "last"), [(256, 255), (1000, 255)])
def test_the_last_id_is_one_that_the_type_can_hold(limit, last):
    spec = InputSpec("x", "uint8", ("batch", "time"), "ids", 0, 1, limit)
    assert make_feed(Plan("", 2, 3, content="last ids"), [spec], np.random.default_rng(0))["x"][-1, -1] == last


def test_lengths_leave_every_remainder_of_the_strides(tmp_path):
    model = chain(layers.Conv1D(4, 3, strides=3, padding="same"), layers.MaxPool1D(2, padding="same"), layers.GRU(3))
    assert {feed["x"].shape[1] % 6 for feed in inputs_by_probe(convert(model, tmp_path)).values()} == set(range(6))


def test_a_long_stride_gets_its_smallest_and_largest_remainders():
    spec = InputSpec("x", "float32", ("batch", "time"), strides=(160, 2))
    made = stride_plans(Plan("", 3, 768), [spec], [640])
    assert {plan.time % 320 for plan in made} == {1, 2, 3, 159, 160} and min(plan.time for plan in made) >= 768


def test_an_input_and_its_mask_have_one_length_and_another_input_has_its_own(tmp_path):
    source, target = keras.Input((None, 3), name="source"), keras.Input((None, 2), name="target")
    mask = keras.Input((None,), dtype="bool", name="mask")
    state = layers.GRU(4)(source, mask=mask)
    model = randomized(keras.Model([source, target, mask], sequences(layers.GRU, 4)(target, initial_state=state)))
    real = np.array([[1, 0, 1, 1, 0], [1, 1, 0, 0, 0]], bool)
    feed = inputs_by_probe(assert_converts(model, tmp_path, values(2, 5, 3), values(2, 7, 2), real))["long"]
    assert feed["source"].shape[1] == feed["mask"].shape[1] != feed["target"].shape[1]


def rows_of(size):
    """A function that takes its input as rows of `size` values, however that input is shaped."""
    kernel = weights(size, 2)
    return tf.function(
        lambda x: tf.tanh(tf.reshape(x, [-1, size]) @ kernel), input_signature=[tf.TensorSpec([None, None, 1])]
    )


def test_a_model_that_takes_few_probes_is_not_verified_without_data(tmp_path):
    with pytest.raises(UnverifiedError, match=r"accepts only 1 of the 4 ordinary probes.*--data"):
        convert(rows_of(23), tmp_path)
    with pytest.raises(RefusedError, match="does not seem to allow this --shape"):
        convert(rows_of(23), tmp_path, shape={"x": ["batch", "steps", 1]})
    assert "little but your data" in said(convert(rows_of(23), tmp_path, data=values(2, 23, 1)), "warning")


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1, 2])
def test_a_model_that_explodes_is_judged_where_it_does_not(tmp_path, seed):
    model = chain(sequences(layers.LSTM, 20, activation="relu"), layers.LSTM(8, activation="relu"), layers.Dense(1))
    converted = convert(randomized(model, scale=0.9), tmp_path, seed=seed)
    assert "grows without bound" in said(converted, "info")
    probes = load_reference(converted.reference_path).probes
    assert max(np.abs(y).max() for probe in probes if not probe.is_extreme for y in probe.layers.values()) < 1e4


@pytest.mark.slow
def test_a_wide_head_gets_short_probes(tmp_path):
    model = chain(layers.Embedding(30, 4), sequences(layers.GRU, 2), layers.Dense(50000), shape=(None,), dtype="int32")
    converted = convert(model, tmp_path)
    assert converted.reference_path.stat().st_size < 45e6 and "were shortened" in said(converted, "info")


def through_gru(front, width, dtype="float32"):
    x = keras.Input((None, width), dtype=dtype, name="x")
    return randomized(keras.Model(x, layers.GRU(3)(front(x))))


@pytest.mark.slow
def test_each_column_gets_its_own_scaling(tmp_path):
    def front(x):
        scaled = [(x[..., :1] - 101300) / 800, x[..., 1:2], (keras.ops.log(x[..., 2:]) - 12) / 2]
        return keras.ops.concatenate(scaled, -1)

    x = inputs_by_probe(convert(through_gru(front, 3), tmp_path))["long"]["x"]
    standard = np.stack([(x[..., 0] - 101300) / 800, x[..., 1], (np.log(x[..., 2]) - 12) / 2]).reshape(3, -1)
    assert np.abs(standard.mean(axis=1)).max() < 0.2 and np.abs(standard.std(axis=1) - 1).max() < 0.2


@pytest.mark.slow
def test_each_column_gets_its_own_table_or_real_values(tmp_path):
    def front(x):
        return keras.ops.concatenate(
            [layers.Embedding(5000, 2)(x[..., 0]), layers.Embedding(7, 2)(x[..., 2]), x[..., 1:2]], -1
        )

    x = inputs_by_probe(convert(through_gru(front, 3), tmp_path))["last ids"]["x"]
    assert (x[..., 0].max(), x[..., 2].max()) == (4999, 6) and (x[..., 1] % 1).all() and x[..., 1].min() < 0


@pytest.mark.slow
def test_integers_of_unknown_range_are_also_large_and_negative(tmp_path):
    converted = convert(through_gru(lambda x: keras.ops.cast(x, "float32"), 2, "int32"), tmp_path)
    x = inputs_by_probe(converted)["signed integers"]["x"]
    assert x.min() < -100 and x.max() > 100


@pytest.mark.slow
def test_a_mask_behind_a_normalization_meets_padded_steps(tmp_path):
    model = chain(layers.Normalization(mean=[5, 20, -3], variance=[1, 4, 9]), layers.Masking(), layers.GRU(3))
    probes = {probe.name: probe for probe in load_reference(convert(model, tmp_path).reference_path).probes}
    (sequence,) = probes["blank steps"].layers.values()
    assert not sequence[-1].any()  # each row has skipped some steps
