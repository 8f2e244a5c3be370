"""The int8 GRU computes the GRU of the ONNX specification, up to its rounding."""

import itertools

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from onnx_rnn.edge.smaller.quantizing import in_forms, weighted_layers
from tests.helpers.onnx_files import open_session

STEPS, ROWS, FEATURES, UNITS = 7, 4, 6, 5
LENGTHS = np.array([7, 3, 0, 1], np.int32)
ROUNDING = 0.03
"""Weights of 7 bits and inputs of 8 move these states by about 0.01. A wrong equation moves them by 0.1 or more."""


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def gru_model(direction="forward", reset_after=1, given=("B",), outputs=("y", "h"), opset=17, **attributes):
    """A model of one GRU node, and all its arrays in float32. `given` are its optional inputs."""
    random, ways = np.random.default_rng(0), 1 + (direction == "bidirectional")
    shapes = {"W": (ways, 3 * UNITS, FEATURES), "R": (ways, 3 * UNITS, UNITS), "B": (ways, 6 * UNITS)}
    shapes |= {"x": (STEPS, ROWS, FEATURES), "start": (ways, ROWS, UNITS)}
    arrays = {name: random.normal(0, 0.45, shape).astype(np.float32) for name, shape in shapes.items()}
    inputs = ["x", "W", "R", *(name * (name in given) for name in ("B", "lengths", "start"))]
    arrays = {name: array for name, array in (arrays | {"lengths": LENGTHS}).items() if name in inputs}
    if "lengths" in given:
        arrays["x"][np.arange(STEPS)[:, None] >= LENGTHS] = -999
    attributes |= {"hidden_size": UNITS, "direction": direction, "linear_before_reset": reset_after}
    declared = {"x": ["time", "batch", FEATURES], "lengths": ["batch"], "start": [ways, "batch", UNITS]}
    declared |= {"y": ["time", ways, "batch", UNITS], "h": [ways, "batch", UNITS]}
    values = {
        name: helper.make_tensor_value_info(name, 6 if name == "lengths" else 1, s) for name, s in declared.items()
    }
    graph = helper.make_graph(
        [helper.make_node("GRU", inputs, outputs, "gru", **attributes)],
        "g",
        [values[name] for name in arrays if name in values],
        [values[name] for name in outputs if name],
        [numpy_helper.from_array(array, name) for name, array in arrays.items() if name not in values],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8), arrays


def in_float64(arrays, direction, reset_after, functions=((sigmoid, np.tanh),) * 2):
    """Row by row. As in ONNX Runtime, steps past a row's length give zeros, and so does the state of an empty row."""
    x, w, r = (arrays[name].astype(np.float64) for name in ("x", "W", "R"))
    y, final = np.zeros((STEPS, len(w), ROWS, UNITS)), np.zeros((len(w), ROWS, UNITS))
    for way, row in itertools.product(range(len(w)), range(ROWS)):
        (wz, wr, wh), (rz, rr, rh), (f, g) = np.split(w[way], 3), np.split(r[way], 3), functions[way]
        bz, br, bh, cz, cr, ch = np.split(arrays["B"][way], 6) if "B" in arrays else [0] * 6
        h = arrays["start"][way, row] if "start" in arrays else np.zeros(UNITS)
        times = range(arrays["lengths"][row] if "lengths" in arrays else STEPS)
        for t in reversed(times) if way or direction == "reverse" else times:
            z, reset = f(wz @ x[t, row] + rz @ h + bz + cz), f(wr @ x[t, row] + rr @ h + br + cr)
            inner = reset * (rh @ h + ch) if reset_after else rh @ (reset * h) + ch
            y[t, way, row] = final[way, row] = h = (1 - z) * g(wh @ x[t, row] + bh + inner) + z * h
    return {"y": y, "h": final}


def assert_computes(model, arrays, expected, form="int8 arithmetic"):
    """Returns the model in int8."""
    result = in_forms(model, {layer: form for layer in weighted_layers(model) if not layer.obstacle})
    onnx.checker.check_model(result, full_check=True)
    assert "GRU" not in {node.op_type for node in result.graph.node}
    session = open_session(result.SerializeToString())
    found = session.run(None, {item.name: arrays[item.name] for item in session.get_inputs()})
    for output, actual in zip(result.graph.output, found, strict=True):
        np.testing.assert_allclose(actual.astype(np.float64), expected[output.name], rtol=0, atol=ROUNDING, strict=True)
    return result


@pytest.mark.parametrize("given", [(), ("B", "start"), ("B", "lengths"), ("B", "lengths", "start")], ids=" ".join)
@pytest.mark.parametrize("reset_after", [0, 1])
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
def test_each_direction_and_reset_form(direction, reset_after, given):
    model, arrays = gru_model(direction, reset_after, given)
    expected = in_float64(arrays, direction, reset_after)
    assert np.abs(expected["y"] - in_float64(arrays, direction, not reset_after)["y"]).max() > 2 * ROUNDING
    assert_computes(model, arrays, expected, "int8 arithmetic, one scale")
    result = assert_computes(model, arrays, expected)
    bodies = [item.g for node in result.graph.node for item in node.attribute if item.name == "body"]
    products = [[node.op_type for node in graph.node].count("MatMulInteger") for graph in (result.graph, *bodies)]
    assert products == [len(arrays["W"]), *[2 - reset_after] * len(arrays["W"])]
    matrices = [tensor for graph in (result.graph, *bodies) for tensor in graph.initializer if len(tensor.dims) > 1]
    assert {tensor.data_type for tensor in matrices} == {onnx.TensorProto.INT8}


@pytest.mark.parametrize(("outputs", "opset"), [(["y"], 13), (["", "h"], 21)])
def test_only_one_output(outputs, opset):
    model, arrays = gru_model(outputs=outputs, opset=opset)
    assert_computes(model, arrays, in_float64(arrays, "forward", 1))


@pytest.mark.parametrize(
    ("name", "alpha", "beta", "function"),
    [
        ("Relu", [], [], lambda x: np.maximum(x, 0)),
        ("Affine", [0.4], [0.2], lambda x: 0.4 * x + 0.2),
        ("ScaledTanh", [0.7], [1.3], lambda x: 0.7 * np.tanh(1.3 * x)),
        ("LeakyRelu", [0.3], [], lambda x: np.maximum(x, 0.3 * x)),
        ("Elu", [0.6], [], lambda x: np.where(x > 0, x, 0.6 * np.expm1(x))),
        ("Softsign", [], [], lambda x: x / (1 + np.abs(x))),
    ],
)
def test_each_direction_has_its_own_activations(name, alpha, beta, function):
    used = {"activations": ["HardSigmoid", "Tanh", "Sigmoid", name], "activation_alpha": [0.3, *alpha]}
    model, arrays = gru_model("bidirectional", activation_beta=[0.4, *beta], **used)
    functions = (lambda x: np.clip(0.3 * x + 0.4, 0, 1), np.tanh), (sigmoid, function)
    assert_computes(model, arrays, in_float64(arrays, "bidirectional", 1, functions))


def test_nodes_share_weights_and_a_bias_stays_for_its_other_reader():
    model, arrays = gru_model()
    other = helper.make_node("GRU", ["x", "W", "R", "B"], ["", "g"], "other", hidden_size=UNITS, direction="reverse")
    model.graph.node.extend([other, helper.make_node("Neg", ["B"], ["minus"])])
    shapes = {"g": [1, "batch", UNITS], "minus": [1, 6 * UNITS]}
    model.graph.output.extend(helper.make_tensor_value_info(name, 1, shape) for name, shape in shapes.items())
    more = {"g": in_float64(arrays, "reverse", 0)["h"], "minus": -arrays["B"].astype(np.float64)}
    assert_computes(model, arrays, in_float64(arrays, "forward", 1) | more)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [({"clip": 1.0}, "`clip`"), ({"opset": 12}, "opset 13"), ({"activations": ["Sigmoid", "Affine"]}, "no stated")],
)
def test_what_it_cannot_compute_is_declined_with_a_reason(settings, reason):
    (layer,) = weighted_layers(gru_model(**settings)[0])
    assert reason in layer.obstacle


def test_a_bias_that_the_caller_may_replace_is_declined():
    model, arrays = gru_model()
    model.graph.input.append(helper.make_tensor_value_info("B", 1, arrays["B"].shape))
    assert "bias is not a stored tensor" in weighted_layers(model)[0].obstacle
