"""Loops of an ONNX file become recurrent nodes where that is exact, and stay where it is not."""

from collections import Counter

import keras
import numpy as np
import onnx
import pytest
from tf_keras import layers

import onnx_rnn
from onnx_rnn.from_tensorflow.onnx_loops import ops as translations
from tests.helpers.arrays import assert_all_close, every_mask, padded_sequences, values
from tests.helpers.conversion import convert
from tests.helpers.keras_models import both_generations, chain, sequences
from tests.helpers.onnx_files import edit_model, run_onnx
from tests.helpers.onnx_loops import STEP, by_hand, by_tf2onnx, loop, scan

slow = pytest.mark.slow


def repaired(source, *shapes):
    """Convert the file, and compare the result with it on inputs that the converter never saw."""
    converted = convert(source, source.parent)
    for shape in shapes or [(7, 2, 3), (1, 5, 3)]:
        assert_all_close(converted.run(values(*shape)), run_onnx(source, values(*shape)))
    return converted


def compared_layers(converted):
    return {one.name for result in converted.report.results for one in result.comparisons if one.kind == "layer"}


def test_a_counted_loop_becomes_a_node_whose_sequence_is_compared(tmp_path):
    converted = repaired(by_hand(tmp_path / "old.onnx", loop(), "float[T, B, 4] y, float[B, 4] last"))
    assert converted.ops == ["RNN", "Squeeze", "Squeeze"]
    assert compared_layers(converted) == {converted.layers[0].name}
    assert converted.report.evidence == "cpu-original"


@slow
@pytest.mark.parametrize(
    "nodes",
    [
        loop(count='""', going_on="Less (after, steps)"),
        loop(going_on="Less (t, steps)"),
        loop(index="back"),
        "top = Sub (steps, one) minus = Neg (one) span = Sub (minus, top) real = Cast <to = 1> (span) "
        "stride = Constant <value_float = -1.0> () share = Div (real, stride) whole = Ceil (share) "
        f"count = Cast <to = 7> (whole) {loop(count='count', index='back')}",
        f"given = Expand (start, of_state) {loop(start='given')}",
        f"three = Constant <value_int = 3> () {loop(going_on='Less (after, three)')}",
        f"three = Constant <value_int = 3> () {loop(going_on='Less (t, three)')}",
    ],
    ids=[
        "by its condition",
        "by both",
        "by index",
        "as PyTorch counts down",
        "from a state",
        "3 steps at most",
        "4 steps at most",
    ],
)
def test_each_way_to_count_and_to_read_the_steps(nodes, tmp_path):
    assert repaired(by_hand(tmp_path / "old.onnx", nodes, "float[S, B, 4] y")).recurrent_ops == ["RNN"]


@slow
@pytest.mark.parametrize(
    ("attributes", "is_backward"),
    [
        ("", False),
        (", scan_input_directions = [1], scan_output_directions = [1]", True),
        (", scan_input_directions = [1], scan_output_axes = [1]", True),
        (", scan_output_directions = [1], scan_output_axes = [-1]", False),
    ],
)
def test_a_scan_in_any_direction_and_along_any_axis(attributes, is_backward, tmp_path):
    converted = repaired(by_hand(tmp_path / "old.onnx", scan(attributes), "float[a, b, c] y"))
    assert converted.recurrent_ops == ["RNN"]
    assert converted.layers[0].has("reverse") == is_backward


@slow
@pytest.mark.parametrize(
    ("nodes", "reason"),
    [
        (loop(step=STEP.replace("Tanh", "Sin")), "applies Sin"),
        (loop(step=STEP.replace("next = Tanh (biased)", "a = Tanh (biased) next = Sub (a, h)")), "not that of"),
        (f"many = Greater (steps, one) {loop(first='many')}", "no step at all"),
        (f"fewer = Sub (steps, one) {loop(count='fewer')}", "no step at all"),
        (loop(start="start"), "changes shape"),
        (
            f"least = Constant <value_float = -9.0> () {loop(going_on='Greater (total, least)')}".replace(
                "after =", "total = ReduceSum <keepdims = 0> (h) after ="
            ),
            "depends on what it computes",
        ),
    ],
    ids=["another op", "another cell", "may not start", "may be empty", "a state that grows", "stops by itself"],
)
def test_a_loop_that_no_node_computes_stays_with_its_reason(nodes, reason, tmp_path):
    source = by_hand(tmp_path / "old.onnx", nodes, "float[B, 4] last")
    converted = repaired(source, (7, 2, 3))
    assert converted.recurrent_ops == ["Loop"]
    assert reason in converted.reasons[0]
    with pytest.raises(onnx_rnn.RefusedError, match="has no canonical node"):
        convert(source, tmp_path, require_canonical=True)


@slow
def test_a_mistake_in_reading_the_body_is_drift(tmp_path, monkeypatch):
    monkeypatch.setitem(translations.TRANSLATIONS, "Tanh", translations.TRANSLATIONS["Softsign"])
    with pytest.raises(onnx_rnn.DriftError):
        convert(by_hand(tmp_path / "old.onnx", loop()), tmp_path)
    assert not (tmp_path / "model.onnx").exists()


@slow
def test_sizes_with_one_name_are_not_taken_for_equal(tmp_path):
    nodes = loop(count="fewest").replace("last, y =", "other = Shape (z) fewest = Gather (other, zero) last, y =")
    source = by_hand(tmp_path / "old.onnx", nodes, inputs="float[T, B, 3] x, float[T, B, 3] z")
    converted, feed = convert(source, tmp_path), (values(7, 2, 3), values(4, 2, 3))
    assert converted.recurrent_ops == ["RNN"]
    assert_all_close(converted.run(*feed), run_onnx(source, *feed))


@slow
def test_stale_sizes_inside_the_file_are_not_built_in(tmp_path):
    source = by_hand(tmp_path / "old.onnx", f"{loop()} size = Shape (y)", "float[T, B, 4] y, int64[3] size")
    model = onnx.load(source)
    model.graph.value_info.append(onnx.helper.make_tensor_value_info("last", onnx.TensorProto.FLOAT, [1, 4]))
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, ["T", 1, 4]))
    onnx.save(model, source)
    assert repaired(source).recurrent_ops == ["RNN"]


@slow
def test_stacked_masked_layers_become_the_file_that_the_keras_model_gives(tmp_path):
    model = chain(
        layers.Embedding(9, 3, mask_zero=True),
        layers.Bidirectional(sequences(layers.LSTM, 4)),
        layers.Bidirectional(layers.GRU(5)),
        layers.Dense(2, activation="softmax"),
        shape=(None,),
        dtype="int32",
    )
    direct = Counter(convert(model, tmp_path).ops)
    converted = convert(by_tf2onnx(model, tmp_path / "old.onnx"), tmp_path)
    converted.assert_matches(model, every_mask(4, 9))
    assert converted.recurrent_ops == ["LSTM", "GRU"]
    assert Counter(converted.ops) == direct
    assert len(compared_layers(converted)) == 4


@slow
@both_generations
@pytest.mark.parametrize("opset", [11, 18])
def test_masks_that_repeat_the_output_and_backward_layers(package, opset, tmp_path):
    own = package.layers
    model = chain(own.Masking(), sequences(own.SimpleRNN, 4, go_backwards=True), own.GRU(5, reset_after=False))
    converted = convert(by_tf2onnx(model, tmp_path / "old.onnx", opset), tmp_path)
    converted.assert_matches(model, padded_sequences())
    assert converted.recurrent_ops == ["RNN", "GRU"]
    assert onnx.load(converted.path).opset_import[0].version == max(opset, 17)


@slow
def test_the_ids_of_keras_3_are_drawn_from_the_whole_table(tmp_path):
    model = chain(keras.layers.Embedding(9, 3), keras.layers.GRU(4), shape=(None,), dtype="int32")
    assert convert(by_tf2onnx(model, tmp_path / "old.onnx"), tmp_path).inputs[0].limit == 9


_NEW = STEP.replace("next =", "new =")
_ROW_TEST = "axis = Constant <value_ints = [1]> () flags = Less (t, n) real = Unsqueeze (flags, axis)"


@slow
@pytest.mark.parametrize(
    ("step", "ops"),
    [
        ("next = Where (real, new, h)", ["RNN"]),
        ("m = Cast <to = 1> (real) rest = Sub (unit, m) {blend}", ["RNN"]),
        ("m = Cast <to = 1> (real) less = Neg (m) rest = Add (less, unit) {blend}", ["RNN"]),
        ("m = Sigmoid (from_x) rest = Sub (unit, m) {blend}", ["Loop"]),
    ],
    ids=["where", "blend", "PyTorch's blend", "not a mask"],
)
def test_each_way_to_stop_at_a_rows_length(step, ops, tmp_path):
    step = step.format(blend="taken = Mul (m, new) left = Mul (h, rest) next = Add (taken, left)")
    nodes = "unit = Constant <value_float = 1.0> ()" + loop(step=f"{_NEW} {_ROW_TEST} {step}")
    source = by_hand(tmp_path / "old.onnx", nodes, inputs="float[T, B, 3] x, int64[B] n")
    converted, feed = convert(source, tmp_path), (values(6, 3, 3), np.array([0, 4, 9]))
    assert converted.recurrent_ops == ops
    assert len(compared_layers(converted)) == ops.count("RNN")
    assert_all_close(converted.run(*feed), run_onnx(source, *feed))


@slow
def test_one_row_of_a_mask_still_applies_to_all(tmp_path):
    nodes = loop(step=f"{_NEW} real = Gather (mask, t) next = Where (real, new, h)")
    source = by_hand(tmp_path / "old.onnx", nodes, inputs="float[T, B, 3] x, bool[T, rows, 1] mask")
    converted, feed = convert(source, tmp_path), (values(6, 3, 3), np.arange(6).reshape(6, 1, 1) % 3 > 0)
    assert converted.recurrent_ops == ["RNN"]
    assert_all_close(converted.run(*feed), run_onnx(source, *feed))


@slow
def test_steps_that_are_widened_and_joined(tmp_path):
    nodes = f"""
        none = SequenceEmpty ()
        last, all = Loop (steps, yes, zeros, none) <body = step (int64 t, bool going, float[?, 4] h, seq(float[]) some)
            => (bool again, float[?, 4] next, seq(float[]) more) {{
            again = Identity (going) now = Gather (x, t) from_x = MatMul (now, w) from_h = MatMul (h, r) {STEP}
            axis = Constant <value_ints = [1]> () wide = Unsqueeze (next, axis) more = SequenceInsert (some, wide)
        }}>
        y = ConcatFromSequence <axis = 1> (all)
    """
    assert repaired(by_hand(tmp_path / "old.onnx", nodes, "float[B, T, 4] y")).recurrent_ops == ["RNN"]


@slow
def test_a_branch_that_no_probe_takes_keeps_its_own_rank(tmp_path):
    nodes = f"""
        {loop()} many = Constant <value_int = 500> () is_long = Greater (steps, many)
        z = If (is_long) <then_branch = long () => (float[?, ?, ?] p) {{ p = Identity (y) }},
            else_branch = short () => (float[?, ?] q) {{ q = Identity (last) }}>
        of_z = Shape (z) rank = Shape (of_z)
    """
    repaired(by_hand(tmp_path / "old.onnx", nodes, "int64[1] rank, float[B, 4] last"), (3, 2, 3), (501, 1, 3))


def _with_long_domain(model):
    model.opset_import[0].domain = "ai.onnx"


@slow
@pytest.mark.parametrize(
    ("nodes", "outputs", "edit"),
    [
        ("", "float[T, B, 4] y, float[T, B, 3] x, float[T, B, 4] y, float[4] b", None),
        (
            'words = Constant <value = string[4] {"a", "b", "c", "d"}> () best = ArgMax <axis = 1> (last) '
            "word = Gather (words, best) same = Identity (y)",
            "string[B, 1] word, float[T, B, 4] same",
            None,
        ),
        (
            "z = Loop (steps, yes, last) <body = kept (int64 i, bool on, float[?, 4] u) => (bool go, float[?, 4] v) "
            "{ go = Identity (yes) v = Sin (u) }>",
            "float[B, 4] z",
            None,
        ),
        ("", "float[T, B, 4] y", _with_long_domain),
    ],
    ids=["outputs that are inputs or repeated", "strings", "a loop that stays", "the domain's other name"],
)
def test_what_other_exporters_write_around_a_loop(nodes, outputs, edit, tmp_path):
    source = by_hand(tmp_path / "old.onnx", f"{loop()} {nodes}", outputs)
    edit_model(source, edit or (lambda model: None))
    converted = convert(source, tmp_path)
    assert converted.recurrent_ops[0] == "RNN"
    assert converted.outputs == [value.name for value in onnx.load(source).graph.output]
    np.testing.assert_allclose(converted.run(values(7, 2, 3))[-1], run_onnx(source, values(7, 2, 3))[-1], atol=1e-5)


@slow
@pytest.mark.parametrize(("axis", "ops"), [(0, ["Loop"]), (2, ["RNN"])])
def test_a_state_is_not_lost_where_a_slice_may_leave_no_step(axis, ops, tmp_path):
    starts = [int(other == axis) for other in range(3)]
    nodes = f"""
        starts = Constant <value_ints = {starts}> () ends = Constant <value_ints = {[10**9] * 3}> ()
        z = Slice (x, starts, ends) of_z = Shape (z) count = Gather (of_z, zero) given = Expand (start, of_state)
        {loop(count="count", start="given").replace("Gather (x", "Gather (z")}
    """
    width = 3 + starts[2]
    source = by_hand(tmp_path / "old.onnx", nodes, "float[B, 4] last", f"float[T, B, {width}] x")
    assert repaired(source, (1, 2, width), (5, 2, width)).recurrent_ops == ops
