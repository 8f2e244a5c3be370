"""An ONNX file whose weights are large enough for `optimize` and `bench` to matter. It needs no TensorFlow."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from onnx_rnn.gate.reference import Probe, Reference, reference_path, save_reference
from tests.helpers.onnx_files import run_onnx

UNITS, WIDE_FEATURES, CLASSES = 96, 80, 24


def wide_inputs(seed, rows=4):
    return np.random.default_rng(seed).normal(size=(9, rows, WIDE_FEATURES)).astype(np.float32)


def write_wide_model(folder, kind="LSTM"):
    """Write m.onnx, a time-major bidirectional layer and a Dense one, with its reference. Returns the path."""
    random, gates = np.random.default_rng(0), UNITS * (4 if kind == "LSTM" else 3)
    shapes = {"W": (2, gates, WIDE_FEATURES), "R": (2, gates, UNITS), "B": (2, 2 * gates), "K": (UNITS, CLASSES)}
    weights = [numpy_helper.from_array(random.normal(0, 0.05, s).astype(np.float32), n) for n, s in shapes.items()]
    nodes = [
        helper.make_node(kind, ["x", "W", "R", "B"], ["", "h"], "layer", hidden_size=UNITS, direction="bidirectional"),
        helper.make_node("MatMul", ["h", "K"], ["y"], "dense"),
    ]
    x, y = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)
        for name, shape in (("x", ["time", "batch", WIDE_FEATURES]), ("y", [2, "batch", CLASSES]))
    )
    path, graph = folder / "m.onnx", helper.make_graph(nodes, "g", [x], [y], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
    probe = Probe("random", {"x": wide_inputs(0)}, {"y": run_onnx(path, wide_inputs(0))[0]})
    save_reference(Reference([probe], "cpu-original", "convert"), reference_path(path))
    return path
