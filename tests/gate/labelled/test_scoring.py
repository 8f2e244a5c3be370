"""Metrics on labelled data, against NumPy on the same weights."""

import tracemalloc

import numpy as np
import onnx
import pytest

from onnx_rnn import RefusedError, convert
from onnx_rnn.core.inputs import InputSpec
from onnx_rnn.core.notes import Notes
from onnx_rnn.gate.labelled.reading import open_labelled
from onnx_rnn.gate.labelled.scoring import Scorer
from onnx_rnn.gate.probes.data import load_data
from onnx_rnn.onnx_file.file import OnnxFile
from onnx_rnn.onnx_file.runtimes.runtime import Runtime
from tests.helpers.scored import FLOAT, INT, features, linear, node, save_graph, save_labelled, weights
from tests.helpers.streams import centred_denoiser

W, NEAR, X = weights(0), weights(0) + 0.4 * weights(1), features(150)
CLASSES = (X @ NEAR).argmax(-1)
ACCURACY = np.mean((X @ W).argmax(-1) == CLASSES)


def score(model, data, new=None, notes=None):
    file, runtime = OnnxFile(model), Runtime()
    with open_labelled(data, file) as labelled:
        scorer = Scorer(file, labelled, runtime, Notes() if notes is None else notes)
        return scorer.compare(runtime.load(OnnxFile(new)), 0.01) if new else scorer.score()


def values(model, inputs, **labels):
    return [one.value for one in score(model, save_labelled(model.with_name("l.npz"), inputs, **labels))]


@pytest.mark.parametrize("lead", ["batch", 1, 7])
@pytest.mark.parametrize(
    "labels", [CLASSES, CLASSES[:, None] * 1.0, np.eye(3)[CLASSES], np.eye(3, dtype=bool)[CLASSES]]
)
def test_class_ids_and_one_hot_labels_in_any_batch(tmp_path, lead, labels):
    assert 0.5 < ACCURACY < 0.95
    assert values(linear(tmp_path / "m.onnx", W, [lead], "Softmax"), np.asfortranarray(X), y=labels) == [ACCURACY]


@pytest.mark.parametrize("head", ["Sigmoid", "Identity"])
@pytest.mark.parametrize("width", [1, 3])
def test_yes_or_no_from_probabilities_and_from_logits(tmp_path, head, width):
    labels = (X @ NEAR)[:, :width] > 0
    expected = np.mean((labels == ((X @ W)[:, :width] > 0)).all(-1))
    assert values(linear(tmp_path / "m.onnx", W[:, :width], head=head), X, y=labels.squeeze()) == [expected]


def test_numbers(tmp_path):
    error = X @ W - X @ NEAR
    found = values(linear(tmp_path / "m.onnx", W), X, y=X @ NEAR)
    assert found == pytest.approx([np.abs(error).mean(), (error**2).mean()], rel=1e-5)


def tagger(path, steps="time"):
    """Scores for each token. It tells id 0 from the others, as a mask does."""
    nodes = [
        node("Gather", ["table", "ids"], ["y"]),
        node("Equal", ["ids", "zero"], ["is_padding"]),
        node("ArgMax", ["y"], ["best"], axis=-1, keepdims=0),
        node("LabelEncoder", ["best"], ["tag"], domain="ai.onnx.ml", keys_int64s=[0, 1, 2], values_strings=[*"abc"]),
    ]
    rows = ["batch", steps]
    outputs = {"y": (FLOAT, [*rows, 3]), "best": (INT, rows), "tag": (onnx.TensorProto.STRING, rows)}
    return save_graph(path, nodes, {"ids": (INT, rows)}, outputs, table=W, zero=np.int64(0))


@pytest.mark.parametrize("steps", ["time", 6])
@pytest.mark.parametrize("padding", ["in the input", -1, -100])
def test_padded_steps_are_left_out_of_every_kind_of_output(tmp_path, steps, padding):
    random = np.random.default_rng(0)
    ids, tags = random.integers(1, 5, (70, 6)), random.integers(0, 3, (70, 6))
    real = np.arange(6) < random.integers(0, 7, (70, 1))
    expected, model = np.mean((W[ids].argmax(-1) == tags)[real]), tagger(tmp_path / "m.onnx", steps)
    if padding == "in the input":
        labels = {"y": tags * real, "best": tags, "tag": np.array([*"abc"])[tags]}
        assert values(model, {"ids": ids * real}, **labels) == [expected] * 3
    else:
        marked = np.where(real, tags, padding)
        assert values(model, {"ids": ids}, y=marked, best=marked) == [expected] * 2
        assert values(model, {"ids": ids}, y=np.eye(3)[tags] * real[..., None]) == [expected]


def test_a_class_of_minus_one_is_no_padding_if_the_model_gives_it(tmp_path):
    nodes = [node("MatMul", ["x", "w"], ["z"]), node("Sign", ["z"], ["s"]), node("Cast", ["s"], ["y"], to=INT)]
    ends = {"x": (FLOAT, ["batch", 5])}, {"y": (INT, ["batch", 1])}
    model, labels = save_graph(tmp_path / "m.onnx", nodes, *ends, w=W[:, :1]), np.sign(X @ NEAR[:, :1])
    assert values(model, X, y=labels) == [np.mean(np.sign(X @ W[:, :1]) == labels)]


def test_steps_of_minus_one_zero_and_one_are_numbers_unless_they_can_be_padding(tmp_path):
    x, model = features(70, 6), linear(tmp_path / "m.onnx", W[:, :1], ["batch", "time"])
    y = x @ W[:, :1]
    directions = np.clip(np.round(y), -1, 1)
    assert values(model, x, y=directions)[0] == pytest.approx(np.abs(y - directions).mean())
    padded = np.where(np.arange(6)[:, None] < 4, x @ NEAR[:, :1] > 0, -1)
    assert values(model, x, y=padded) == [np.mean(((y > 0) == padded)[:, :4])]


@pytest.mark.parametrize("head", ["Sigmoid", "Identity", "Softmax", "LogSoftmax"])
def test_a_false_alarm_counts_at_a_step_without_any_event(tmp_path, head):
    x = features(70, 6)
    labels = np.eye(3)[(x @ NEAR).argmax(-1)] * (x @ NEAR > 1)
    expected = np.mean(((x @ W > 0) == labels).all(-1))
    if "Softmax" in head:  # it cannot say "none", so those steps are padding
        expected = np.mean(((x @ W).argmax(-1) == labels.argmax(-1))[labels.any(-1)])
    assert values(linear(tmp_path / "m.onnx", W, ["batch", "time"], head), x, y=labels) == [expected]


def test_a_linear_output_that_was_fitted_to_zero_and_one_is_no_logit(tmp_path):
    x, labels = np.c_[X[:, :4], np.ones(150, np.float32)], X[:, :1] > 0
    w = np.linalg.lstsq(x, labels.astype(np.float32))[0]
    assert (x @ w).min() < -0.1
    assert values(linear(tmp_path / "m.onnx", w), x, y=labels) == [np.mean((x @ w > 0.5) == labels)]


def test_a_lost_softmax_and_a_limit_that_a_fixed_answer_meets_get_warnings(tmp_path):
    old, new = linear(tmp_path / "old.onnx", W, head="Softmax"), linear(tmp_path / "new.onnx", W)
    score(old, save_labelled(tmp_path / "l.npz", X, y=CLASSES), new, notes := Notes())
    assert ["Only the new model" in note.text for note in notes if note.kind == "warning"] == [True]
    rare = X[np.argsort((X @ W).argmax(-1) != 0)[[0] * 199 + [-1]]]
    score(old, save_labelled(tmp_path / "l.npz", rare, y=(rare @ W).argmax(-1)), old, notes := Notes())
    assert ["fixed answer for 'y' would pass" in note.text for note in notes if note.kind == "warning"] == [True]


def test_masked_steps_in_the_middle_of_a_row_get_one_warning(tmp_path):
    ids = np.tile([1, 0, 2, 0], (70, 1))
    data = save_labelled(tmp_path / "l.npz", {"ids": ids}, y=W[ids].argmax(-1))
    score(tagger(tmp_path / "m.onnx"), data, notes=(notes := Notes()))
    assert sum("middle of rows" in note.text for note in notes) == 1


def test_lengths_a_time_major_input_and_a_streams_state(tmp_path):
    w, r = weights(0, 3, 5)[None], weights(1, 3, 3)[None] / 3
    nodes = [node("RNN", ["x", "w", "r", "", "n", "h_in"], ["all", "h_out"], hidden_size=3)]
    nodes.append(node("Squeeze", ["all", "one"], ["y"]))
    state = FLOAT, [1, "batch", 3]
    inputs = {"x": (FLOAT, ["time", "batch", 5]), "n": (onnx.TensorProto.INT32, ["batch"]), "h_in": state}
    outputs = {"y": (FLOAT, ["time", "batch", 3]), "h_out": state}
    model = save_graph(tmp_path / "m.onnx", nodes, inputs, outputs, w=w, r=r, one=[1])
    x, lengths, states = features(4, 70), np.arange(70) % 4 + 1, [np.zeros((70, 3))]
    for step in x:
        states.append(np.tanh(step @ w[0].T + states[-1] @ r[0].T))
    real = np.arange(4)[:, None] < lengths
    errors = np.abs(np.stack(states[1:]) - 0.3)[real]
    labels = np.where(real[..., None], np.full(3, 0.3), np.nan)
    found = values(model, {"x": x, "n": lengths}, y=labels)
    assert found == pytest.approx([errors.mean(), (errors**2).mean()], rel=1e-5)


@pytest.mark.slow
def test_a_delayed_stream_scores_as_its_whole_model_does(tmp_path):
    model = centred_denoiser()
    x = np.random.default_rng(0).normal(0, 0.1, (70, 4000)).astype(np.float32)
    expected = np.asarray(model(x))
    stream = convert(model, tmp_path / "m.onnx", streaming=True)
    labels = expected + 0.25 * np.sign(np.arange(expected.size).reshape(expected.shape) % 3 - 0.5)
    found = values(stream.path, {stream.inputs[0].name: x}, **{stream.outputs[0]: labels})
    assert found == pytest.approx([0.25, 0.0625], rel=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("takes_ids", [True, False])
def test_the_padding_of_a_converted_model_is_found(tmp_path, takes_ids):
    import keras

    layers, random = keras.layers, np.random.default_rng(0)
    real, tags = np.arange(6) >= random.integers(0, 6, (70, 1)), random.integers(0, 3, (70, 6))
    x = random.integers(1, 9, (70, 6)) * real if takes_ids else np.where(real[..., None], features(70, 6), -9)
    first = layers.Embedding(9, 4, mask_zero=True) if takes_ids else layers.Masking(-9)
    steps = keras.Input((None, *x.shape[2:]), dtype="int32" if takes_ids else "float32", name="x")
    model = keras.Model(steps, layers.Dense(3, "softmax", name="y")(layers.GRU(5, return_sequences=True)(first(steps))))
    expected = np.mean((np.asarray(model(x)).argmax(-1) == tags)[real])
    assert values(convert(model, tmp_path / "m.onnx").path, x, y=tags) == [expected]


def test_two_models_are_paired_and_the_margin_is_that_of_the_rows(tmp_path):
    x = features(2000)
    labels, old, new = ((x @ w).argmax(-1) for w in (NEAR, W + 0.3 * weights(1), W))
    models = linear(tmp_path / "old.onnx", W + 0.3 * weights(1)), linear(tmp_path / "new.onnx", W)
    (found,) = score(models[0], save_labelled(tmp_path / "l.npz", x, y=labels), models[1])
    lost = (old == labels) * 1.0 - (new == labels)
    expected = lost.mean(), np.mean(old != new), 1.96 * lost.std() / np.sqrt(2000)
    assert (found.drop, found.changed, found.margin) == pytest.approx(expected)
    assert found.is_worse and found.is_conclusive


@pytest.mark.parametrize("labels", [np.zeros(150), X @ NEAR, np.zeros((150, 3))])
def test_nan_is_never_a_right_answer(tmp_path, labels):
    old, new = linear(tmp_path / "old.onnx", W), linear(tmp_path / "new.onnx", W * np.nan)
    assert all(one.is_worse for one in score(old, save_labelled(tmp_path / "l.npz", X, y=labels), new))


def test_a_nan_on_too_few_rows_to_fail_gets_a_warning(tmp_path):
    x = np.abs(X)
    x[7] *= -1
    old, new = linear(tmp_path / "old.onnx", np.abs(W)), linear(tmp_path / "new.onnx", np.abs(W), head="Sqrt")
    data = save_labelled(tmp_path / "l.npz", x, y=(x @ np.abs(W)).argmax(-1))
    (found,) = score(old, data, new, notes := Notes())
    assert not found.is_worse and sum("NaN for 1 of the predictions" in note.text for note in notes) == 1


@pytest.mark.parametrize("labels", [(CLASSES + 1) % 3, -X @ W])
def test_labels_that_tell_nothing_get_a_warning(tmp_path, labels):
    model, notes = linear(tmp_path / "m.onnx", W), Notes()
    score(model, save_labelled(tmp_path / "l.npz", X, y=labels), model, notes)
    assert any("one fixed answer" in note.text for note in notes)


@pytest.mark.parametrize(
    ("labels", "words"),
    [
        ({"y": CLASSES + 1}, "is 3. Give a class id from 0 to 2"),
        ({"y": CLASSES - 1}, "is -1"),
        ({"y": CLASSES + 0.5}, "class id"),
        ({"y": np.where(np.arange(150) == 149, np.nan, CLASSES)}, "rows 129 to 150"),
        ({"y": np.full((150, 3), np.inf)}, "a finite number"),
        ({"y": CLASSES[1:]}, "a label for each row"),
        ({"y": np.zeros((150, 2))}, "have the shape"),
        ({"y": CLASSES.astype(str)}, "Give numbers"),
        ({"y": CLASSES.astype(object)}, "none of objects"),
        ({"y": CLASSES, "z": CLASSES}, "'label/z'"),
        ({}, "has no labels"),
    ],
)
def test_labels_that_cannot_be_used_are_refused(tmp_path, labels, words):
    with pytest.raises(RefusedError, match=words):
        values(linear(tmp_path / "m.onnx", W), X, **labels)


def test_a_softmax_needs_one_class_in_every_label(tmp_path):
    with pytest.raises(RefusedError, match="none or several"):
        values(linear(tmp_path / "m.onnx", W, head="Softmax"), X, y=np.eye(4, 3)[[*CLASSES[1:], 3]])


def table(separator=",", labels=CLASSES, title="label"):
    rows = [[*"abcde", title], *([*map(str, x), str(label)] for x, label in zip(X, labels, strict=True))]
    return "".join(f"{separator.join(row)}\n" for row in rows)


@pytest.mark.parametrize(
    "content",
    [
        table().encode(),
        table(title="label/y").encode("utf-8-sig"),
        ("Test set\n\n" + table(";", title="Label").replace(".", ",") + ";;;;;\nTotal;1;2;3;4;5").encode(),
        table("\t").replace("\n", "\r\n").encode("utf-16"),
        ("# " + table(" ")).encode(),
        "".join(f"{n - 1 if n else ''},{line},note\n" for n, line in enumerate(table().split())).encode()[:-5] + b"x",
    ],
    ids=["plain", "named", "spreadsheet", "utf-16", "savetxt", "pandas"],
)
def test_tables_as_people_save_them(tmp_path, content):
    (tmp_path / "l.csv").write_bytes(content)
    assert score(linear(tmp_path / "m.onnx", W), tmp_path / "l.csv")[0].value == ACCURACY


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (table(title="class"), "no column has the title label"),
        (table(title="label/z"), "title label/y"),
        (table(labels=["cat"] * 150), "line 2 has the label 'cat'"),
        (table(labels=[*CLASSES[1:], "cat"]), "line 151 has 'cat'"),
        (table(labels=[*CLASSES[1:], ""]), "line 151 has 5 values"),
        ("a,b,label\n1,2,0\n", "2 numbers in a row"),
        ("a,b,label\n", "no numbers"),
    ],
    ids=range(7),
)
def test_tables_that_cannot_be_used(tmp_path, text, words):
    (tmp_path / "l.csv").write_text(text)
    with pytest.raises(RefusedError, match=words):
        score(linear(tmp_path / "m.onnx", W), tmp_path / "l.csv")


def test_a_table_with_a_word_for_each_step(tmp_path):
    right, wrong = "abc"[W[1].argmax()], "abc"[W[2].argmin()]
    (tmp_path / "l.csv").write_text(f"a,b,label/tag,label/tag\n1,2,{right},{wrong}\n1,0,{right},-\n")
    assert score(tagger(tmp_path / "m.onnx"), tmp_path / "l.csv")[0].value == 2 / 3


def test_labels_in_data_are_never_passed_over_in_silence(tmp_path):
    specs = [InputSpec("x", "float32", ("batch", 5), batch_axis=0)]
    (tmp_path / "numbers.csv").write_text(table(labels=["1"] * 150))
    for data in (tmp_path / "numbers.csv", save_labelled(tmp_path / "l.npz", X, y=CLASSES)):
        with pytest.raises(RefusedError, match="--labelled"):
            load_data(data, specs)
    (tmp_path / "words.csv").write_text(table(labels=["cat"] * 150))
    for data in (tmp_path / "words.csv", {"x": X, "y": CLASSES}):
        assert load_data(data, specs, notes=(notes := Notes()))[0]["x"].shape == X.shape
        assert any(note.kind == "warning" and "--labelled" in note.text for note in notes)


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["npz", "csv"])
def test_memory_does_not_grow_with_the_rows(tmp_path, ending):
    model, peaks = linear(tmp_path / "m.onnx", W), []
    for copies in (100, 100, 400):  # the first run imports
        path = save_labelled(tmp_path / "l.npz", np.tile(X, (copies, 1)), y=np.tile(CLASSES, copies))
        (tmp_path / "l.csv").write_text(table() * copies)
        tracemalloc.start()
        assert score(model, path.with_suffix(f".{ending}"))[0].count == 150 * copies
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 500_000  # the further rows hold 1.3 MB as float32
