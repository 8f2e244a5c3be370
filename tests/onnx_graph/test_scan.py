"""The Scan writer honours a cell's activations and what a recurrence outputs at padded steps."""

import itertools

import numpy as np
import onnx_ir as ir
import onnxruntime
import pytest
from tf_keras import layers

from onnx_rnn.onnx_graph.naming import order_nodes, rename
from onnx_rnn.onnx_graph.scan import write_scan
from onnx_rnn.onnx_graph.sites import RECURRENCE, Site
from onnx_rnn.recurrence.value import Activation, Cell, Gate, Recurrence
from tests.helpers.arrays import assert_close, padded_sequences
from tests.helpers.conversion import assert_converts
from tests.helpers.keras_models import chain, predict
from tests.helpers.streams import convert_streaming, in_chunks

STEPS, FEATURES, WIDTH, PROJECTED, CLIP = 4, 2, 5, 3, 0.7
MASKS = np.array(list(itertools.product([False, True], repeat=STEPS))).T
BATCH = MASKS.shape[1]
FUNCTIONS = {
    Activation("Sigmoid"): lambda x: 1 / (1 + np.exp(-x)),
    Activation("Tanh"): np.tanh,
    Activation("Relu"): lambda x: x * (x > 0),
    Activation("Affine", 0.6, 0.1): lambda x: 0.6 * x + 0.1,
    Activation("LeakyRelu", 0.3): lambda x: np.maximum(x, 0.3 * x),
    Activation("ThresholdedRelu", 0.2): lambda x: x * (x > 0.2),
    Activation("ScaledTanh", 1.5, 0.7): lambda x: 1.5 * np.tanh(0.7 * x),
    Activation("HardSigmoid", 1 / 6, 0.4): lambda x: np.clip(x / 6 + 0.4, 0, 1),
    Activation("Elu", 0.8): lambda x: np.where(x > 0, x, 0.8 * (np.exp(x) - 1)),
    Activation("Softsign"): lambda x: x / (1 + abs(x)),
    Activation("Softplus"): lambda x: np.log(1 + np.exp(x)),
}
USUAL = (Activation("Sigmoid"), Activation("Tanh"), Activation("Tanh"))


def drawing(seed):
    random = np.random.default_rng(seed)
    return lambda *shape: random.uniform(-0.8, 0.8, shape).astype(np.float32)


def projected_cell(activations):
    draw = drawing(0)
    gates = {
        name: Gate(draw(FEATURES, WIDTH), draw(PROJECTED, WIDTH), draw(WIDTH), draw(WIDTH))
        for name in ("input", "forget", "candidate", "output")
    }
    return Cell("LSTM", gates, activations, projection=draw(WIDTH, PROJECTED), cell_clip=CLIP)


def row_by_row(recurrence, x, mask, first_h, first_c):
    cell = recurrence.cell
    of_gates, of_candidate, of_state = (FUNCTIONS[activation] for activation in cell.activations)
    y, last_h, last_c = np.zeros((STEPS, BATCH, PROJECTED)), first_h.copy(), first_c.copy()
    for row in range(BATCH):
        h, c = first_h[row], first_c[row]
        shown = h if recurrence.fill == "repeat_initial" else 0
        for time in range(STEPS)[:: -1 if recurrence.reverse else 1]:
            if mask[time, row]:
                i, f, g, o = (
                    x[time, row] @ gate.kernel + h @ gate.recurrent + gate.input_bias + gate.recurrent_bias
                    for gate in cell.gates.values()
                )
                c = np.clip(of_gates(f) * c + of_gates(i) * of_candidate(g), -CLIP, CLIP)
                shown = h = (of_gates(o) * of_state(c)) @ cell.projection
            elif recurrence.fill == "zeros":
                shown = 0
            y[time, row] = shown
        last_h[row], last_c[row] = h, c
    return y, last_h, last_c


def run_as_scan(recurrence, **arrays):
    feed = {name: array for name, array in arrays.items() if array is not None}
    inputs = {name: ir.val(name, ir.DataType.from_numpy(array.dtype), array.shape) for name, array in feed.items()}
    node = ir.node(RECURRENCE, [inputs.get(name) for name in arrays], num_outputs=3)
    node.meta["recurrence"] = recurrence
    graph = ir.Graph(list(inputs.values()), node.outputs, nodes=[node], opset_imports={"": 17}, name="model")
    write_scan(graph, Site(node))
    order_nodes(graph)
    rename(graph, feed, ["y", "last_h", "last_c"])
    assert [node.op_type for node in graph].count("Scan") == 1
    model = ir.serde.serialize_model(ir.Model(graph, ir_version=8))
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)


def check(recurrence, has_initial_state=True):
    draw, lengths = drawing(1), MASKS.sum(axis=0, dtype=np.int32)
    x, h, c = draw(STEPS, BATCH, FEATURES), draw(BATCH, PROJECTED), draw(BATCH, WIDTH)
    padding, mask = {
        "none": (None, np.ones_like(MASKS)),
        "mask": (MASKS, MASKS),
        "lengths": (lengths, np.arange(STEPS)[:, None] < lengths),
    }[recurrence.padding]
    state = {"h": h, "c": c} if has_initial_state else {"h": None, "c": None}
    expected = row_by_row(recurrence, x, mask, h * has_initial_state, c * has_initial_state)
    for actual, wanted in zip(run_as_scan(recurrence, x=x, padding=padding, **state), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("first", range(len(FUNCTIONS)))
def test_each_activation_is_used_in_each_place(first):
    activations = tuple(list(FUNCTIONS)[(first + place) % len(FUNCTIONS)] for place in range(3))
    check(Recurrence("layer", projected_cell(activations), "test"))


@pytest.mark.parametrize("has_initial_state", [False, True])
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("padding", ["mask", "lengths"])
@pytest.mark.parametrize("fill", ["zeros", "repeat", "repeat_initial"])
def test_padded_steps_are_filled_as_the_recurrence_says(fill, padding, reverse, has_initial_state):
    check(Recurrence("layer", projected_cell(USUAL), "test", reverse, padding, fill), has_initial_state)


SOFTPLUS_LAYERS = {
    "simple": lambda **settings: layers.SimpleRNN(4, **settings),
    "gru": lambda **settings: layers.GRU(4, **settings),
    "gru that resets before": lambda **settings: layers.GRU(4, reset_after=False, **settings),
    "both ways": lambda **settings: layers.Bidirectional(layers.GRU(4, **settings)),
}


@pytest.mark.parametrize("name", SOFTPLUS_LAYERS)
@pytest.mark.slow
def test_a_softplus_layer_becomes_a_scan_that_does_not_overflow(name, tmp_path):
    model = chain(layers.Masking(), SOFTPLUS_LAYERS[name](activation="softplus", return_sequences=True))
    converted = assert_converts(model, tmp_path, padded_sequences())
    assert set(converted.recurrent_ops) == {"Scan"} and "softplus" in converted.reasons[0]
    x = padded_sequences() * 300
    (expected,) = predict(model, x)
    assert expected.max() > 100
    np.testing.assert_allclose(converted.run(x)[0], expected, rtol=1e-3, atol=1e-3)


@pytest.mark.slow
def test_a_scan_with_one_state_streams(tmp_path):
    model, x = chain(layers.GRU(4, activation="softplus", return_sequences=True, name="gru")), padded_sequences()
    converted = convert_streaming(model, tmp_path)
    assert [value.name for value in converted.graph.input] == ["x", "gru_h_in"]
    assert_close(np.concatenate(in_chunks(converted.path, x), 1), predict(model, x)[0])
