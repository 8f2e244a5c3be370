"""An ONNX file is a source like any other."""

import shutil

import keras
import numpy as np
import onnx
import pytest

import onnx_rnn
from tests.helpers.arrays import assert_all_close, assert_close, values
from tests.helpers.batches import statuses
from tests.helpers.commands import cli, run_line, said
from tests.helpers.conversion import convert
from tests.helpers.keras_models import randomized
from tests.helpers.onnx_files import edit_model, recurrent_ops, run_onnx
from tests.helpers.onnx_loops import SIZES, STEP, by_hand, by_tf2onnx, loop
from tests.helpers.paths import CASES, KERAS1_GRU
from tests.helpers.streams import convert_streaming, in_chunks

FILES = CASES / "onnx"
slow = pytest.mark.slow


@pytest.fixture
def old(tmp_path):
    return by_hand(tmp_path / "old.onnx", f"{loop()} scores = MatMul (y, head)", "float[T, B, 2] scores")


def test_a_file_with_nothing_to_lift_keeps_its_graph(tmp_path):
    source = FILES / "pytorch_opset_9" / "model.onnx"
    converted = convert(source, tmp_path)
    before, after = onnx.load(source), onnx.load(converted.path)
    del after.metadata_props[:]
    assert after == before
    assert "its graph is left as it is" in said(converted)
    assert onnx_rnn.verify(converted.path).passed


@slow
def test_names_types_and_the_users_metadata_are_kept(old, tmp_path):
    def describe(model):
        model.doc_string, model.producer_name, model.model_version = "Ünïcode", "someone's tool", 7
        model.graph.input[0].doc_string = model.graph.output[0].doc_string = model.graph.doc_string = "text"
        onnx.helper.set_model_props(model, {"labels": "yes,no"})

    edit_model(old, describe)
    before, after = onnx.load(old), onnx.load(convert(old, tmp_path).path)
    assert recurrent_ops(tmp_path / "model.onnx") == ["RNN"]
    for field in ("doc_string", "producer_name", "model_version"):
        assert getattr(after, field) == getattr(before, field)
    for field in ("input", "output", "name", "doc_string"):
        assert getattr(after.graph, field) == getattr(before.graph, field)
    assert before.metadata_props[0] in after.metadata_props


@slow
def test_the_input_is_never_overwritten(old, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = old.read_bytes()
    assert cli("convert", old, "-o", old).exit_code == 2
    assert onnx_rnn.convert("old.onnx").path.name == "old.onnx.onnx"
    assert onnx_rnn.convert("old.onnx", "new/").path.as_posix() == "new/old.onnx"
    assert old.read_bytes() == before


@slow
@pytest.mark.parametrize("name", ["pytorch_fixed_length", "pytorch_lstm_loop"])
def test_chunks_give_what_pytorch_computed_for_the_whole(name, tmp_path):
    converted = convert_streaming(FILES / name / "model.onnx", tmp_path)
    with np.load(FILES / name / "samples" / "0.npz") as sample:
        assert_close(np.concatenate(in_chunks(converted.path, sample["in/x"]), axis=1), sample["out/y"])


@slow
@pytest.mark.parametrize("name", ["pytorch_opset_9", "pytorch_dynamo", "tf2onnx_gru_loops"])
def test_a_last_step_streams(name, tmp_path):
    converted = convert_streaming(FILES / name / "model.onnx", tmp_path)
    with np.load(FILES / name / "samples" / ("2.npz" if "tf2onnx" in name else "0.npz")) as sample:
        assert_close(in_chunks(converted.path, sample["in/x"])[-1], sample["out/y"])


@slow
def test_time_is_found_where_the_node_reads_it(old, tmp_path):
    converted = convert_streaming(old, tmp_path)
    assert converted.inputs[0].shape == ("time", "batch", 3)
    stream, x = onnx_rnn.Stream(converted.path), values(6, 2, 3)
    assert_close(np.concatenate([stream(part)["scores"] for part in np.split(x, [1, 4])]), run_onnx(old, x)[0])
    with pytest.raises(onnx_rnn.RefusedError, match="already written for streaming"):
        onnx_rnn.convert(converted.path, tmp_path / "again.onnx", streaming=True)


@slow
def test_a_target_gets_the_form_that_it_needs(tmp_path):
    pytest.importorskip("openvino")
    converted = convert(FILES / "tf2onnx_masked_bilstm_loops" / "model.onnx", tmp_path, targets=["openvino"])
    assert [run.ran for run in converted.report.providers if run.name == "openvino"] == [True]
    assert "Loop" not in converted.recurrent_ops


@slow
def test_inspect_weights_and_compare_look_into_the_loops(old, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = onnx_rnn.inspect(old)
    assert [(layer.origin, layer.units, layer.becomes) for layer in found.layers] == [("Loop", 4, "RNN")]
    assert run_line(found.command).exit_code == 0
    stored = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in onnx.load(old).graph.initializer}
    (layer,) = onnx_rnn.weights(old, layout="keras").layers
    assert_all_close(list(layer.arrays.values()), [stored[name] for name in "wrb"], atol=0)
    assert onnx_rnn.compare(old, "old.onnx.onnx").same
    other = by_hand(tmp_path / "b.onnx", loop(step=STEP.replace("Tanh", "Softsign")), "float[T, B, 4] y")
    contrast = onnx_rnn.compare(by_hand(tmp_path / "a.onnx", loop()), other)
    assert contrast.verdict == "different"
    assert [difference.what for difference in contrast.pairs[0].differences] == ["activations"]
    assert cli("rewrite", old, "-o", "model.keras").exit_code == 2


@slow
def test_inputs_outputs_and_shape_apply(old, tmp_path):
    converted = convert(old, tmp_path, outputs=["y"], shape={"x": [5, 1, SIZES["w"][0]]})
    assert (converted.outputs, converted.inputs[0].shape, converted.recurrent_ops) == (["y"], (5, 1, 3), ["RNN"])
    assert "MatMul" not in converted.ops


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"outputs": ["score"]}, "Did you mean 'scores'"),
        ({"shape": {"x": [5, 3]}}, "it has 3"),
        ({"signature": "serving_default"}, "--signature does not apply"),
    ],
)
def test_an_option_that_cannot_apply_is_refused(options, words, old, tmp_path):
    with pytest.raises(onnx_rnn.RefusedError, match=words):
        convert(old, tmp_path, **options)


def _cut_short(path):
    path.write_bytes(path.read_bytes()[:200])


def _oversized(path):
    with path.open("r+b") as file:
        file.truncate(3 << 30)


def _without_a_weight(path):
    edit_model(path, lambda model: model.graph.initializer.pop(0))


def _with_a_custom_op(path):
    edit_model(path, lambda model: setattr(model.graph.node[-1], "op_type", "MyHead"))


def _without_a_result(path):
    edit_model(path, lambda model: model.graph.node[0].output.pop())


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (_without_a_result, "has no output"),
        (_cut_short, "truncated"),
        (_oversized, "2 GB"),
        (_without_a_weight, "damaged"),
        (_with_a_custom_op, "MyHead"),
    ],
)
def test_a_damaged_file_is_refused_and_nothing_is_written(damage, words, old, tmp_path):
    damage(old)
    with pytest.raises(onnx_rnn.RefusedError, match=words):
        convert(old, tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["old.onnx"]


@slow
def test_batch_repairs_other_converters_files_and_lists_its_own(old, tmp_path):
    shutil.copy(KERAS1_GRU, tmp_path / "old.h5")
    (tmp_path / "cut.onnx").write_bytes(old.read_bytes()[:200])
    first = onnx_rnn.batch(tmp_path, tmp_path, workers=1)
    outputs = {model.name: model.output for model in first.models}
    assert outputs == {"cut.onnx": None, "old.h5": "old.h5.onnx", "old.onnx": "old.onnx.onnx"}
    before = models_in(tmp_path)
    assert statuses(onnx_rnn.batch(tmp_path, tmp_path, workers=1)) == {
        "cut.onnx": "refused",
        **dict.fromkeys(["old.h5", "old.onnx"], "unchanged"),
        **dict.fromkeys(["old.h5.onnx", "old.onnx.onnx"], "ignored"),
    }
    assert models_in(tmp_path) == before
    assert recurrent_ops(old) == ["Loop"]


def models_in(folder):
    return {path.name: path.read_bytes() for path in folder.glob("*.onnx")}


@slow
def test_a_translator_is_split_for_decoding(tmp_path):
    source, target = (keras.Input((None, size), name=name) for name, size in (("source", 3), ("target", 5)))
    steps = keras.layers.GRU(4, return_sequences=True)(target, initial_state=keras.layers.GRU(4)(source))
    model = randomized(keras.Model([source, target], keras.layers.Dense(5, activation="softmax")(steps)), scale=1.5)
    converted, x = convert(by_tf2onnx(model, tmp_path / "old.onnx"), tmp_path, decoder="target"), values(2, 6, 3)
    tokens = np.array(onnx_rnn.Decoder(converted.path).decode(x, start=1, steps=4))
    fed = np.eye(5, dtype=np.float32)[np.hstack([np.ones((2, 1), int), tokens[:, :-1]])]
    assert model.predict_on_batch([x, fed]).argmax(-1).tolist() == tokens.tolist()


_WEIGHTS = (
    "first = Constant <value_ints = [0]> () rows_of_w = Transpose (w) "
    "W = Unsqueeze (rows_of_w, first) R = Unsqueeze (r, first)"
)
_NODE = '{before} all, last = RNN <hidden_size = 4> ({x}, W, R, "", {lengths})'
_UP_TO_LENGTH = (
    f"{STEP.replace('next =', 'new =')} axis = Constant <value_ints = [1]> () number = Cast <to = 6> (t) "
    "flags = Less (number, n) real = Unsqueeze (flags, axis) next = Where (real, new, h)"
)


def with_a_node(folder, inputs, before="", x="x", lengths='""'):
    nodes = _NODE.format(before=f"{_WEIGHTS} {before}", x=x, lengths=lengths)
    return by_hand(folder / "old.onnx", nodes, "float[1, B, 4] last", inputs)


@slow
def test_a_freed_length_does_not_limit_the_rows_of_a_longer_chunk(tmp_path):
    nodes, last = loop(step=_UP_TO_LENGTH), "float[B, 4] last"
    fixed, free = (by_hand(tmp_path / f"of_{t}.onnx", nodes, last, f"float[{t}, B, 3] x, int32[B] n") for t in (5, "T"))
    feed = values(9, 2, 3), np.int32([9, 7])
    result = run_onnx(convert_streaming(fixed, tmp_path).path, *feed, np.zeros((1, 2, 4), np.float32))
    assert_close(result[0], run_onnx(free, *feed)[0])


@slow
def test_lengths_that_are_all_the_fixed_one_stream(tmp_path):
    before = "five = Constant <value = int32 {5}> () n = Expand (five, rows)"
    source, x = with_a_node(tmp_path, "float[5, B, 3] x", before, lengths="n"), values(5, 2, 3)
    stream = onnx_rnn.Stream(convert_streaming(source, tmp_path).path)
    assert_close([stream(part)["last"] for part in np.split(x, [2])][-1], run_onnx(source, x)[0])


@slow
def test_a_limit_on_lengths_that_no_probe_reaches_does_not_stream(tmp_path):
    before = "most = Constant <value = int32 {500}> () cut = Min (n, most)"
    with pytest.raises(onnx_rnn.RefusedError, match="lengths that are built in, or limited"):
        convert_streaming(with_a_node(tmp_path, "float[T, B, 3] x, int32[B] n", before, lengths="cut"), tmp_path)


@slow
def test_equal_sizes_never_make_the_rows_stream(tmp_path):
    converted = convert_streaming(with_a_node(tmp_path, "float[3, 3, 3] x", "z = Tanh (x)", "z"), tmp_path)
    assert converted.inputs[0].shape == ("time", 3, 3)
    hidden = with_a_node(
        tmp_path, "float[3, 3, 3] x", "s = Constant <value_ints = [3, -1, 3]> () z = Reshape (x, s)", "z"
    )
    with pytest.raises(onnx_rnn.RefusedError, match="--shape NAME=time,batch"):
        convert_streaming(hidden, tmp_path)


@slow
def test_an_input_with_a_stored_value_is_kept_on_request(tmp_path):
    nodes = f"given = Expand (start, of_state) {loop(start='given')}"
    source = by_hand(tmp_path / "old.onnx", nodes, inputs="float[1, 4] start, float[T, B, 3] x")
    assert "name it with --inputs" in said(convert(source, tmp_path))
    assert [spec.name for spec in convert(source, tmp_path, inputs=["start"]).inputs] == ["start", "x"]


@pytest.mark.parametrize(
    ("nodes", "outputs", "inputs", "words"),
    [
        ("", "float[T, B, 4] y", "float[2000000000, B, 3] x", "too many to run"),
        ("list = SplitToSequence (y)", "seq(float[1, B, 4]) list", "float[T, B, 3] x", "'list' .* is no tensor"),
    ],
)
def test_an_interface_that_no_probe_can_hold_is_refused(nodes, outputs, inputs, words, tmp_path):
    with pytest.raises(onnx_rnn.RefusedError, match=words):
        convert(by_hand(tmp_path / "old.onnx", f"{loop()} {nodes}", outputs, inputs), tmp_path)


@slow
def test_a_probe_that_aborts_the_runtime_costs_only_that_probe(tmp_path):
    nodes = """
        first = Constant <value_ints = [1]> () end = Constant <value_ints = [1000000]> () rest = Slice (x, first, end)
        axis = Constant <value_ints = [0]> () rows_of_w = Transpose (w)
        all_w = Concat <axis = 0> (rows_of_w, rows_of_w, rows_of_w) all_r = Concat <axis = 0> (r, r, r)
        W = Unsqueeze (all_w, axis) R = Unsqueeze (all_r, axis) all, last = GRU <hidden_size = 4> (rest, W, R)
    """
    converted = convert(by_hand(tmp_path / "old.onnx", nodes, "float[1, B, 4] last"), tmp_path)
    probes = [result.probe for result in converted.report.results]
    assert "one step" not in probes
    assert "outliers" in probes


_ENDLESS = """
    first = ReduceSum <keepdims = 0> (x) both = Add (first, b)
    last = Loop ("", yes, both) <body = step (int64 t, bool on, float[4] u) => (bool again, float[4] v) {
        again = Identity (on) v = Sin (u)
    }>
"""


@slow
def test_an_original_that_never_ends_is_stopped_at_the_timeout(tmp_path):
    source = by_hand(tmp_path / "old.onnx", _ENDLESS, "float[4] last")
    with pytest.raises(onnx_rnn.UnverifiedError, match="no answer in 5 s"):
        convert(source, tmp_path, timeout=5)


@slow
def test_the_last_step_is_counted_among_those_that_a_stride_leaves(tmp_path):
    before = (
        "wide = Transpose <perm = [1, 2, 0]> (x) pooled = MaxPool <kernel_shape = [2], strides = [2]> (wide) "
        "z = Transpose <perm = [2, 0, 1]> (pooled)"
    )
    node = _NODE.format(before=f"{_WEIGHTS} {before}", x="z", lengths='""')
    nodes = f"{node} soft = Softsign (all) fourth = Constant <value_int = 3> () y = Gather (soft, fourth)"
    source, x = by_hand(tmp_path / "old.onnx", nodes, "float[1, B, 4] y", "float[8, B, 3] x"), values(8, 2, 3)
    stream = onnx_rnn.Stream(convert_streaming(source, tmp_path).path)
    assert_close([stream(part)["y"] for part in np.split(x, [2])][-1], run_onnx(source, x)[0])
