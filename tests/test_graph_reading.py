"""Choosing, pinning and cutting, state, and the ops that tf2onnx lacks."""

import numpy as np
import pytest
import tensorflow as tf
from graph_helpers import convert, convert_function, v1, weights, write_graph

from onnx_rnn import RefusedError

X = weights(2, 5, 3)


def simple_rnn(x, kernel=None):
    kernel = weights(3, 4) if kernel is None else kernel
    start = tf.zeros([tf.shape(x)[0], 4])
    return tf.scan(
        lambda h, step: tf.tanh(step @ kernel + h @ weights(4, 4) + weights(4)), tf.transpose(x, [1, 0, 2]), start
    )[-1]


def sequence_input(name="x"):
    return v1.placeholder(tf.float32, [None, None, 3], name)


def with_dropout():
    x, keep = sequence_input(), v1.placeholder(tf.float32, [], "keep_prob")
    tf.identity(simple_rnn(tf.nn.dropout(x, 1 - keep)), "y")


def test_a_fed_dropout_rate_needs_set(tmp_path):
    path = write_graph(with_dropout, tmp_path / "graph.pb")
    with pytest.raises(RefusedError, match=r"--set keep_prob=1\.0"):
        convert(path, tmp_path)
    with pytest.raises(RefusedError, match="random"):
        convert(path, tmp_path, set={"keep_prob": 0.9})
    convert(path, tmp_path, set={"keep_prob": 1.0}).assert_gives(simple_rnn(X), X)


def switched(name):
    def build():
        x, switch = sequence_input(), v1.placeholder_with_default(True, [], name)
        tf.identity(simple_rnn(tf.cond(switch, lambda: x * 2, lambda: x)), "y")

    return build


def test_a_training_switch_is_pinned_to_false_and_reported(tmp_path):
    path = write_graph(switched("is_training"), tmp_path / "graph.pb")
    converted = convert(path, tmp_path)
    converted.assert_gives(simple_rnn(X), X)
    assert "'is_training' is taken for a training switch" in converted.notes("assumption")
    assert "If" not in converted.ops
    convert(path, tmp_path, set={"is_training": True}).assert_gives(simple_rnn(X * 2), X)


def test_a_switch_that_may_mean_the_opposite_is_not_guessed(tmp_path):
    with pytest.raises(RefusedError, match="--set is_test=true"):
        convert(write_graph(switched("is_test"), tmp_path / "graph.pb"), tmp_path)


def test_an_unsupported_op_is_named_with_where_to_cut(tmp_path):
    def build():
        text = v1.placeholder(tf.string, [None, None, 3], "text")
        tf.identity(simple_rnn(tf.strings.to_number(text, name="numbers")), "y")

    path = write_graph(build, tmp_path / "graph.pb")
    with pytest.raises(RefusedError, match=r"StringToNumber \(node 'numbers'\).*--inputs numbers"):
        convert(path, tmp_path)
    convert(path, tmp_path, inputs=["numbers"]).assert_gives(simple_rnn(X), X)


def test_a_side_effect_is_refused_and_never_runs(tmp_path):
    def build():
        with tf.control_dependencies([tf.io.write_file(str(tmp_path / "ran"), "")]):
            tf.identity(simple_rnn(sequence_input()), "y")

    with pytest.raises(RefusedError, match="WriteFile"):
        convert(write_graph(build, tmp_path / "graph.pb"), tmp_path, outputs=["y"])
    assert not (tmp_path / "ran").exists()


def test_an_assertion_becomes_a_precondition_that_probes_obey(tmp_path):
    def run(x):
        tf.debugging.assert_greater(tf.shape(x)[1], 2, "too short")
        return simple_rnn(x)

    converted = convert_function(run, tmp_path, X)
    assert "too short" in converted.notes("precondition")
    assert "one step" not in [result.probe for result in converted.conversion.report.results]


def test_an_assigned_variable_becomes_state_and_a_counter_does_not(tmp_path):
    total, calls = tf.Variable(np.zeros((2, 4), np.float32), name="total"), tf.Variable(0, name="calls")

    @tf.function(input_signature=[tf.TensorSpec([2, None, 3])])
    def run(x):
        before = total.read_value()
        total.assign_add(simple_rnn(x))
        calls.assign_add(1)
        return before - 3 * total

    converted = convert(run, tmp_path)
    assert [spec.name for spec in converted.conversion.inputs] == ["x", "total_in"]
    assert calls.numpy() == 0
    state = total.numpy()
    for _ in range(2):
        y, state = converted.run(X, state)
        np.testing.assert_allclose(y, run(X), atol=1e-5)
        np.testing.assert_allclose(state, total.numpy(), atol=1e-5)


def save_checkpoint(prefix, heads, **variable_options):
    with tf.Graph().as_default(), v1.Session() as session:
        kernel = v1.get_variable(
            "kernel", [3, 4], initializer=v1.random_uniform_initializer(-1, 1, seed=0), **variable_options
        )
        x = sequence_input()
        hidden = simple_rnn(x, tf.convert_to_tensor(kernel))
        outputs = [tf.sigmoid(hidden * (1 + index), name) for index, name in enumerate(heads)]
        v1.train.AdamOptimizer().minimize(tf.reduce_sum(outputs[0] ** 2, name="loss"))
        session.run(v1.global_variables_initializer())
        v1.train.Saver({"renamed": kernel}).save(session, str(prefix))
        return session.run(outputs, {x: X})


def test_a_checkpoint_is_read_under_the_keys_of_its_restore_ops(tmp_path):
    expected = save_checkpoint(tmp_path / "run" / "model", ["y"], partitioner=v1.fixed_size_partitioner(2))
    convert(tmp_path / "run", tmp_path, outputs=["y"]).assert_gives(expected, X)


def save_with_two_savers(folder, averaged_first):
    """The checkpoint holds a kernel and its moving average. A second Saver restores the kernel from the average."""
    with tf.Graph().as_default() as graph, v1.Session() as session:
        kernel, average = (
            v1.Variable(weights(3, 4, seed=n), name=name) for n, name in enumerate(["kernel", "average"])
        )
        tf.identity(simple_rnn(sequence_input(), tf.convert_to_tensor(kernel)), "y")
        mappings = [{"kernel": kernel, "average": average}, {"average": kernel}]
        savers = [v1.train.Saver(mapping) for mapping in mappings[:: -1 if averaged_first else 1]]
        plain, averaged = savers[:: -1 if averaged_first else 1]
        session.run(v1.global_variables_initializer())
        plain.save(session, str(folder / "model"))
        averaged.export_meta_graph(str(folder / "averaged.meta"))
        (folder / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())


@pytest.mark.parametrize("averaged_first", [False, True])
def test_of_two_savers_the_one_that_the_meta_graph_names_gives_the_keys(averaged_first, tmp_path):
    save_with_two_savers(tmp_path, averaged_first)
    for seed, name in enumerate(["model.meta", "averaged.meta"]):
        converted = convert(tmp_path / name, tmp_path, outputs=["y"], weights=tmp_path / "model")
        converted.assert_gives(simple_rnn(X, weights(3, 4, seed=seed)), X)
    with pytest.raises(RefusedError, match="'average' and also from 'kernel'"):
        convert(tmp_path / "graph.pb", tmp_path, outputs=["y"], weights=tmp_path / "model")


def test_the_keys_of_a_warm_start_are_not_used(tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        other = v1.Variable(weights(3, 4, seed=1), name="other")
        session.run(other.initializer)
        v1.train.Saver().save(session, str(tmp_path / "old" / "model"))
    with tf.Graph().as_default() as graph, v1.Session() as session:
        kernel, _ = (v1.get_variable(name, initializer=weights(3, 4, seed=2)) for name in ("kernel", "other"))
        v1.train.init_from_checkpoint(str(tmp_path / "old" / "model"), {"other": kernel})
        tf.identity(simple_rnn(sequence_input(), tf.convert_to_tensor(kernel)), "y")
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, str(tmp_path / "model"))
        (tmp_path / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
    for name in ("model.meta", "graph.pb"):
        convert(tmp_path / name, tmp_path, outputs=["y"]).assert_gives(simple_rnn(X, weights(3, 4, seed=1)), X)


def test_a_variable_that_was_not_saved_does_not_take_the_weights_of_its_namesake(tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        kernel, other = (v1.Variable(weights(3, 4, seed=n), name=name) for n, name in enumerate(["kernel", "other"]))
        tf.identity(simple_rnn(sequence_input(), kernel + other), "y")
        session.run(v1.global_variables_initializer())
        v1.train.Saver({"kernel": other}).save(session, str(tmp_path / "model"))
    with pytest.raises(RefusedError, match="no weights for the variable 'kernel'"):
        convert(tmp_path / "model.meta", tmp_path, outputs=["y"])


def test_ambiguous_outputs_are_listed(tmp_path):
    save_checkpoint(tmp_path / "model", ["first", "second"])
    with pytest.raises(RefusedError, match=r"--outputs.*second"):
        convert(tmp_path / "model.meta", tmp_path)


def test_a_float16_graph_is_judged_in_float32(tmp_path):
    def run(x):
        def step(h, features):
            return tf.tanh(features @ weights(3, 4).astype(np.float16) + h @ weights(4, 4).astype(np.float16))

        return tf.scan(step, x, tf.zeros([tf.shape(x)[1], 4], tf.float16))

    function = tf.function(run, input_signature=[tf.TensorSpec([None, None, 3], tf.float16)])
    converted, x = convert(function, tmp_path), X.astype(np.float16)
    assert converted.recurrent_ops == ["RNN"]
    assert "away from the half-precision original" in converted.notes("info")
    (y,) = converted.run(x)
    assert y.dtype == np.float16
    np.testing.assert_allclose(y, function(x), atol=2e-3)


def spectrum(x):
    return tf.signal.rfft(tf.reshape(x, [-1, 15]), [16])


LOWERED = {
    "rfft": lambda x: [tf.math.real(spectrum(x)), tf.math.imag(spectrum(x)), tf.abs(spectrum(x))],
    "power": lambda x: tf.math.real(spectrum(x) * tf.math.conj(spectrum(x))),
    "fft": lambda x: tf.abs(tf.signal.fft(tf.cast(x, tf.complex64))[..., :2]),
    "small functions": lambda x: [tf.math.log1p(x * x * 1e-6) * 1e6, tf.math.expm1(x * 1e-6) * 1e6, tf.math.erfc(x)],
    "signed integers": lambda x: [tf.cast(x * 20, tf.int32) // 3, tf.cast(x * 20, tf.int32) % -3],
    "one-hot of padding": lambda x: [tf.one_hot(tf.cast(x * 9, tf.int32), 4, axis=axis) for axis in (-1, 1)],
    "channels first": lambda x: tf.nn.max_pool2d(x[:, :, :, None], [2, 1], 1, "SAME", "NCHW"),
}


@pytest.mark.parametrize("name", LOWERED)
def test_ops_that_tf2onnx_lacks_or_gets_wrong(name, tmp_path):
    assert convert_function(LOWERED[name], tmp_path, X, free=(0,)).conversion.report.passed


def test_another_flag_keeps_its_default_or_stays_an_input(tmp_path):
    converted = convert(write_graph(switched("double"), tmp_path / "graph.pb"), tmp_path)
    converted.assert_gives(simple_rnn(X * 2), X)
    assert "'double' keeps its default" in converted.notes("info")
    converted = convert(tmp_path / "graph.pb", tmp_path, inputs=["x", "double"])
    converted.assert_gives(simple_rnn(X), X, np.array(False))


def test_an_unnamed_switch_is_known_by_the_dropout_that_it_turns_on(tmp_path):
    def build():
        x = sequence_input()
        tf.identity(simple_rnn(tf.cond(v1.placeholder(tf.bool, []), lambda: tf.nn.dropout(x, 0.5), lambda: x)), "y")

    convert(write_graph(build, tmp_path / "graph.pb"), tmp_path).assert_gives(simple_rnn(X), X)


def test_an_old_style_variable_that_is_used_after_its_assignment_has_the_new_value(tmp_path):
    def build():
        state = v1.Variable(np.zeros((2, 4), np.float32), name="state", use_resource=False)
        with tf.control_dependencies([v1.assign(state, simple_rnn(v1.placeholder(tf.float32, [2, None, 3], "x")))]):
            tf.matmul(state, weights(4, 2), name="y")

    converted = convert(write_graph(build, tmp_path / "graph.pb"), tmp_path, outputs=["y"])
    converted.assert_gives([simple_rnn(X) @ weights(4, 2), simple_rnn(X)], X, weights(2, 4))


def test_a_stored_state_that_is_not_zeros_is_pointed_out(tmp_path):
    total = tf.Variable(np.ones((2, 4), np.float32), name="total")
    function = tf.function(lambda x: total.assign_add(simple_rnn(x)) * 2, input_signature=[tf.TensorSpec([2, None, 3])])
    assert "feed it as total_in" in convert(function, tmp_path).notes("warning")


def test_both_results_of_a_branch_share_one_if_that_holds_its_recurrence(tmp_path):
    def run(x):
        return tf.cond(tf.shape(x)[1] > 1, lambda: [simple_rnn(x[:, 1:]), x[:, 1]], lambda: [tf.zeros([1, 4]), x[:, 0]])

    converted = convert_function(run, tmp_path, X[:, :1])
    assert (converted.ops["If"], converted.recurrent_ops) == (1, [])
    converted.assert_gives([simple_rnn(X[:, 1:]), X[:, 1]], X)
