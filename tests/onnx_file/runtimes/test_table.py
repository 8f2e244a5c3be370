"""Nodes that another runtime computes wrongly or declines are named, and no others."""

import onnx
import pytest
from tf_keras import layers

import onnx_rnn
from onnx_rnn.onnx_file.runtimes.table import RUNTIMES
from tests.helpers.commands import said
from tests.helpers.keras_models import chain
from tests.helpers.paths import KERAS1_GRU
from tests.helpers.samples import converted_sample
from tests.helpers.streams import convert_streaming


@pytest.mark.parametrize(
    ("shape", "call", "expected"),
    [
        ("t, b, 2", "(x, W, R, B)", []),
        ("t, b, 2", "(x, W, R, B, lengths)", ["OpenVINO"]),
        ("5, 1, 2", "(x, W, R, B, lengths)", []),
        ("5, 1, 2", '(x, W, R, B, "", "", "", P)', ["OpenVINO"]),
        ("5, 1, 2", '<activations = ["HardSigmoid", "Tanh", "Tanh"]> (x, W, R, B)', ["tract"]),
        ("5, 1, 2", '<direction = "reverse"> (x, W, R, B)', ["tract"]),
        ("5, 1, 2", '<direction = "bidirectional"> (x, W, R, B)', []),
    ],
)
def test_a_node_is_a_hazard_only_for_the_runtimes_that_get_it_wrong(shape, call, expected):
    model = onnx.parser.parse_model(f"<ir_version: 8> g (float[{shape}] x) => (float y) {{ [layer] y = LSTM {call} }}")
    found = {RUNTIMES[name].title: RUNTIMES[name].warnings(model.graph) for name in ("openvino", "tract")}
    assert [title for title, warnings in found.items() for _ in warnings] == expected
    assert all("'layer'" in warning for warnings in found.values() for warning in warnings)


def test_a_node_that_another_runtime_gets_wrong_is_warned_of(tmp_path):
    model = chain(layers.GRU(4, recurrent_activation="hard_sigmoid", name="old"))
    assert any(
        note.text.startswith("tract gives wrong results for 'old'") for note in convert_streaming(model, tmp_path).notes
    )


def test_nodes_that_cuda_declines_are_named(tmp_path):
    assert not list(RUNTIMES["cuda"].obstacles(onnx.load(converted_sample("classifier", tmp_path)).graph))
    conversion = onnx_rnn.convert(KERAS1_GRU, tmp_path / "m.onnx")
    assert "leave 'gru' on the CPU, for its activations and its reset before the product" in said(conversion)
