"""Each form of the ops that run a whole layer. The files are built op by op, since the converter writes only one."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from onnx_rnn.gate.reference import load_reference
from tests.helpers.arrays import assert_all_close
from tests.helpers.conversion import convert
from tests.helpers.tflite import RELU, TANH, Builder, assert_converts_tflite, calls_to, fused_lstm, normal

X = normal(2, 7, 5)
slow = pytest.mark.slow


def notes_of(converted):
    return " ".join(note.text for note in converted.notes)


def test_each_call_starts_from_zeros_and_says_so(tmp_path):
    path = fused_lstm(tmp_path, cellClip=10)
    converted, call = assert_converts_tflite(path, X), calls_to(path)
    assert np.abs(call(X)[0] - call(X)[0]).max() > 0.05
    assert converted.recurrent_ops == ["LSTM"]
    assert converted.report.evidence == "cpu-original"
    assert "starts each call from zeros" in notes_of(converted)
    assert "clip" not in notes_of(converted)  # seven steps cannot reach 10


@slow
@pytest.mark.parametrize(
    ("keywords", "op"),
    [
        ({"timeMajor": True}, "LSTM"),
        ({"form": {"coupled": True, "peepholes": True}}, "LSTM"),
        ({"form": {"peepholes": True}, "fusedActivationFunction": RELU}, "LSTM"),
        ({"form": {"peepholes": True}, "cellClip": 0.3}, "Scan"),
        ({"form": {"projection": 3}, "projClip": 0.4, "cellClip": 0.5}, "Scan"),
        ({"form": {"peepholes": True}, "norm": True}, "Scan"),
    ],
)
def test_forms_of_an_lstm(tmp_path, keywords, op):
    converted = assert_converts_tflite(fused_lstm(tmp_path, **keywords), X)
    assert [layer.op_type for layer in converted.layers] == [op]
    assert len(converted.reasons) == (op != "LSTM")


@slow
@pytest.mark.parametrize("merged", [False, True])
def test_bidirectional_lstm(tmp_path, merged):
    """Merged outputs are time-major here. With batch-first ones, LiteRT's own results can vary from run to run."""
    builder = Builder(*X.shape)
    weights = [*builder.lstm_weights(5, 4), *builder.lstm_weights(5, 4)]
    inputs = [0, *weights, *(builder.state(X.shape[merged], 4) for _ in range(4)), *[-1] * 9]
    outputs = [builder.tensor([2, 7, size]) for size in ([8] if merged else [4, 4])]
    settings = {"fusedActivationFunction": TANH, "mergeOutputs": merged, "timeMajor": merged, "cellClip": 10}
    builder.op("BIDIRECTIONAL_SEQUENCE_LSTM", inputs, outputs, "BidirectionalSequenceLSTMOptions", **settings)
    assert assert_converts_tflite(builder.save(tmp_path, *outputs), X).recurrent_ops == ["LSTM"]


@slow
def test_two_ops_between_reversals_share_a_node(tmp_path):
    """This is how the converter writes a Bidirectional layer."""
    builder = Builder(1, 7, 5)

    def reverse(x):
        time, shape = builder.constant(np.array([1], np.int32)), builder.graph.tensors[x].shape
        return builder.op("REVERSE_V2", [x, time], [builder.tensor(shape)])[0]

    halves = [builder.lstm(0, 4), reverse(builder.lstm(reverse(0), 4))]
    y = builder.op("CONCATENATION", halves, [builder.tensor([1, 7, 8])], "ConcatenationOptions", axis=2)
    converted = assert_converts_tflite(builder.save(tmp_path, *y), X[:1])
    assert converted.recurrent_ops == ["LSTM"]
    assert "Slice" not in converted.ops


@slow
@pytest.mark.parametrize("time_major", [False, True])
def test_simple_cells_in_one_direction_and_in_both(tmp_path, time_major):
    builder, batch = Builder(*X.shape), X.shape[time_major]

    def cell(size, width):
        return [*(builder.weights(width, *rest) for rest in ([size], [width], [])), builder.state(batch, width)]

    y, z, settings = builder.tensor([2, 7, 4]), builder.tensor([2, 7, 6]), {"timeMajor": time_major}
    settings["fusedActivationFunction"] = RELU
    builder.op("UNIDIRECTIONAL_SEQUENCE_RNN", [0, *cell(5, 4)], [y], "SequenceRNNOptions", **settings)
    settings |= {"fusedActivationFunction": TANH, "mergeOutputs": True}
    inputs = [y, *cell(4, 3), *cell(4, 3), -1, -1, -1]
    builder.op("BIDIRECTIONAL_SEQUENCE_RNN", inputs, [z], "BidirectionalSequenceRNNOptions", **settings)
    assert assert_converts_tflite(builder.save(tmp_path, z), X).recurrent_ops == ["RNN", "RNN"]


def counter(folder, steps, gain):
    """An LSTM whose cell state follows the sum of `tanh(gain * x)` over the steps, and shows it while that is small."""
    builder = Builder(1, steps, 1)
    y = builder.lstm(0, 2, name="y", cellClip=10)
    inputs = builder.graph.operators[0].inputs
    inputs[1:9] = [builder.weights(2, 1, scale=0.01 * gain) for _ in range(4)] + [
        builder.weights(2, 2, scale=0.1) for _ in range(4)
    ]
    inputs[3] = builder.weights(2, 1, shift=gain, scale=0.1 * gain)
    inputs[12:16] = [builder.weights(2, shift=shift, scale=0.02) for shift in (3, 5, 0, 1)]
    return builder.save(folder, y)


def up_and_down(steps, size):
    return np.where(np.arange(steps) < steps // 2, size, -size).astype(np.float32).reshape(1, -1, 1)


@slow
def test_a_clip_that_changes_a_result_is_kept(tmp_path):
    converted = assert_converts_tflite(counter(tmp_path, 200, gain=2), up_and_down(200, 3))
    assert converted.reasons == ["ONNX's LSTM cannot clip the cell state"]
    assert "does not" not in notes_of(converted)


@slow
def test_a_clip_that_no_probe_feels_is_dropped_unless_the_data_does(tmp_path):
    path, x = counter(tmp_path, 40, gain=1e-3), up_and_down(40, 3e3)
    without = assert_converts_tflite(path, normal(1, 40, 1))
    assert without.recurrent_ops == ["LSTM"]
    assert [note.kind for note in without.notes if "clips the cell state" in note.text] == ["precondition"]
    assert np.abs(without.run(x)[0] - calls_to(path)(x)[0]).max() > 0.5  # the state does pass 10
    assert assert_converts_tflite(path, x, data={"x": x}).layers[0].op_type == "Scan"


@slow
def test_a_clip_is_kept_if_one_step_can_pass_it(tmp_path):
    path = fused_lstm(tmp_path, cellClip=1e4, fusedActivationFunction=RELU)
    converted = assert_converts_tflite(path, X)
    assert converted.layers[0].op_type == "Scan"
    assert converted.run(X * 1e6)[0].max() == calls_to(path)(X * 1e6)[0].max() == 1e4


@slow
def test_a_clip_is_kept_if_the_cell_state_is_an_input(tmp_path):
    builder = Builder(*X.shape)
    state = builder.tensor((2, 4), "c0", isVariable=True)
    y = builder.lstm(0, 4, cellClip=10.0)
    builder.graph.inputs.append(state)
    builder.graph.operators[-1].inputs[19] = state
    assert convert(builder.save(tmp_path, y), tmp_path).layers[0].op_type == "Scan"


def assert_streams_like_litert(converted, path, chunks):
    call = calls_to(path)
    states = [np.zeros(spec.shape, np.float32) for spec in converted.inputs[1:]]
    assert states
    for chunk in chunks:
        y, *states = converted.run(chunk, *states)
        assert_all_close([y], call(chunk))


@slow
@pytest.mark.parametrize("steps", [1, 6])
def test_streaming_carries_the_state_as_litert_does(tmp_path, steps):
    builder = Builder(1, steps, 5)
    path = builder.save(tmp_path, builder.lstm(builder.lstm(0, 4), 3, cellClip=10))
    converted = convert(path, tmp_path, streaming=True)
    assert converted.recurrent_ops == ["LSTM", "LSTM"]
    assert converted.inputs[0].shape == (1, "time", 5)
    assert any("in chunks" in result.probe for result in converted.report.results)
    assert_streams_like_litert(converted, path, normal(5, 1, steps, 5))


@slow
def test_a_stream_keeps_a_clip_that_one_call_cannot_reach(tmp_path):
    path = counter(tmp_path, 4, gain=2)
    converted = convert(path, tmp_path, streaming=True)
    assert converted.layers[0].op_type == "Scan"
    assert_streams_like_litert(converted, path, np.split(up_and_down(60, 3), 15, axis=1))


@slow
def test_a_stream_may_have_any_batch(tmp_path):
    path = fused_lstm(tmp_path)
    converted = convert(path, tmp_path, streaming=True, shape={"x": ["batch", "time", 5]})
    assert [spec.shape for spec in converted.inputs[:2]] == [("batch", "time", 5), (1, "batch", 4)]
    call, states = calls_to(path), np.zeros((2, 1, 1, 4), np.float32)
    expected = np.concatenate([call(x)[0] for x in (X, -X)], 1)
    assert_all_close(converted.run(np.concatenate([X, -X], 1)[:1], *states)[:1], [expected[:1]])


@slow
def test_a_free_batch_that_litert_cannot_run_is_verified_row_by_row(tmp_path):
    builder = Builder(1, 7, 5)
    builder.graph.tensors[0].shapeSignature = [-1, 7, 5]
    converted = assert_converts_tflite(builder.save(tmp_path, builder.lstm(0, 4)), X[:1])
    assert converted.inputs[0].shape == ("batch", 7, 5)
    assert {len(probe.inputs["x"]) for probe in load_reference(converted.reference_path).probes} >= {1, 3, 6}


@slow
def test_the_batch_can_be_freed(tmp_path):
    path, x = fused_lstm(tmp_path), normal(6, 7, 5)
    converted = convert(path, tmp_path, shape={"x": ["batch", 7, 5]})
    converted.assert_gives(np.concatenate([calls_to(path)(rows)[0] for rows in np.split(x, 3)]), x)


@slow
@pytest.mark.parametrize("label", ["INT8", "UINT8"])
def test_quantized_weights_are_signed_whatever_their_label(tmp_path, label):
    """The oracle is a second file, which holds the same weights as floats."""
    paths = {}
    for kind in ("floats", "bytes"):
        builder = Builder(*X.shape)
        y = builder.lstm(0, 4)
        for position in range(1, 9):
            stored = np.round(40 * normal(4, 5 if position < 5 else 4, seed=position)).clip(-127, 127).astype(np.int8)
            scaling = schema.QuantizationParametersT(scale=[0.01], zeroPoint=[0])
            builder.graph.operators[0].inputs[position] = (
                builder.constant(stored * np.float32(0.01))
                if kind == "floats"
                else builder.constant(stored, quantization=scaling, type=getattr(schema.TensorType, label))
            )
        (tmp_path / kind).mkdir()
        paths[kind] = builder.save(tmp_path / kind, y)
    converted = convert(paths["bytes"], tmp_path)
    converted.assert_gives(calls_to(paths["floats"])(X), X)
    assert converted.report.evidence == "cpu-rewritten"
    assert 1e-4 < np.abs(converted.run(X)[0] - calls_to(paths["bytes"])(X)[0]).max() < 0.05
    assert "away from the file as it is" in notes_of(converted)
