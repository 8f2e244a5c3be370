"""Nodes that other runtimes compute wrongly are named, and no others."""

import onnx
import pytest

from onnx_rnn.onnx_file.runtimes.portability import hazards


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
def test_hazards(shape, call, expected):
    model = onnx.parser.parse_model(f"<ir_version: 8> g (float[{shape}] x) => (float y) {{ [layer] y = LSTM {call} }}")
    found = hazards(model)
    assert [hazard.runtime for hazard in found] == expected
    assert all("'layer'" in str(hazard) for hazard in found)
